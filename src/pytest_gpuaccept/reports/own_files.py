"""The record of the files that this product wrote into a folder. No other is replaced or deleted.

A line holds a file's SHA-256 and its name. Lines are only added, and before the file is written, so
neither a crash nor a second command leaves one of our files unrecorded.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

RECORD_NAME = ".gpuaccept-files"
_ANY_CONTENT = "*"


class OwnFiles:
    """The list of the files that we wrote into one folder, with their hashes.

    `exists` is false where the folder has no such list, such as a folder of the first release.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.exists = (folder / RECORD_NAME).is_file()
        self._digests: dict[str, set[str]] = defaultdict(set)
        if self.exists:
            for line in (folder / RECORD_NAME).read_text("utf-8", "replace").splitlines():
                digest, _, name = line.partition("  ")
                self._digests[name].add(digest)

    def lists(self, name: str) -> bool:
        return name in self._digests

    def is_as_written(self, name: str) -> bool:
        """Say whether we wrote this file, and nobody has changed it since."""
        path = self.folder / name
        if not self.lists(name) or path.is_symlink() or not path.is_file():
            return False
        return _ANY_CONTENT in self._digests[name] or sha256_of(path) in self._digests[name]

    def add(self, contents: Mapping[str, bytes | None]) -> None:
        """Record files that are about to be written. Give None for one that will grow, as a log."""
        lines = []
        for name, content in contents.items():
            digest = _ANY_CONTENT
            if content is not None:
                digest = hashlib.sha256(content).hexdigest()
            if digest not in self._digests[name]:
                self._digests[name].add(digest)
                lines.append(f"{digest}  {name}\n")
        if lines or not self.exists:
            with (self.folder / RECORD_NAME).open("ab") as record:
                record.write("".join(lines).encode(errors="replace"))
            self.exists = True


def claim(path: Path, content: bytes | None = None) -> None:
    """Record a file as ours before writing it. Raise FileExistsError if someone else's is there."""
    is_taken = path.exists() or path.is_symlink()  # asked first, since a record precedes its file
    record = OwnFiles(path.parent)
    if is_taken and not record.is_as_written(path.name):
        raise FileExistsError(f"{path} is not ours")
    record.add({path.name: content})


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
