"""Decides how much of the host's memory to test."""

import math
import mmap

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.probes.allowance import available_bytes, free_bytes_if_swapping, usable_cores
from pytest_gpuaccept.probes.numa import NumaNode, numa_nodes
from pytest_gpuaccept.record.reading import known_or

from . import MemoryPlan, NodeShare

MIB = 2**20
_SMALL_SHARE, _LARGE_SHARE = 1 / 16, 1 / 2
_CORE_BYTES, _USUAL_BYTES = 64 * MIB, 1024 * MIB  # well past the caches
_LEAST_BYTES = 4 * MIB
_LEAST_RUNNING_SHARE = 0.8  # of each period of a CPU quota; a burn has work queued for the rest


def plan_memory(*, large: bool) -> MemoryPlan:
    """Decide how many bytes of the host's memory each core tests.

    If `large`, the total is at most half of the available memory. Otherwise it is at most a
    sixteenth, and no more than is needed to overflow the caches. It is less where taking that much
    could make the kernel swap other programs out. Raise SoftwareError if too little is available.
    """
    available = available_bytes()
    if available is None:
        raise SoftwareError("The system does not say how much memory is available")
    if large:
        part, nodes = _LARGE_SHARE, _within_quota(numa_nodes())
        enough, reserve_bytes = math.inf, available // 4
    else:
        part, nodes = _SMALL_SHARE, numa_nodes()
        enough, reserve_bytes = max(_USUAL_BYTES, known_or(usable_cores(), 1) * _CORE_BYTES), 0
    # To drop cached files, a kernel with swap may also swap other programs out.
    size = min(available * part, enough, max(free_bytes_if_swapping() * 0.75, _LEAST_BYTES))
    if size < _LEAST_BYTES:
        raise SoftwareError(
            f"Only {available // MIB} MiB of memory is available, too little to test safely. "
            "Raise the job's or container's limit, or stop other programs"
        )
    cores, shares = sum(len(node.cores) for node in nodes), []
    for node in nodes:
        of_node = math.inf if node.available_bytes is None else node.available_bytes * part
        pages = int(min(size / cores, of_node / len(node.cores))) // mmap.PAGESIZE
        shares.append(NodeShare(node, max(pages, 1) * mmap.PAGESIZE))
    return MemoryPlan(tuple(shares), reserve_bytes)


def _within_quota(nodes: list[NumaNode]) -> list[NumaNode]:
    """Return the NUMA nodes with fewer cores each, if a container's CPU quota is small.

    Once the quota is used up, the kernel pauses every process of the container, including those
    that keep the cards busy. The soak's CPU load already uses nearly all of it.
    """
    cores = sum(len(node.cores) for node in nodes)
    quota = known_or(usable_cores(), cores)
    if quota >= _LEAST_RUNNING_SHARE * cores:
        return nodes
    step = math.ceil(cores / (quota / _LEAST_RUNNING_SHARE - quota))
    return [node._replace(cores=node.cores[::step]) for node in nodes]
