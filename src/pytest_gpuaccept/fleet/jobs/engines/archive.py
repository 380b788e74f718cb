"""Unpacks a node's output archive safely: only regular files, and only into the given folder."""

import itertools
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from .base import EngineError

MAX_BYTES = 4 << 30
MAX_FILES = 10_000


def unpack(archive: IO[bytes], folder: Path) -> None:
    """Unpack into `folder` and move any earlier one aside, or raise EngineError and do neither."""
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir()
        with tarfile.open(fileobj=archive, mode="r|*") as members:
            _extract(members, draft)
        if folder.exists() and any(folder.iterdir()):  # a copy by hand, with the user's additions
            names = (Path(f"{folder}-earlier-{number}") for number in itertools.count(1))
            folder.rename(next(name for name in names if not name.exists()))
        draft.rename(folder)
    except (tarfile.TarError, OSError, EOFError, ValueError) as error:
        raise EngineError(f"Its archive was refused: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _extract(members: tarfile.TarFile, folder: Path) -> None:
    total_bytes = 0
    for count, member in enumerate(members, 1):
        total_bytes += member.size
        if count > MAX_FILES or total_bytes > MAX_BYTES:
            raise ValueError(f"it has over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB")
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"{member.name!r} lies outside its folder")
        if member.isdir():
            continue
        content = None
        if member.isfile():
            content = members.extractfile(member)
        if content is None:
            raise ValueError(f"{member.name!r} is not a regular file")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(content, file)
