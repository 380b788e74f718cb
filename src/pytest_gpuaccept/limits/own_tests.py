"""Finds the Python files of the user's own tests, from the paths in a spec's `tests`."""

import os
import re
from pathlib import Path

_TEST_FUNCTION = re.compile(rb"^(async )?def test[_(]", re.M)
_TEST_CLASS = re.compile(rb"^class (Test|\w+\(.*TestCase)", re.M)
_TEST_METHOD = re.compile(rb"^[ \t]+(async )?def test", re.M)


def files_with_tests(entry: Path) -> list[Path]:
    """Return the file itself, or a folder's Python files that hold tests, whatever their names.

    Other files are not imported: a helper may load CUDA, which pytest's process must never do.
    """
    if not entry.is_dir():
        return [entry]
    return [file for file in python_files(entry) if _holds_tests(file)]


def python_files(entry: Path) -> list[Path]:
    """Return [entry] if it is a file, and otherwise all Python files under that folder.

    Hidden files and folders, and virtual or conda environments, are left out.
    """
    if not entry.is_dir():
        return [entry]
    found: list[Path] = []
    for folder, inner, names in os.walk(entry):
        inner[:] = [name for name in inner if not _is_foreign(Path(folder, name))]
        found += (Path(folder, name) for name in names if name.endswith(".py") and name[0] != ".")
    return sorted(found)


def _is_foreign(folder: Path) -> bool:
    """Say whether this is a hidden folder or a Python environment."""
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return folder.name.startswith(".") or any(map(os.path.exists, marks))


def _holds_tests(file: Path) -> bool:
    if file.name == "conftest.py":
        return False
    try:
        source = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return True  # pytest then says why it cannot be read

    in_class = _TEST_CLASS.search(source) and _TEST_METHOD.search(source)
    return bool(in_class or _TEST_FUNCTION.search(source))
