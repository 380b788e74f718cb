"""Chooses which of the files that a user added to a run's folder go into a return bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.reports.clearing.enclosed import EARLIER_NAME
from pytest_gpuaccept.reports.own_files import RECORD_NAME
from pytest_gpuaccept.reports.run_files import added_paths, is_regular_file
from pytest_gpuaccept.reports.signed import MANIFEST_NAME, SIGNATURE_NAME, is_signed

from .signing import is_browsers_file

_MAX_BYTES = 1 << 30
_MAX_FILES = 2000


@dataclass
class Enclosures:
    """The user's added files that go into a return bundle, and those that are left out."""

    files: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)  # each with its reason


def enclosures(run: Path) -> Enclosures:
    """List the files that a user added to a run, for the bundle that goes to a supplier.

    Each is either to be sent, or left out with a reason. Raise InputError if those to be sent are
    too many or too large.
    """
    ours = [run / MANIFEST_NAME, run / SIGNATURE_NAME] if is_signed(run) else []
    found = Enclosures()
    _collect((path for path in added_paths(run) if path not in ours), found, run)
    if sum(path.stat().st_size for path in found.files) > _MAX_BYTES:
        largest = max(found.files, key=lambda path: path.stat().st_size)
        raise InputError(
            f"the files that were added to {run} are over {_MAX_BYTES >> 30} GiB. "
            f"Move the largest away, and send it separately: {largest}."
        )
    return found


def _collect(paths: Iterable[Path], found: Enclosures, run: Path) -> None:
    for path in paths:
        if path.name == RECORD_NAME or is_browsers_file(path) or path.match("return-*.zip"):
            continue
        reason = _why_left_out(path, run)
        if reason:
            found.left_out[path] = reason
        elif path.is_dir():
            _collect(sorted(path.iterdir()), found, run)
        else:
            found.files.append(path)
        if len(found.files) > _MAX_FILES:
            raise InputError(f"over {_MAX_FILES:,} files were added to {run}: move some away.")


def _why_left_out(path: Path, run: Path) -> str:
    """Return why a file should not be sent to the supplier, or "" if it may be sent."""
    if path.is_symlink():
        return "it is a link; copy the file itself there"
    if path.name.startswith("."):
        return "it is hidden"
    if path == run / EARLIER_NAME and (path / JOURNAL_NAME).is_file():
        return "it is the run before this retest; make a separate bundle from it"
    if path.is_dir():
        return ""
    if not is_regular_file(path):
        return "it is no plain file"
    with path.open("rb") as file:
        if b"PRIVATE KEY" in file.readline(100):
            return "it is a private key"
    return ""
