"""Fills the host's memory with patterns and checks them, with a thread on each core.

A pattern is spread by copies that double in length, and checked by comparisons that do the same.
So each pass is a few long calls of the C library, and every byte is traced back to the pattern.
"""

import ctypes
import mmap
import os
import random
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.libc import first_difference, libc, page_aligned
from pytest_gpuaccept.probes.allowance import available_bytes
from pytest_gpuaccept.probes.numa import pages_by_node

from . import MemoryPlan, MemoryRound, NodeShare, WrongByte

# A prime number of cache lines, so that addresses a power of two apart hold different words.
_PERIOD = 2039 * 64
_COMPLEMENT = bytes(range(255, -1, -1))
_WALKING = b"".join((1 << bit).to_bytes(8, "little") for bit in range(64))
_WATCH_S = 0.25
_LOCAL_SHARE = 0.95


class CoreMemory:
    """The region that one core fills and verifies.

    Its pages come from the NUMA node of the core that first writes them.
    """

    def __init__(self, size_bytes: int) -> None:
        # A last page that differs in its flags keeps the kernel from joining two regions' mappings.
        self.memory, self.address = page_aligned(size_bytes + mmap.PAGESIZE)
        self.size_bytes = size_bytes
        self.memory.madvise(mmap.MADV_DONTDUMP, 0, size_bytes)
        with suppress(OSError):  # the kernel may have no huge pages
            self.memory.madvise(mmap.MADV_HUGEPAGE, 0, size_bytes)

    def fill(self, pattern: bytes) -> None:
        ctypes.memmove(self.address, pattern, min(_PERIOD, self.size_bytes))
        for start, length in self._doublings():
            ctypes.memmove(self.address + start, self.address, length)

    def holds(self, pattern: bytes) -> bool:
        differs = libc().memcmp
        return not differs(self.address, pattern, min(_PERIOD, self.size_bytes)) and not any(
            differs(self.address + start, self.address, length)
            for start, length in self._doublings()
        )

    def first_wrong(self, pattern: bytes) -> tuple[int, int] | None:
        """Return the offset and wrong bits of the first byte that is not the pattern's, or None."""
        for start in range(0, self.size_bytes, _PERIOD):
            found = self.memory[start : min(start + _PERIOD, self.size_bytes)]
            expected = pattern[: len(found)]
            if found == expected:
                continue
            difference = first_difference(found, expected)
            if difference:
                return start + difference[0], difference[1]
        return None

    def _doublings(self) -> Iterator[tuple[int, int]]:
        start = _PERIOD
        while start < self.size_bytes:
            yield start, min(start, self.size_bytes - start)
            start *= 2


class _Core(NamedTuple):
    number: int
    node: int
    offset: int  # of its region, within the node's share
    region: CoreMemory


def pattern_rounds(
    plan: MemoryPlan, rounds: int | None, seconds: float, hold_s: float = 0.0
) -> Generator[MemoryRound | None, None, None]:
    """Test the planned memory `rounds` times, or without end if that is None.

    Yield each round's result, and None at intervals while a round is under way.

    A round lasts at least `seconds`, and leaves each pattern for `hold_s` before it is checked.
    """
    with suppress(OSError):  # if memory runs out after all, the kernel ends this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    cores = [core for share in plan.shares for core in _cores_of(share)]
    threads = ThreadPoolExecutor(len(cores))
    for number in islice(count(), rounds):
        start = threading.Barrier(len(cores))
        work = [threads.submit(_round, x, number, seconds, hold_s, start) for x in cores]
        while wait(work, _WATCH_S).not_done:
            if plan.reserve_bytes and (available_bytes() or 0) < plan.reserve_bytes:
                raise SoftwareError(
                    "The test stopped, and its memory was given back: other programs needed it"
                )
            yield None
        gbps = dict.fromkeys((core.node for core in cores), 0.0)
        for core, done in zip(cores, work, strict=True):
            gbps[core.node] += done.result()[0]
        wrong = tuple(filter(None, (done.result()[1] for done in work)))
        remote = _remote_nodes(cores) if number == 0 else ()
        yield MemoryRound(gbps, wrong, remote)
    threads.shutdown()


def _cores_of(share: NodeShare) -> Iterator[_Core]:
    for place, number in enumerate(share.node.cores):
        offset = place * share.core_bytes
        yield _Core(number, share.node.number, offset, CoreMemory(share.core_bytes))


def _round(
    core: _Core, number: int, seconds: float, hold_s: float, start: threading.Barrier
) -> tuple[float, WrongByte | None]:
    """Fill and verify one core's region. Return its GB/s, and its first wrong byte if any."""
    region, pattern = core.region, _pattern(number, core.number)
    patterns = cycle((pattern, pattern.translate(_COMPLEMENT)))
    start.wait()
    os.sched_setaffinity(0, [core.number])  # of this thread alone
    began, passes = time.perf_counter(), 0
    while passes < 2 or time.perf_counter() - began < seconds:
        pattern = next(patterns)
        region.fill(pattern)
        time.sleep(hold_s)
        if not region.holds(pattern):
            place = region.first_wrong(pattern)
            if place is None:
                return 0.0, WrongByte(core.node, core.number, offset=None)
            offset, bits = place
            return 0.0, WrongByte(core.node, core.number, core.offset + offset, bits)
        passes += 1
    # Filling reads and writes each byte, and checking reads two for each.
    return 4 * passes * region.size_bytes / (time.perf_counter() - began) / 1e9, None


def _pattern(number: int, core: int) -> bytes:
    """Return random words in even rounds, and in odd ones a bit that walks through each word."""
    if number % 2 == 0:
        return random.Random(f"{number} {core}").randbytes(_PERIOD)
    turn = (number // 2 + core) % 64 * 8
    return (_WALKING * (_PERIOD // len(_WALKING) + 2))[turn : turn + _PERIOD]


def _remote_nodes(cores: list[_Core]) -> tuple[int, ...]:
    nodes = sorted({core.node for core in cores})
    if len(nodes) < 2:
        return ()
    placed = pages_by_node()

    def is_remote(node: int) -> bool:
        pages = [placed.get(x.region.address, {}) for x in cores if x.node == node]
        local, every = sum(x.get(node, 0) for x in pages), sum(sum(x.values()) for x in pages)
        return local < _LOCAL_SHARE * every

    return tuple(filter(is_remote, nodes))
