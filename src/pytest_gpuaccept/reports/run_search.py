"""Finds the runs under a folder, for the history, fleets, pruning and recovery."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME

_OnError = Callable[[Path, OSError], None]


def runs_under(
    top: Path,
    *,
    on_problem: Callable[[str], None] = lambda problem: None,
    follow_links: bool = True,
) -> Iterator[Path]:
    """Yield each folder at or under `top` that holds a journal or a result.

    `on_problem` is told of each unreadable folder and each broken link, which may hide a run.
    """
    listings = walk(top, lambda _, error: on_problem(str(error)), follow_links=follow_links)
    for folder, _, files in listings:
        if JOURNAL_NAME not in files:
            for name in files:
                if not os.access(folder / name, os.F_OK):
                    on_problem(f"{folder / name} is a link to nothing.")
        if JOURNAL_NAME in files or RESULT_NAME in files:
            yield folder


def folders_in(parent: Path) -> list[Path]:
    """Return the folders directly in `parent`, in order of name, or [] if it cannot be read."""
    subfolders, _ = _list_folder(parent, lambda path, error: None, follow_links=True)
    return [parent / name for name in subfolders]


def walk(
    top: Path, on_error: _OnError, *, follow_links: bool = True
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield each folder with the names of its subfolders and of its files, in order of name.

    As with `os.walk`, the caller skips a subfolder by removing its name. A folder that several
    links lead to is visited once.
    """
    visited: set[Path] = set()
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        real = folder.resolve()
        if real in visited:
            continue
        visited.add(real)
        subfolders, files = _list_folder(folder, on_error, follow_links)
        yield folder, subfolders, files
        waiting += [folder / name for name in reversed(subfolders)]


def _list_folder(
    folder: Path, on_error: _OnError, follow_links: bool
) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's subfolders, and those of its files."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        on_error(folder, error)
        return [], []
    subfolders, files = [], []
    for entry in entries:
        try:
            if entry.is_dir(follow_symlinks=follow_links):
                subfolders.append(entry.name)
            else:
                files.append(entry.name)
        except OSError as error:  # a link that cannot be followed
            on_error(folder, error)
    return subfolders, files
