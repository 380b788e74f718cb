"""Checked traffic between cards: copies for every pair, and NCCL's sum over all."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import permutations

import numpy as np

from pytest_gpuaccept.workloads.errors import CudaError
from pytest_gpuaccept.workloads.results import AllReduce, PeerCopy

from . import kernels, nccl
from .device import GIB, MIB, STREAM, Device, call, device_count
from .memory import usable_bytes
from .patterns import Pattern, Tally, spread

PEER_ACCESS_ALREADY_ENABLED = 704
_COPY_BYTES, _SUM_BYTES = 256 * MIB, GIB  # what NVLink needs to reach its full speed
_ROUND_S = 0.05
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
    """For one pair at a time, since a card without NVSwitch can have only eight peers."""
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
    sources, targets = sender.allocate(most), receiver.allocate(most)
    tally, watch = Tally(receiver), sender.stopwatch()

    def copy(number: int, size: int) -> float:
        source, target = sources.part(0, size), targets.part(0, size)
        pattern = Pattern(kernels.RANDOM, seed=spread(number))
        (~pattern).fill(target)  # every word that the copy leaves alone is then wrong
        receiver.synchronize()
        pattern.fill(source)
        with watch.running():
            ends = (target.address, receiver.context, source.address, sender.context)
            sender.call("cuMemcpyPeerAsync", *ends, size, STREAM)
        seconds = watch.seconds()
        tally.verify(target, pattern)
        return seconds

    return _best_gbps(copy, most), tally.take().wrong_words


def all_reduce() -> AllReduce | None:
    count = device_count()
    if nccl.library() is None:
        return None
    with ExitStack() as stack:
        devices = [stack.enter_context(Device(ordinal)) for ordinal in range(count)]
        most = _most_bytes(_SUM_BYTES, devices)
        # Sums of such integers are exact in float32, in whatever order NCCL adds them.
        shares = np.random.default_rng(0).integers(1, 1 << 16, (count, _PERIOD)).astype(np.float32)
        sources, targets, sums = ([card.allocate(most) for card in devices] for _ in range(3))
        for share, source, total in zip(shares, sources, sums, strict=True):
            source.write(share)
            total.write(shares.sum(axis=0))
        tallies = [Tally(device) for device in devices]
        watches = [device.stopwatch() for device in devices]
        ranks = stack.enter_context(nccl.Communicators(devices))

        def reduce(_: int, size: int) -> float:
            parts = [target.part(0, size) for target in targets]
            for part in parts:
                part.poison()
            with ExitStack() as timing:
                for watch in watches:
                    timing.enter_context(watch.running())
                ranks.queue_sum([source.part(0, size) for source in sources], parts)
            # Every card waits for the last to start, so the least time leaves out that wait.
            seconds = min(watch.seconds() for watch in watches)
            for tally, part, total in zip(tallies, parts, sums, strict=True):
                tally.compare(part, total)
            return seconds

        bus_gbps = _best_gbps(reduce, most) * 2 * (count - 1) / count
        wrong = sum(tally.take().wrong_words for tally in tallies)
        return AllReduce(bus_gbps, wrong, nccl.version())


def _most_bytes(wanted: int, devices: list[Device]) -> int:
    return max(MIB, min(wanted, min(map(usable_bytes, devices)) // 16 // MIB * MIB))


def _best_gbps(transfer: Callable[[int, int], float], most: int) -> float:
    """`transfer(number, size)` gives seconds. A small one first keeps a slow link's turn short."""
    small = most // 32
    transfer(0, small)  # the first also sets the route up
    size = small * min(32, max(1, int(_ROUND_S / transfer(1, small))))
    return size / min(transfer(number, size) for number in (2, 3, 4)) / 1e9
