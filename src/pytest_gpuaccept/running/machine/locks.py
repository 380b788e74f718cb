"""File locks that keep two runs off the same card. A lock is released when its process ends."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from pytest_gpuaccept.probes.system import system_path

if sys.platform != "win32":
    import fcntl


class CardLock:
    """A file lock on one card, which the runs of all users respect."""

    def __init__(self, cuda_id: str) -> None:
        # Not $TMPDIR: schedulers give each job its own, and all users must meet here.
        self._path = (
            system_path("/tmp") / f"gpuaccept-{re.sub(r'[^A-Za-z0-9-]', '_', cuda_id)}.lock"
        )
        self._descriptor: int | None = None

    def acquire(self) -> bool:
        """Try to lock the card. Return False only if another run holds it.

        Where /tmp allows no locks, this returns True.
        """
        try:
            if self._descriptor is None:
                self._descriptor = _open_shared(self._path)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _open_shared(path: Path) -> int:
    """Open a file that all users share. In /tmp, Linux refuses O_CREAT on another user's file."""
    with suppress(FileExistsError):
        created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        return created
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
