"""Checks whether another program is computing on a card, or holds its memory."""

from collections.abc import Collection, Sequence

from pytest_gpuaccept.limits.models import short_name
from pytest_gpuaccept.record.card import Card, Process, State
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent, known, known_or

_HIDDEN_WORK_PERCENT = 50
_HIDDEN_WORK_MIB = 1024
_MOST_HELD_SHARE = 0.25  # an idle card shows a few hundred MiB
_GRACE_MODULES = ("GH", "GB")  # NUMA nodes, which a capture does not say
_HELD_ADVICE = (
    "Find the process with: sudo fuser -v /dev/nvidia*. If there is none, reset the card or reboot."
)


def foreign_processes(processes: Sequence[Process], our_pids: Collection[int]) -> list[Process]:
    """Return the compute processes that are not ours. Desktop processes do not count.

    In a container the driver lists the host's process ids, which match none of ours. So if no id
    matches, all are returned if there are more of them than we started, and none otherwise.
    """
    computing = [process for process in processes if process.type == "C"]
    others = [process for process in computing if process.pid not in our_pids]
    recognised = len(others) < len(computing)
    if recognised or len(others) > len(our_pids):
        return others
    return []


def free(card: Card, state: State, host: Host, our_pids: Collection[int] = ()) -> Check:
    """Check that nobody else computes on the card, or holds much of its memory."""
    check = idle(state, our_pids)
    if check.is_finding or our_pids or _memory_has_other_users(card, state, host):
        return check
    held_mib, vram_mib = _unlisted_memory_mib(state), known(card.vram_mib)
    if not vram_mib or held_mib <= _MOST_HELD_SHARE * vram_mib:
        return check
    seen = f"A process that has died, or cannot be seen here, holds {held_mib} of {vram_mib} MiB"
    return Check(name="gpu.idle", outcome="warn", seen=seen, advice=_HELD_ADVICE)


def _memory_has_other_users(card: Card, state: State, host: Host) -> bool:
    """Return whether a display, a hypervisor, the kernel or a MIG neighbour may hold memory."""
    is_numa_node = known(card.numa_node) is not None
    is_grace = known(card.c2c) or short_name(known_or(card.name, "")).startswith(_GRACE_MODULES)
    is_shared = known(card.vgpu) or known(card.mig_enabled) or host.wsl
    return bool(known(state.drives_display) or is_shared or is_numa_node or is_grace)


def _unlisted_memory_mib(state: State) -> int:
    """Return the memory in use that belongs to no listed process; 0 if that cannot be told."""
    listed_mib = 0
    for process in known_or(state.processes, ()):
        if process.memory_mib is None:
            return 0
        listed_mib += process.memory_mib
    return known_or(state.memory_used_mib, 0) - listed_mib


def idle(state: State, our_pids: Collection[int] = ()) -> Check:
    """Check that no process computes on the card, apart from those in `our_pids`."""
    processes = known_or(state.processes, ())
    others = foreign_processes(processes, our_pids)
    if others:
        return in_use_by(others)
    percent, used_mib = known_or(state.utilization_percent, 0), known_or(state.memory_used_mib, 0)
    # A container may list no processes at all. Utilisation alone can be a stale reading.
    is_working = percent >= _HIDDEN_WORK_PERCENT and used_mib >= _HIDDEN_WORK_MIB
    if is_working and not processes and not our_pids:
        return busy(
            f"A process that cannot be seen from here holds {used_mib} MiB at {percent}% load"
        )
    if isinstance(state.processes, Absent):
        return unmeasured("gpu.idle", state.processes)
    return Check(name="gpu.idle", outcome="pass")


def in_use_by(processes: Sequence[Process]) -> Check:
    names = [f"{process.name or 'process'} (pid {process.pid})" for process in processes[:5]]
    return busy(f"In use by {', '.join(names)}")


def busy(seen: str) -> Check:
    """Return the warning that another program uses the card. `seen` says which."""
    return Check(name="gpu.idle", outcome="warn", seen=seen)
