"""Guards where commands write: never into a signed folder, nor over a file that is not ours."""

import filecmp
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError

from .files import changed, replace_files
from .own_files import OwnFiles
from .signed import refuse_signed

WORKBOOK_MARK = b"Written by pytest-gpuaccept"  # the zip's comment, which a spreadsheet drops

_OTHER_OUT = "choose another --out"
_MAX_BYTES = 256 << 20
_PAGE = rb"\s*<!doctype html>.*<footer>(Made by )?pytest-gpuaccept "
# Our files by their content, for a folder of the first release or a copy without its record.
_MARKS = {
    "result.json": rb'\{\s*"format": \d+,\s*"verdict": "\w+",\s*"source": ',
    "summary.md": rb"## [A-Z ]+: GPU acceptance of ",
    "metrics.prom": rb"# HELP gpuaccept_verdict ",
    "fleet.json": rb'\{\s*"format": ?\d+,.{0,200}"verdict":.{0,200}"marks":',
    "fleet.csv": rb"\xef\xbb\xbfnode,verdict,marks,reason,",
    "fleet.xlsx": rb"PK.*" + WORKBOOK_MARK + rb"\Z",
    "sources.json": rb'\{\s*"folders": \[.*"packing_lists": \[',
    "*.html": _PAGE,
}


def check_folder(folder: Path, names: Collection[str], inputs: Collection[Path] = ()) -> None:
    """Raise an InputError if writing these files would break a signature or lose a file.

    Only unchanged files that we wrote may be replaced, and never one of the command's `inputs`.
    """
    refuse_signed(folder, _OTHER_OUT)
    record = OwnFiles(folder)
    read = {path.resolve() for path in inputs}
    for name in names:
        path = folder / name
        if not _is_taken(path):
            continue
        if path.resolve() in read:
            raise InputError(f"{path} is an input, and would be overwritten: {_OTHER_OUT}.")
        if not record.lists(name):
            if not _has_our_mark(path):
                raise _in_the_way(path, "was not written by gpuaccept")
        elif not (record.is_as_written(name) or _is_our_json(path)):
            raise _in_the_way(path, "has changed since gpuaccept wrote it")


def write_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write the files and record them as ours. If any may not be written, write none."""
    check_folder(folder, changed(folder, contents))
    folder.mkdir(parents=True, exist_ok=True)
    OwnFiles(folder).add(contents)
    replace_files(folder, contents)


def copy_into(folder: Path, originals: Mapping[str, Path]) -> None:
    """Copy the files and record them as ours.

    If any may not be written, copy none. Only one file is in memory at a time.
    """
    stale = [name for name, path in originals.items() if not _is_copy(folder / name, path)]
    check_folder(folder, stale)
    for parent in {(folder / name).parent for name in stale}:
        refuse_signed(parent, _OTHER_OUT)
        parent.mkdir(parents=True, exist_ok=True)
    record = OwnFiles(folder)
    for name in stale:
        content = originals[name].read_bytes()
        record.add({name: content})
        (folder / name).write_bytes(content)


def check_file(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Raise an InputError if writing `path` would break a signature or replace another's file.

    This is for a file written alone, such as the history page, with no list of our files beside it.
    An existing file may be replaced only if `is_ours` recognises its content. `kind` names the file
    in the error message.
    """
    refuse_signed(path.parent, _OTHER_OUT)
    if _is_taken(path) and not (path.is_file() and is_ours(path)):
        raise InputError(
            f"{path} exists, and is not gpuaccept's own {kind}: move it, or {_OTHER_OUT}."
        )


def check_new_file(path: Path) -> None:
    """Raise an InputError if the path exists already, or lies in a signed folder."""
    refuse_signed(path.parent, _OTHER_OUT)
    if _is_taken(path):
        raise InputError(f"{path} exists, and is never overwritten: {_OTHER_OUT}.")


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _is_copy(path: Path, original: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, original, shallow=False)


def _is_our_json(path: Path) -> bool:
    """Say whether a file is, by its opening text, a JSON result of ours.

    Such a file may be overwritten even if it has been edited.
    """
    return path.suffix == ".json" and _has_our_mark(path)


def _has_our_mark(path: Path) -> bool:
    mark = _MARKS.get(path.name) or _MARKS.get(f"*{path.suffix}")
    if mark is None or path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_BYTES:
        return False
    return re.match(mark, path.read_bytes(), re.DOTALL) is not None


def _in_the_way(path: Path, why: str) -> InputError:
    return InputError(f"{path} {why}, and would be overwritten: move it, or {_OTHER_OUT}.")
