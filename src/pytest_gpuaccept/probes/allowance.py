"""The cores and memory that this process may use, under its affinity and cgroup limits."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from pytest_gpuaccept.record.reading import UNSUPPORTED, Reading

from .sysfs import cpu_list, entries, read_integer, read_value
from .system import system_path

_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),  # cgroup v2
    ("memory.high", "memory.current", "inactive_file"),  # past this it is throttled and swapped
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),  # cgroup v1
)


def usable_cores() -> Reading[float]:
    """Count the usable logical CPUs. A container's quota need not be a whole number."""
    status = read_value(system_path("/proc/self/status"))
    allowed = re.search(r"^Cpus_allowed_list:(.*)", status, re.M)
    online = cpu_list(read_value(system_path("/sys/devices/system/cpu/online")))
    # The affinity mask can hold CPUs that could be plugged in and are not.
    counts = [len(online) or os.cpu_count()]
    if allowed:
        counts.append(len(cpu_list(allowed[1])))
    limits = [limit for limit in (*counts, *map(_cpu_quota, _cgroups("cpu"))) if limit]
    if not limits:
        return UNSUPPORTED
    return float(min(limits))


def usable_ram_gib() -> Reading[float]:
    installed = _installed_bytes()
    if not installed:
        return UNSUPPORTED
    files = ("memory.max", "memory.limit_in_bytes")  # cgroup v2, v1
    limits = [read_integer(group / name) for group in _cgroups("memory") for name in files]
    return min([installed, *filter(None, limits)]) / 2**30


def available_bytes() -> int | None:
    """Return the bytes of RAM that can still be taken before the system or a cgroup runs short.

    Return None if /proc/meminfo does not say.
    """
    available = memory_sizes(system_path("/proc/meminfo")).get("MemAvailable")
    if available is None:
        return None
    available = max(available - sum(map(spare_bytes, _gpu_nodes())), 0)
    return min([available, *(x for group in _cgroups("memory") for x in _headroom(group))])


def free_bytes_if_swapping() -> float:
    """Return the bytes of RAM that are wholly unused, or infinity if there is no swap."""
    sizes = memory_sizes(system_path("/proc/meminfo"))
    if not sizes.get("SwapTotal"):
        return math.inf
    return sizes.get("MemFree", 0) - sum(node.get("MemFree", 0) for node in _gpu_nodes())


def memory_sizes(meminfo: Path) -> dict[str, int]:
    """Read the system's or a NUMA node's meminfo, in bytes."""
    fields = re.findall(r"(\S+):\s*(\d+) kB", read_value(meminfo))
    return {name: int(kib) * 1024 for name, kib in fields}


def spare_bytes(sizes: Mapping[str, int]) -> int:
    """Return how much of a NUMA node's memory is free, or holds only cached files."""
    return sum(sizes.get(name, 0) for name in ("MemFree", "Active(file)", "Inactive(file)"))


def _gpu_nodes() -> list[dict[str, int]]:
    """Return the meminfo of each NUMA node that is a card's memory, counted by Linux as RAM.

    A container sees the node numbers of only its own cards. So if any card is a NUMA node, every
    node without a CPU is taken for a card. On other machines such a node is real RAM, as with CXL.
    """
    cards = entries(system_path("/proc/driver/nvidia/gpus"))
    statuses = (read_value(card / "numa_status") for card in cards)
    if not any(re.search(r"^Node:\s*\d", status, re.M) for status in statuses):  # or else -1
        return []
    return [
        memory_sizes(node / "meminfo")
        for node in entries(system_path("/sys/devices/system/node"))
        if not read_value(node / "cpulist")
    ]


def _headroom(group: Path) -> Iterator[int]:
    """Yield the bytes left under each of a cgroup's memory limits, counting idle cache as free."""
    for limit_file, usage_file, cache_field in _MEMORY_FILES:
        limit = read_integer(group / limit_file)
        if limit:
            cache = re.search(rf"^{cache_field} (\d+)", read_value(group / "memory.stat"), re.M)
            used = read_integer(group / usage_file) or 0
            if cache:
                used -= int(cache[1])
            yield max(limit - max(used, 0), 0)


def _installed_bytes() -> int | None:
    total = memory_sizes(system_path("/proc/meminfo")).get("MemTotal")
    if total:
        return total - sum(node.get("MemTotal", 0) for node in _gpu_nodes())
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Windows has no sysconf
        return None


def _cpu_quota(group: Path) -> float | None:
    version_1 = [read_value(group / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
    words = read_value(group / "cpu.max") or " ".join(version_1)
    quota = re.fullmatch(r"(\d+) ([1-9]\d*)", words)  # no limit is "max" or -1
    if not quota:
        return None
    return int(quota[1]) / int(quota[2])


def _cgroups(controller: str) -> list[Path]:
    """List the folders of this process's cgroup and its ancestors, whose limits all apply."""
    top = system_path("/sys/fs/cgroup")
    groups = [top, top / controller]
    memberships = read_value(system_path("/proc/self/cgroup"))
    for controllers, path in re.findall(r"^\d+:([^:]*):/(.*)", memberships, re.M):
        if not controllers or controller in controllers.split(","):
            mount = top / controller if controllers else top
            groups += [mount / part for part in (path, *PurePosixPath(path).parents)]
    return groups
