"""Writes a temporary file, reads it back without the page cache, and compares every block.

The file has no name, so the kernel frees it however this process ends.
"""

import ctypes
import errno
import os
import tempfile
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.loads.libc import first_difference, libc, page_aligned
from pytest_gpuaccept.probes.storage import file_system_of

from . import DiskPass, WrongBlock

BLOCK_BYTES, DEPTH = 2**20, 8
MOST_BYTES = 2**30
_UNASKED_NETWORK_BYTES = 2**24  # a whole fleet may share that server, and its user's quota
_STAMP_EVERY = 4096
_DATA_LOST = (errno.EIO, errno.EBADMSG, errno.EILSEQ, errno.ENODATA)


class _ThreadBuffers:
    """One I/O thread's write and read buffers. Each page is stamped with its block's number."""

    def __init__(self, noise: bytes, salt: int) -> None:
        self.expected, self._expected_at = page_aligned(BLOCK_BYTES)
        self.found, self._found_at = page_aligned(BLOCK_BYTES)
        self.expected[:] = self.found[:] = noise
        self._stamps = memoryview(self.expected).cast("Q")[:: _STAMP_EVERY // 8]
        self._salt = salt

    def stamp(self, block: int) -> None:
        stamps = (block ^ self._salt).to_bytes(8, "little") * len(self._stamps)
        self._stamps[:] = memoryview(stamps).cast("Q")

    def difference(self) -> tuple[int, int] | None:
        if not libc().memcmp(self._found_at, self._expected_at, BLOCK_BYTES):
            return None
        return first_difference(self.found[:], self.expected[:]) or (0, 0)


class CheckedFile:
    """Writes random blocks to a file and verifies them, on `DEPTH` threads.

    No drive can compress or deduplicate the blocks.
    """

    def __init__(self, descriptor: int) -> None:
        noise, salt = os.urandom(BLOCK_BYTES), int.from_bytes(os.urandom(8), "little")
        self._descriptor, self._buffers = (
            descriptor,
            [_ThreadBuffers(noise, salt) for _ in range(DEPTH)],
        )
        self.wrong: dict[_ThreadBuffers, WrongBlock] = {}

    def write(self, blocks: int, seconds: float) -> int:
        """Write up to `blocks` blocks from the file's start, and return how many were written.

        Writing stops after `seconds`. The data is then flushed to the disk.
        """
        written = self._each_block(self._write, blocks, seconds)
        os.fdatasync(self._descriptor)
        return written

    def check(self, blocks: int, seconds: float) -> int:
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        return self._each_block(self._check, blocks, seconds)

    def _each_block(
        self, work: Callable[[_ThreadBuffers, int], None], blocks: int, seconds: float
    ) -> int:
        numbers, until = iter(range(blocks)), time.monotonic() + seconds

        def run(buffers: _ThreadBuffers) -> int:
            done = 0
            for done, block in enumerate(numbers, 1):  # noqa: B007
                buffers.stamp(block)
                work(buffers, block)
                if time.monotonic() > until:
                    break
            return done

        with ThreadPoolExecutor(DEPTH) as threads:
            return sum(threads.map(run, self._buffers))

    def _write(self, buffers: _ThreadBuffers, block: int) -> None:
        rest, end = memoryview(buffers.expected), (block + 1) * BLOCK_BYTES
        while rest:  # after a short write, the next one raises the reason
            rest = rest[os.pwrite(self._descriptor, rest, end - len(rest)) :]

    def _check(self, buffers: _ThreadBuffers, block: int) -> None:
        rest, end = memoryview(buffers.found), (block + 1) * BLOCK_BYTES
        while rest:
            count = os.preadv(self._descriptor, [rest], end - len(rest))
            if not count:
                raise OSError(errno.ENODATA, f"The file ends early, at byte {end - len(rest):#x}")
            rest = rest[count:]
        if buffers in self.wrong:
            return
        difference = buffers.difference()
        if difference:
            self.wrong[buffers] = WrongBlock(block * BLOCK_BYTES + difference[0], difference[1])


def write_and_read(
    folder: Path, seconds: float, is_named: bool = True, most_bytes: int = MOST_BYTES
) -> Generator[DiskPass | None, None, None]:
    """Test the folder's disk with one file. Yield None once it is written, then the result.

    Writing stops after `seconds`.
    """
    system = file_system_of(folder)
    result = DiskPass(file_system=system.kind, is_on_network=system.is_on_network)
    try:
        space = os.statvfs(folder)
        spare = (space.f_bavail - space.f_blocks // 10) * space.f_frsize
        if system.is_on_network and not is_named:
            most_bytes = _UNASKED_NETWORK_BYTES
        size = min(most_bytes, spare, system.drive_bytes // 100 or MOST_BYTES)
        if system.is_in_memory:
            result = replace(
                result, obstacle=f"The folder is in memory ({system.kind}), not on a disk"
            )
        elif size < BLOCK_BYTES:
            result = replace(
                result, obstacle="The folder's file system has no more than a tenth free"
            )
        else:
            result = yield from _test_file(folder, size // BLOCK_BYTES, seconds, result)
    except OSError as error:
        if error.errno in _DATA_LOST and not system.is_on_network:
            result = replace(result, error=str(error.strerror))
        else:
            result = replace(result, obstacle=f"The folder cannot be written: {error.strerror}")
    yield result


def _test_file(
    folder: Path, blocks: int, seconds: float, result: DiskPass
) -> Generator[None, None, DiskPass]:
    with tempfile.TemporaryFile(buffering=0, prefix="gpuaccept-", dir=folder) as opened:
        is_direct, file = _bypass_cache(opened.fileno()), CheckedFile(opened.fileno())
        failed = libc().fallocate(opened.fileno(), 0, 0, blocks * BLOCK_BYTES)
        code = ctypes.get_errno()
        if failed and code != errno.EOPNOTSUPP:
            raise OSError(code, os.strerror(code))
        began = time.perf_counter()
        written = file.write(blocks, seconds)
        write_s = time.perf_counter() - began
        yield None
        began = time.perf_counter()
        checked = file.check(written, 4 * seconds)
        read_s = time.perf_counter() - began
    return replace(
        result,
        is_direct=is_direct,
        planned_bytes=blocks * BLOCK_BYTES,
        checked_bytes=checked * BLOCK_BYTES,
        write_mbps=written * BLOCK_BYTES / write_s / 1e6,
        read_mbps=checked * BLOCK_BYTES / read_s / 1e6,
        wrong=tuple(sorted(file.wrong.values(), key=lambda wrong: wrong.offset)),
    )


def _bypass_cache(descriptor: int) -> bool:
    import fcntl  # Windows, where only captures are judged, has none

    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT)
    except OSError:
        return False
    return True
