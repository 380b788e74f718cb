"""Separates the files that a run wrote from those that someone added to its folder."""

import re
from pathlib import Path

from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME

from .outputs import CERTIFICATE_NAME
from .own_files import RECORD_NAME, OwnFiles

LOGS_NAME = "logs"
# A run starts only where these names are free, so beside a journal they are the run's.
REPORT_NAMES = (
    RESULT_NAME,
    CERTIFICATE_NAME,
    "summary.md",
    "metrics.prom",
    "report.html",
    "junit.xml",
)
# All that the first release, which kept no record, could write into logs/.
_UNRECORDED_LOGS = re.compile(
    r"(nvml|nvml-\d+|nvml-again|kernels|loopback|host|load|torch|tensorflow"
    r"|tensorflow-replay|transformer|your-tests)\.log|inputs\.zip|nvidia-smi\.txt"
)


def own_logs(run: Path) -> list[Path]:
    """Return the files that the run wrote into logs/, followed by the file that lists them."""
    logs = run / LOGS_NAME
    if logs.is_symlink() or not logs.is_dir():
        return []
    record = OwnFiles(logs)
    files = sorted(filter(is_regular_file, logs.iterdir()))
    if not record.exists:
        return [path for path in files if _UNRECORDED_LOGS.fullmatch(path.name)]
    return [*(path for path in files if record.is_as_written(path.name)), logs / RECORD_NAME]


def own_files(run: Path) -> list[Path]:
    """Return every file that the run wrote. The journal, which marks the folder, comes last."""
    named = (run / name for name in (*REPORT_NAMES, JOURNAL_NAME))
    return [*own_logs(run), *filter(is_regular_file, named)]


def added_paths(run: Path) -> list[Path]:
    """Return the files, links and folders in the run's folder and logs/ that it did not write."""
    logs = run / LOGS_NAME
    found = set(run.iterdir())
    if logs.is_dir() and not logs.is_symlink():
        found.remove(logs)
        found.update(logs.iterdir())
    return sorted(found.difference(own_files(run)))


def delete_own_files(run: Path) -> None:
    """Delete the files that the run wrote, and logs/ if it is then empty. It is safe to retry."""
    for path in own_files(run):
        path.unlink(missing_ok=True)
    logs = run / LOGS_NAME
    if logs.is_dir() and not logs.is_symlink() and not any(logs.iterdir()):
        logs.rmdir()


def is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
