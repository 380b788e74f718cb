"""Tests a card's memory with patterns and measures its bandwidth, in a worker."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import (
    GIB,
    MIB,
    STREAM,
    Buffer,
    Device,
    seconds_each,
    usable_bytes,
)
from pytest_gpuaccept.loads.cuda.failures import OUT_OF_MEMORY
from pytest_gpuaccept.loads.cuda.patterns import ErrorCounter, Pattern, hash64
from pytest_gpuaccept.loads.errors import CudaError

from . import Bandwidth, MemoryPass

TESTED_SHARE = 0.97  # the rest is for the driver, and for a desktop that shares the card
CHUNK_BYTES = GIB  # one launch covers one chunk: 0.1 s at 20 GB/s, far from a display's watchdog
_SMALLEST_CHUNK_BYTES = 2 * MIB
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class Region:
    """The card's memory under test: several allocations, keyed by their offset in the whole."""

    chunks: dict[int, Buffer]
    errors: ErrorCounter

    @classmethod
    def claim(cls, device: Device, size: int) -> "Region":
        """Allocate up to `size` bytes, in smaller chunks if the driver refuses large ones."""
        errors, chunks = ErrorCounter(device), {}
        offset, chunk_bytes, size = 0, CHUNK_BYTES, max(size - size % _PAGE_BYTES, _PAGE_BYTES)
        while offset < size:
            chunk_bytes = min(chunk_bytes, size - offset)
            try:
                chunks[offset] = device.allocate(chunk_bytes)
                offset += chunk_bytes
            except CudaError as error:
                exhausted = chunk_bytes <= _SMALLEST_CHUNK_BYTES
                if error.code != OUT_OF_MEMORY or (exhausted and not chunks):
                    raise
                if exhausted:
                    break
                chunk_bytes = chunk_bytes // 2 // _PAGE_BYTES * _PAGE_BYTES
        return cls(chunks, errors)

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks.values())

    def fill(self, pattern: Pattern) -> None:
        for offset, chunk in self.chunks.items():
            pattern.fill(chunk, offset)

    def verify(self, pattern: Pattern, *, invert: bool = False, descend: bool = False) -> None:
        for offset in sorted(self.chunks, reverse=descend):
            self.errors.verify(self.chunks[offset], pattern, offset, invert=invert, descend=descend)

    def test(self, pattern: Pattern, rest_s: float = 0) -> None:
        """Write the pattern, verify and invert it, and verify its complement.

        All memory is written before any is read, which exposes two addresses that share a cell.
        """
        self.fill(pattern)
        self._rest(rest_s)
        self.verify(pattern, invert=True)
        self._rest(rest_s)
        self.verify(~pattern)

    def test_moving_inversions(self, pattern: Pattern) -> None:
        """Run the moving-inversions test: verify and invert each word upwards, then downwards."""
        self.fill(pattern)
        self.verify(pattern, invert=True)
        self.verify(~pattern, invert=True, descend=True)
        self.verify(pattern)

    def outcome(self, pattern: str, free_bytes: int, reads: int = 2) -> MemoryPass:
        """Return the errors found since the last call. `reads` is how often each byte was read."""
        counts = self.errors.take()
        found = counts.wrong_words, counts.first_offset, counts.wrong_bits
        return MemoryPass(pattern, self.size, free_bytes, *found, reads * self.size)

    def _rest(self, seconds: float) -> None:
        if seconds > 0:
            device = self.errors.buffer.device
            device.synchronize()
            time.sleep(seconds)


def sweep(seed: int, retention_s: float) -> Iterator[MemoryPass]:
    """Test nearly all of the card's free memory with five patterns, and yield each result.

    The last one is left in memory for `retention_s` in all, to find cells that lose their charge.
    """
    with Device() as device:
        _load_kernels()
        free_bytes = device.free_bytes
        region = Region.claim(device, int(usable_bytes(device) * TESTED_SHARE))

        outcome = partial(region.outcome, free_bytes=free_bytes)
        region.test(Pattern(kernels.ADDRESS))
        yield outcome("own address")
        region.test_moving_inversions(Pattern(kernels.SOLID, mask=hash64(seed)))
        yield outcome("moving inversions", reads=3)
        region.test(Pattern(kernels.WALKING, seed=seed % 64))
        yield outcome("walking bits")
        region.test(Pattern(kernels.RANDOM, seed=hash64(2 * seed)))
        yield outcome("random")
        region.test(Pattern(kernels.RANDOM, seed=hash64(2 * seed + 1)), rest_s=retention_s / 2)
        yield outcome("retention")


def _load_kernels() -> None:
    """Launch each kernel once, so that its code is on the card before the test fills the memory."""
    with Device() as device:
        Region.claim(device, _PAGE_BYTES).test(Pattern(kernels.SOLID))


def bandwidth_bytes(device: Device) -> int:
    """Return the size of the bandwidth test's buffer, far larger than the L2 cache."""
    usable = usable_bytes(device)
    return min(usable // 2, max(32 * device.attribute("L2_CACHE_SIZE"), usable // 16))


def bandwidth() -> Bandwidth:
    """Time the memory test on one buffer, and return its best speed and any errors."""
    with Device() as device:
        _load_kernels()
        free_bytes = device.free_bytes
        region = Region.claim(device, bandwidth_bytes(device))
        watches = [device.stopwatch() for _ in range(4)]
        for watch in watches:
            with watch.running():
                region.test(Pattern(kernels.ADDRESS))
        # One write, one read and write, and one read.
        gbps = 4 * region.size / min(watch.seconds() for watch in watches) / 1e9
        return Bandwidth(gbps, region.outcome("own address", free_bytes))


def driver_copy_gbps() -> float:
    """Return the GB/s, read and written, of the driver's copy within the card's memory."""
    with Device() as device:
        size = max(bandwidth_bytes(device) // 2 // _PAGE_BYTES, 1) * _PAGE_BYTES
        source, target = device.allocate(size), device.allocate(size)
        source.poison()
        arguments = (target.address, source.address, size, STREAM)
        seconds = seconds_each(device, lambda: device.call("cuMemcpyDtoDAsync", *arguments))
        return 2 * size / seconds / 1e9
