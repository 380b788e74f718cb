"""The load that tests a card's memory with patterns, and measures its bandwidth."""

from collections.abc import Generator

from msgspec import Struct

from pytest_gpuaccept.loads.job import CudaTask


class MemoryPass(Struct, frozen=True):
    """The result of testing a card's memory with a pattern and its complement.

    Words have 64 bits.
    """

    pattern: str
    tested_bytes: int
    free_bytes: int
    wrong_words: int
    first_offset: int | None  # in bytes, from the start of the tested memory
    wrong_bits: int  # every bit that was wrong in any word
    checked_bytes: int = 0  # each is read back more than once


class Bandwidth(Struct, frozen=True):
    """The memory's bandwidth in GB/s, reads and writes together, and the errors found meanwhile."""

    gbps: float
    found: MemoryPass


sweep_memory = CudaTask[Generator[MemoryPass, None, None]]("memory.work:sweep")
memory_bandwidth = CudaTask[Bandwidth]("memory.work:bandwidth")
driver_copy_gbps = CudaTask[float]("memory.work:driver_copy_gbps")
