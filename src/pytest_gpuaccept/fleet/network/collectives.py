"""Runs all-reduce, all-gather and all-to-all with torch.distributed, and checks every value."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from statistics import median
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .settings import DeviceKind

_EXACT_BELOW = 1 << 24  # float32 holds every integer under this, in whatever order it is summed
_LEAST_TURNS = 3  # the first of which connects, and is not timed
_SHARES_OF_TIME = {"gbps": 0.6, "all_gather_gbps": 0.2, "all_to_all_gbps": 0.2}
# The worker's parent keeps the deadline. PyTorch's own would abort the process.
_NO_TIMEOUT = timedelta(days=1)


class RankProgress(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One rank's speeds and wrong values so far. Speeds are bus bandwidths, as in nccl-tests."""

    gbps: float | None = None
    all_gather_gbps: float | None = None
    all_to_all_gbps: float | None = None
    wrong: int = 0
    finished: bool = False


@dataclass(frozen=True)
class Seat:
    """A rank's number in its process group, the group's size, and the card that it uses."""

    rank: int
    ranks: int
    device: DeviceKind
    card: int = 0


def run_collectives(
    store: Any, seat: Seat, *, message_bytes: int, seconds: float, seed: int
) -> Iterator[RankProgress]:
    """Run and check the three collectives, yielding this rank's progress after each iteration.

    The first yield comes before any use of the network, and shows that the rank has started.
    """
    import torch.distributed as dist

    traffic = Traffic(seat, message_bytes, seed)
    progress = RankProgress()
    yield progress
    join_group(store, seat)
    turns = (traffic.all_reduce, traffic.all_gather, traffic.all_to_all)
    for (name, share), turn in zip(_SHARES_OF_TIME.items(), turns, strict=True):
        speeds, done, ends = [], 0, float("inf")
        while not traffic.any_rank(done >= _LEAST_TURNS and time.monotonic() >= ends):
            gbps, wrong = turn(done)
            if done:
                speeds.append(gbps)
            else:
                ends = time.monotonic() + share * seconds
            done += 1
            progress = replace(progress, wrong=progress.wrong + wrong)
            yield progress
        progress = replace(progress, **{name: median(speeds)})
    dist.destroy_process_group()
    yield replace(progress, finished=True)


def join_group(store: Any, seat: Seat) -> None:
    import torch
    import torch.distributed as dist

    group = {"store": store, "rank": seat.rank, "world_size": seat.ranks, "timeout": _NO_TIMEOUT}
    if seat.device == "cuda":
        # From PyTorch 2.15 NCCL ignores set_device, and would take card `rank % device_count`.
        dist.init_process_group("nccl", device_id=torch.device("cuda", seat.card), **group)
    else:
        dist.init_process_group("gloo", **group)


class Traffic:
    """One rank's buffers, and the three collectives that send and check them.

    Each rank sends a shared random pattern plus a number of its own, which changes each turn. So
    every rank knows what must arrive, and a stale or misplaced block shows too. Each collective
    returns its speed in Gb/s and its count of wrong values. Only the call is timed.
    """

    def __init__(self, seat: Seat, message_bytes: int, seed: int) -> None:
        import torch

        self.seat = seat
        self.device = torch.device("cpu")
        if seat.device == "cuda":
            self.device = torch.device("cuda", seat.card)
            torch.cuda.set_device(self.device)
        self.span = _EXACT_BELOW // (2 * seat.ranks)
        shape = (seat.ranks, max(1, message_bytes // 4 // seat.ranks))
        # Made on the host, since unlike cards draw unlike numbers from one seed.
        chance = torch.Generator().manual_seed(seed)
        pattern = torch.randint(self.span, shape, generator=chance, dtype=torch.float32)
        self.pattern = pattern.to(self.device)
        self.sent = torch.zeros_like(self.pattern)
        self.received = torch.zeros_like(self.pattern)
        self.vote = torch.zeros(1, device=self.device)
        self._synchronize()

    def all_reduce(self, turn: int) -> tuple[float, int]:
        import torch.distributed as dist

        numbers = self._fill(turn)
        gbps = 2 * self._timed(lambda: dist.all_reduce(self.sent))
        self.sent.sub_(self.pattern, alpha=self.seat.ranks)
        return gbps, int(self.sent.sub_(numbers.sum()).count_nonzero())

    def all_gather(self, turn: int) -> tuple[float, int]:
        import torch.distributed as dist

        numbers = self._fill(turn)
        # PyTorch 2.13 renamed it.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        gbps = self._timed(lambda: gather(self.received.view(-1), self.sent[self.seat.rank]))
        return gbps, int(self.received.sub_(self.pattern).sub_(numbers).count_nonzero())

    def all_to_all(self, turn: int) -> tuple[float, int]:
        import torch.distributed as dist

        numbers = self._fill(turn)
        gbps = self._timed(lambda: dist.all_to_all_single(self.received, self.sent))
        self.received.sub_(self.pattern[self.seat.rank])
        return gbps, int(self.received.sub_(numbers).count_nonzero())

    def any_rank(self, yes: bool) -> bool:
        """Return whether any rank passed True. It is also a barrier."""
        import torch.distributed as dist

        dist.all_reduce(self.vote.fill_(yes))
        return bool(self.vote.item())

    def _fill(self, turn: int) -> Any:
        """Fill the send buffer with the shared pattern plus this rank's offset for this turn.

        Also reset the receive buffer. Return all ranks' offsets as a column tensor, with which the
        caller checks what arrives.
        """
        import torch

        ranks = torch.arange(self.seat.ranks, device=self.device)
        numbers = ((1 + ranks + 7 * turn) % self.span).float()[:, None]
        torch.add(self.pattern, numbers[self.seat.rank], out=self.sent)
        self.received.fill_(-1)
        return numbers

    def _timed(self, collective: Callable[[], object]) -> float:
        """Run and time a collective, and return this rank's bus bandwidth for one pass, in Gb/s.

        That counts one block of the buffer from each other rank. An all-reduce makes two such
        passes, so its caller doubles the figure.
        """
        self.any_rank(False)  # so that no rank's checking is timed as another's traffic
        started = time.perf_counter()
        collective()
        self._synchronize()
        crossed_bits: int = 32 * (self.seat.ranks - 1) * self.pattern.shape[1]
        return crossed_bits / (time.perf_counter() - started) / 1e9

    def _synchronize(self) -> None:
        import torch

        if self.seat.device == "cuda":
            torch.cuda.synchronize(self.device)
