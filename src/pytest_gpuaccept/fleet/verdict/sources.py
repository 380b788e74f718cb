"""Records in sources.json which runs, packing lists and settings a fleet report was made from.

`gpuaccept sign` and `gpuaccept verify` recompute the fleet's verdict from them.
"""

import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec

from pytest_gpuaccept.fleet.jobs.state import INPUTS_NAME, Fleet, read_json
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.files import replace_files
from pytest_gpuaccept.reports.own_files import OwnFiles

from .gather import EVIDENCE_NAME, SOURCES_NAME, find_runs


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of sources.json: the inputs from which a fleet report was made.

    A path inside the report's folder is relative to that folder.
    """

    folders: tuple[str, ...] = (".",)
    packing_lists: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    terms: dict[str, str] = {}


def read_sources(page: Path) -> Sources:
    """Read sources.json, which lists what the fleet report in the folder `page` was made from.

    Without that file, the report was made from the runs in the folder itself.
    """
    path = page / SOURCES_NAME
    if not path.exists():
        return Sources()
    return read_json(path, Sources)


def sources_json(sources: Sources) -> bytes:
    return msgspec.json.format(msgspec.json.encode(sources)) + b"\n"


def write_sources(page: Path, sources: Sources) -> None:
    """Write sources.json, which lists what the fleet report in the folder `page` was made from."""
    contents = {SOURCES_NAME: sources_json(sources)}
    OwnFiles(page).add(contents)
    replace_files(page, contents)


def seen_from(page: Path, paths: Iterable[Path]) -> tuple[str, ...]:
    """Return the paths as text: relative to the folder `page` if inside it, or else absolute."""
    home = page.resolve()
    names = []
    for path in map(Path.resolve, paths):
        if path.is_relative_to(home):
            path = path.relative_to(home)
        names.append(path.as_posix())
    return tuple(names)


def outside(page: Path, names: Sequence[str]) -> list[Path]:
    """Return those of the named paths that lie outside `page`, a fleet report's folder."""
    paths = ((page / name).resolve() for name in names)
    return [path for path in paths if not path.is_relative_to(page.resolve())]


def bring_in(page: Path, sources: Sources) -> Sources:
    """Copy a fleet report's runs and packing lists into its folder, `page`, if they lie outside.

    The copies go under evidence/. Return `sources` with the paths of the copies.
    """
    page, evidence = page.resolve(), page.resolve() / EVIDENCE_NAME
    away, away_lists = outside(page, sources.folders), outside(page, sources.packing_lists)
    if not (away or away_lists):
        return sources
    if evidence.exists():
        raise InputError(f"{evidence} is in the way: move it, or write the page to a new folder.")
    found = [_folder_of(run).resolve() for run in find_runs(away)]
    inside = [
        x for x in (*(page / x for x in sources.folders), *found) if not outside(page, [str(x)])
    ]
    copied = {path for path in found if not path.is_relative_to(page)}
    try:
        for path in found:
            if path in copied and copied.isdisjoint(path.parents):
                _copy(path, evidence / "runs", _without(page))
        lists = []
        for name in sources.packing_lists:
            path = (page / name).resolve()
            if path in away_lists:
                path = _copy(path, evidence / "packing-lists")
            lists.append(path)
    except BaseException:
        shutil.rmtree(evidence, ignore_errors=True)  # half a copy would be in the next one's way
        raise
    if copied:
        inside.append(evidence / "runs")
    folders = seen_from(page, inside)
    return msgspec.structs.replace(sources, folders=folders, packing_lists=seen_from(page, lists))


def _folder_of(run: Fleet | Path) -> Path:
    if isinstance(run, Fleet):
        return run.folder
    return run


def _copy(
    path: Path, folder: Path, ignore: Callable[[str, list[str]], list[str]] | None = None
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    copy, number = folder / path.name, 1
    while copy.exists():
        number += 1
        copy = folder / f"{number}-{path.name}"
    if path.is_dir():
        return Path(shutil.copytree(path, copy, symlinks=True, ignore=ignore))
    return Path(shutil.copyfile(path, copy))


def _without(page: Path) -> Callable[[str, list[str]], list[str]]:
    """Return an `ignore` function for `copytree` that skips `page` and inputs/bundle.tar.gz."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [x.name for x in paths if x == page or x.match(f"{INPUTS_NAME}/bundle.tar.gz")]

    return ignored
