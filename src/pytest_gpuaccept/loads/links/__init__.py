"""The loads that time and verify traffic between cards: peer copies and the all-reduce."""

from collections.abc import Generator

from msgspec import Struct

from pytest_gpuaccept.loads.job import CudaTask


class PeerCopy(Struct, frozen=True):
    """The speed and error count of copies from one card to another, named by CUDA's ordinals."""

    source: int
    target: int
    direct: bool  # false where the driver stages them through the host
    gbps: float
    wrong_words: int


class AllReduce(Struct, frozen=True):
    """NCCL's sum over all cards. Bus bandwidth is defined as in nccl-tests."""

    bus_gbps: float
    wrong: int
    version: str
    card_bytes: int = 0  # what each card sent to the next in all, if NCCL used a ring
    direct: bool = True  # false where some cards have no peer access, so data crosses the host


class SumByCopies(Struct, frozen=True):
    """The result of an all-reduce made with the driver's copies, because NCCL cannot start."""

    wrong: int
    why: str  # why NCCL did not make it


peer_copies = CudaTask[Generator[PeerCopy, None, None]]("links.work:copies")
all_reduce = CudaTask[AllReduce | None]("links.work:all_reduce")  # None without NCCL
sum_over_cards = CudaTask[AllReduce | SumByCopies]("links.work:sum_over_cards")
