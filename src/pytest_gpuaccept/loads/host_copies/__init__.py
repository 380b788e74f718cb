"""The load that times and verifies copies between the host and each card."""

from collections.abc import Generator

from msgspec import Struct

from pytest_gpuaccept.loads.job import CudaTask


class Copies(Struct, frozen=True):
    """The speeds and error count of a series of copies between pinned host memory and a card."""

    to_card_gbps: float
    from_card_gbps: float
    wrong_words: int
    checked_bytes: int = 0  # counted each way


host_copies = CudaTask[Generator[Copies, None, None]]("host_copies.work:copies")
