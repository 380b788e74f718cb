"""Finds and verifies the copies of earlier runs that a retest's folder holds."""

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.reports.own_files import sha256_of

EARLIER_NAME = "earlier"  # the copy of the run before, which may hold one in its turn


def journal_sha256(run: Path) -> str:
    return sha256_of(run / JOURNAL_NAME)


def enclosed_runs(folder: Path, result: Result) -> list[Path]:
    """Return the folders of the runs that this one retested, oldest first."""
    if not result.retest:
        return []
    count = len(result.retest.earlier)
    return [folder.joinpath(*[EARLIER_NAME] * depth) for depth in range(count, 0, -1)]


def missing_evidence(folder: Path, result: Result) -> Iterator[str]:
    """Yield a clause for each earlier run whose copy in a retest's folder is missing or altered."""
    if not result.retest:
        return
    for copy, run in zip(enclosed_runs(folder, result), result.retest.earlier, strict=True):
        if not (copy / JOURNAL_NAME).is_file():
            yield f"it is a retest, and the earlier run in {copy} is missing"
        elif journal_sha256(copy) != run.journal_sha256:
            yield f"it is a retest, and {copy} is not the run that it followed"
