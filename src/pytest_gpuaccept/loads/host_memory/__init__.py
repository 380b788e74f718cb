"""The load that tests the host's memory from every core, and times each NUMA node's memory."""

from msgspec import Struct

from pytest_gpuaccept.loads.job import Role
from pytest_gpuaccept.probes.numa import NumaNode

# Long copies store past the caches, so the bytes reach the modules, whatever glibc's own default.
PAST_CACHES = Role("host", {"GLIBC_TUNABLES": "glibc.cpu.x86_non_temporal_threshold=0x100000"})


class NodeShare(Struct, frozen=True):
    """One NUMA node, and how many bytes each of its cores is to test."""

    node: NumaNode
    core_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.core_bytes * len(self.node.cores)


class MemoryPlan(Struct, frozen=True):
    """How much of each NUMA node's memory to test."""

    shares: tuple[NodeShare, ...]
    reserve_bytes: int = 0  # the test gives up if less than this stays available

    @property
    def size_bytes(self) -> int:
        return sum(share.size_bytes for share in self.shares)


class WrongByte(Struct, frozen=True):
    """Where one core first read a wrong byte of the host's memory, and its wrong bits."""

    node: int
    core: int
    offset: int | None  # within the node's share; None if it read rightly the second time
    bits: int = 0


class MemoryRound(Struct, frozen=True):
    """The result of testing all planned memory with at least one pattern and its complement."""

    gbps: dict[int, float]  # bytes read and written, by node
    wrong: tuple[WrongByte, ...] = ()  # the first of each core
    remote: tuple[int, ...] = ()  # nodes whose share the kernel put partly on another node
