"""Times and verifies, in a worker, copies between pinned host memory and the card."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import numpy as np

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import MIB, Device, usable_bytes
from pytest_gpuaccept.loads.cuda.patterns import ErrorCounter, Pattern, hash64

from . import Copies

_MOST_BYTES = 64 * MIB  # over a millisecond on the fastest PCIe link, so start-up costs nothing
_REPORT_S = 0.25


def copy_bytes(device: Device) -> int:
    return max(MIB, min(_MOST_BYTES, usable_bytes(device) // 32 // MIB * MIB))


def copies(
    local_cpus: tuple[int, ...], seconds: float, own_stream: bool = False
) -> Iterator[Copies]:
    """Copy data to and from the card for `seconds`, and yield speeds and errors as it goes.

    The host's buffer is on the NUMA node of `local_cpus`.
    """
    with running_on(local_cpus), Device(own_stream=own_stream) as device:
        trips = _RoundTrips(device)
        until = time.monotonic() + seconds
        yield trips.run(min(seconds, _REPORT_S))
        left_s = until - time.monotonic()
        while left_s > 0:
            yield trips.run(min(left_s, _REPORT_S))
            left_s = until - time.monotonic()


@contextmanager
def running_on(cpus: tuple[int, ...]) -> Iterator[None]:
    """Pin this process to these cores for the block, so that new memory is on their NUMA node."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before.intersection(cpus) or before)  # a job may have none of them
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class _RoundTrips:
    """Copies new data from the card to the host and back, and verifies it at both ends."""

    def __init__(self, device: Device) -> None:
        size = copy_bytes(device)
        self._outward, self._returned = device.allocate(size), device.allocate(size)
        self._host = device.pinned_words(size // 8)
        self._unmasked = Pattern(kernels.RANDOM).on_host(size)
        self._errors = ErrorCounter(device)
        self._watches = [(device.stopwatch(), device.stopwatch()) for _ in range(2)]
        self._trips = 0
        Pattern(kernels.SOLID).fill(self._returned)
        self._errors.verify(self._returned, Pattern(kernels.SOLID))  # compiled before any timing

    def run(self, seconds: float) -> Copies:
        until, times = time.monotonic() + seconds, self._pair_of_trips()
        while time.monotonic() < until:
            times += self._pair_of_trips()
        from_card, to_card = (
            self._host.nbytes / median(way) / 1e9 for way in zip(*times, strict=True)
        )
        returned_wrong = self._errors.take().wrong_words
        # A fault that flips the same bit both ways would cancel out, so the CPU looks as well.
        masks = self._host ^ self._unmasked
        landed_wrong = int(np.count_nonzero(masks != np.uint64(hash64(self._trips))))
        checked_bytes = 2 * len(times) * self._host.nbytes
        return Copies(to_card, from_card, max(returned_wrong, landed_wrong), checked_bytes)

    def _pair_of_trips(self) -> list[tuple[float, float]]:
        for from_card, to_card in self._watches:
            self._trips += 1
            pattern = Pattern(kernels.RANDOM, mask=hash64(self._trips))
            pattern.fill(self._outward)
            with from_card.running():
                self._outward.queue_read(self._host)
            with to_card.running():
                self._returned.queue_write(self._host)
            self._errors.verify(self._returned, pattern)
        return [(from_card.seconds(), to_card.seconds()) for from_card, to_card in self._watches]
