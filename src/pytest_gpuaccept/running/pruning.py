"""Deletes the older folders of scheduled runs, for `--gpu-keep`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_gpuaccept.record.entries import End, Start
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME, is_being_written, read_journal
from pytest_gpuaccept.record.result import RESULT_NAME
from pytest_gpuaccept.reports.kept_inputs import KEPT_INPUTS
from pytest_gpuaccept.reports.outputs import CERTIFICATE_NAME
from pytest_gpuaccept.reports.return_bundle import DRIVER_DUMP
from pytest_gpuaccept.reports.signing import is_signed

_END_BYTES = 256
_REPORTS = (RESULT_NAME, CERTIFICATE_NAME, "summary.md", "metrics.prom", "report.html", "junit.xml")


def keep_last(count: int, folder: Path, start: Start) -> Iterator[str]:
    """Keep this run and the `count` - 1 newest like it beside it. Yield lines for the user.

    Like runs have the same host, source and scope, so that hourly gates never push out a soak.
    """
    folder = folder.resolve()
    if any(map(is_signed, folder.parents)):
        yield "--gpu-keep deleted nothing: the runs are in a signed folder."
        return
    deleted = 0
    for _, old in sorted(_like_runs(folder, start), reverse=True)[count - 1 :]:
        try:
            _delete(old)
            deleted += 1
        except (InputError, OSError) as error:
            yield f"--gpu-keep left {old}: {error}"
    if deleted:
        yield f"--gpu-keep deleted {deleted} older run{'s' * (deleted > 1)} from {folder.parent}"


def _like_runs(folder: Path, ours: Start) -> Iterator[tuple[str, Path]]:
    """Yield the start and folder of each finished, unsigned run that this user made beside ours."""
    for other in folder.parent.glob("*/"):
        with suppress(InputError, OSError, ValueError):
            if other == folder or other.is_symlink() or other.stat().st_uid != os.geteuid():
                continue
            match next(read_journal(other), None):
                case Start(hostname=ours.hostname, source=ours.source, scope=ours.scope) as start:
                    if _has_end(other) and not is_being_written(other) and not is_signed(other):
                        yield start.started, other


def _has_end(run: Path) -> bool:
    """Say whether the journal's last line is its end, without reading the whole journal."""
    with (run / JOURNAL_NAME).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
        last = file.read().removesuffix(b"\n").rpartition(b"\n")[2]
    try:
        msgspec.json.decode(last, type=End)
    except msgspec.DecodeError:
        return False
    return True


def _delete(run: Path) -> None:
    """Delete a folder that holds only what a run writes. A try that fails can be repeated."""
    logs = run / "logs"
    has_logs = logs.is_dir() and not logs.is_symlink()
    ours = [*logs.glob("*.log"), run / KEPT_INPUTS, run / DRIVER_DUMP] if has_logs else []
    ours += (run / name for name in _REPORTS)
    ours.append(run / JOURNAL_NAME)  # last, since it marks the folder as a run's
    for path in (*run.iterdir(), *(logs.iterdir() if has_logs else ())):
        if not (path == logs and has_logs) and (path not in ours or not path.is_file()):
            raise InputError(f"it holds {path.name}, which no run wrote")
    for path in ours:
        path.unlink(missing_ok=True)
    if has_logs:
        logs.rmdir()
    run.rmdir()
