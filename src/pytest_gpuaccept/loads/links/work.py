"""Times and verifies, in a worker, the peer copies of each pair of cards and the all-reduce."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, permutations

import numpy as np

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import GIB, STREAM, Device, call, device_count, usable_bytes
from pytest_gpuaccept.loads.cuda.patterns import ErrorCounter, Pattern, hash64
from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.probes.shared_memory import free_shared_bytes

from . import AllReduce, PeerCopy, SumByCopies, nccl, ring

PEER_ACCESS_ALREADY_ENABLED = 704
# The published results behind the floors are of such sizes. Eight B200s sum at 723 GB/s with
# 1 GiB, and at 846 with 16 GiB.
_COPY_BYTES, _SUM_BYTES = GIB, 8 * GIB
_RING_BYTES = GIB // 8  # eight cards on Gen 3 x1 risers pass it round in a few seconds
_AMPLE_SHARED_BYTES = GIB
_COPY_TIMING_S, _SUM_TIMING_S = 0.05, 0.4  # eight cards make 56 pairs, and one sum
# Operations in one timing, so that the host's time to launch the first counts for little.
# Each has a target of its own, and so each is checked.
_QUEUED = 4
_TIMINGS = 5
_STEPS = 128  # a message is 1 to this many parts of the largest
_PERIOD = 65521  # prime, so that a piece which NCCL misplaces cannot look right


def copies() -> Iterator[PeerCopy]:
    for source, target in permutations(range(device_count()), 2):
        with Device(source) as sender, Device(target) as receiver:
            direct = bool(call("cuDeviceCanAccessPeer", sender.handle, receiver.handle))
            if direct:
                sender.enter_context(_peer_access(sender, receiver))
            gbps, wrong_words = _copy(sender, receiver)
        yield PeerCopy(source, target, direct, gbps, wrong_words)


@contextmanager
def _peer_access(sender: Device, receiver: Device) -> Iterator[None]:
    """Enable peer access for one pair at a time: without NVSwitch a card has only eight peers."""
    try:
        sender.call("cuCtxEnablePeerAccess", receiver.context, 0)
    except CudaError as error:
        if error.code != PEER_ACCESS_ALREADY_ENABLED:
            raise
        yield
    else:
        yield
        sender.call("cuCtxDisablePeerAccess", receiver.context)


def _copy(sender: Device, receiver: Device) -> tuple[float, int]:
    most = _most_bytes(_COPY_BYTES, [sender, receiver])
    whole_source = sender.allocate(most)
    whole_targets = [receiver.allocate(most) for _ in range(_QUEUED)]
    counter, watch = ErrorCounter(receiver), sender.stopwatch()

    def copy(number: int, size: int) -> float:
        source, targets = whole_source.part(0, size), [x.part(0, size) for x in whole_targets]
        pattern = Pattern(kernels.RANDOM, seed=hash64(number))
        for target in targets:
            (~pattern).fill(target)  # every word that the copy leaves alone is then wrong
        receiver.synchronize()
        pattern.fill(source)
        with watch.running():
            for target in targets:
                ends = (target.address, receiver.context, source.address, sender.context)
                sender.call("cuMemcpyPeerAsync", *ends, size, STREAM)
        seconds = watch.seconds()
        for target in targets:
            counter.verify(target, pattern)
        return seconds

    return _best_gbps(copy, most, _COPY_TIMING_S), counter.take().wrong_words


def sum_over_cards() -> AllReduce | SumByCopies:
    """All-reduce over all cards with NCCL, or with peer copies where NCCL cannot start."""
    count, direct, shared_bytes = device_count(), _all_have_peer_access(), free_shared_bytes()
    if not direct and shared_bytes < nccl.least_shared_bytes(count):
        return _sum_by_copies(
            f"NCCL needs over {nccl.least_shared_bytes(count) >> 20} MiB of /dev/shm for {count} "
            f"cards with no peer access, and has {shared_bytes >> 20} MiB "
            "(Docker's --shm-size=1g gives enough)"
        )
    try:
        return all_reduce() or _sum_by_copies("NCCL is not installed")
    except nccl.HostRefusedError as error:
        if direct and shared_bytes >= _AMPLE_SHARED_BYTES:
            raise  # nothing explains it, and these cards' links are there for NCCL
        return _sum_by_copies(str(error).rstrip("."))


def _all_have_peer_access() -> bool:
    handles = [call("cuDeviceGet", ordinal) for ordinal in range(device_count())]
    return all(call("cuDeviceCanAccessPeer", *pair) for pair in permutations(handles, 2))


def _sum_by_copies(why: str) -> SumByCopies:
    with ExitStack() as stack:
        devices = [stack.enter_context(Device(ordinal)) for ordinal in range(device_count())]
        return SumByCopies(ring.wrong_words_in_sum(devices, _most_bytes(_RING_BYTES, devices)), why)


def all_reduce() -> AllReduce | None:
    """Time and verify NCCL's all-reduce over all cards. Return None if NCCL is not installed."""
    count = device_count()
    if nccl.library() is None:
        return None
    with ExitStack() as stack:
        devices = [stack.enter_context(Device(ordinal)) for ordinal in range(count)]
        most = _most_bytes(_SUM_BYTES, devices)
        # Sums of such integers are exact in float32, in whatever order NCCL adds them.
        shares = np.random.default_rng(0).integers(1, 1 << 16, (count, _PERIOD)).astype(np.float32)
        sources, sums, *targets = (
            [card.allocate(most) for card in devices] for _ in range(2 + _QUEUED)
        )
        for share, source, total in zip(shares, sources, sums, strict=True):
            source.write(share)
            total.write(shares.sum(axis=0))
        counters = [ErrorCounter(device) for device in devices]
        watches = [device.stopwatch() for device in devices]
        ranks = stack.enter_context(nccl.Communicators(devices))

        sizes: list[int] = []

        def reduce(_: int, size: int) -> float:
            sizes.append(size)
            sent = [source.part(0, size) for source in sources]
            results = [[target.part(0, size) for target in of_one_sum] for of_one_sum in targets]
            for part in chain(*results):
                part.poison()
            with ExitStack() as timing:
                for watch in watches:
                    timing.enter_context(watch.running())
                for parts in results:
                    ranks.queue_sum(sent, parts)
            # Every card waits for the last to start, so the least time leaves out that wait.
            seconds = min(watch.seconds() for watch in watches)
            for parts in results:
                for counter, part, total in zip(counters, parts, sums, strict=True):
                    counter.compare(part, total)
            return seconds

        hops = 2 * (count - 1) / count
        bus_gbps = _best_gbps(reduce, most, _SUM_TIMING_S) * hops
        wrong = sum(counter.take().wrong_words for counter in counters)
        card_bytes = int(sum(sizes) * _QUEUED * hops)
        return AllReduce(bus_gbps, wrong, nccl.version(), card_bytes, _all_have_peer_access())


def _most_bytes(wanted: int, devices: list[Device]) -> int:
    """Return the message size to use: `wanted` bytes, or less if memory is short.

    Its buffers may take at most half of any card's usable memory.
    """
    room = min(map(usable_bytes, devices)) // 2 // (2 + _QUEUED)
    grain = _STEPS * kernels.VECTOR_BYTES
    return max(grain, min(wanted, room) // grain * grain)


def _best_gbps(transfer: Callable[[int, int], float], most: int, timing_s: float) -> float:
    """Time several transfers of up to `most` bytes, and return the best speed in GB/s.

    `transfer(number, size)` sends `_QUEUED` messages of `size` bytes, and returns the seconds
    taken. The size starts small and grows until that is about `timing_s`, so that a slow link does
    not take long to measure.
    """
    step = most // _STEPS
    transfer(0, step)  # the first also sets the route up
    size, best = step, 0.0
    for number in range(1, _TIMINGS):
        best = max(best, size / transfer(number, size))
        size = step * min(_STEPS, max(1, int(best * timing_s / step)))
    return _QUEUED * best / 1e9
