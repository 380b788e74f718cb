"""Locks that let the workers of one pytest-xdist run use each card one at a time."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import msgspec


class Turns:
    """This process's locks on cards. Each is a file lock, which is released if the process dies."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._file = folder / f"{os.getpid()}.json"
        self._locks: dict[int, IO[bytes]] = {}
        self._published: dict[int, list[int]] | None = None
        self.publish({})

    @property
    def held(self) -> set[int]:
        return set(self._locks)

    def take(self, gpus: Iterable[int]) -> None:
        """Wait for and lock these cards. The caller must hold no lock yet.

        Every process locks in the order of the indexes, so there is no deadlock.
        """
        for gpu in sorted(gpus):
            self._lock(gpu, fcntl.LOCK_EX)

    def try_take(self, gpu: int) -> bool:
        try:
            self._lock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def end(self) -> None:
        while self._locks:
            self._locks.popitem()[1].close()

    def publish(self, holders: dict[int, list[int]]) -> None:
        """Write `holders` to a file that the other xdist workers read.

        It maps each card's index to the ids of this xdist worker's processes that remain on it.
        """
        if holders != self._published:
            draft = self._file.with_suffix(".new")
            draft.write_bytes(msgspec.json.encode(holders))
            draft.replace(self._file)
            self._published = holders

    def others(self, gpu: int) -> dict[int, list[int]]:
        """Map each other xdist worker's process id to the ids of its processes on this card."""
        found = {}
        for file in self._folder.glob("*.json"):
            if file != self._file and Path("/proc", file.stem).exists():
                holders = msgspec.json.decode(file.read_bytes(), type=dict[int, list[int]])
                found[int(file.stem)] = holders.get(gpu, [])
        return found

    def _lock(self, gpu: int, how: int) -> None:
        file = (self._folder / f"gpu{gpu}.lock").open("ab")
        try:
            fcntl.flock(file, how)
        except BaseException:
            file.close()
            raise
        self._locks[gpu] = file
