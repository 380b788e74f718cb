"""Lists the processes on a card, or on its MIG instances."""

from collections.abc import Callable
from typing import Any

from pytest_gpuaccept.record.card import Process, process_type
from pytest_gpuaccept.record.reading import Absent, Reading, known_or

from .device import NvmlDevice, first_supported, then
from .library import call
from .sensors import MIB

_Ask = Callable[..., Reading[Any]]


def read_processes(device: NvmlDevice) -> Reading[tuple[Process, ...]]:
    whole_card = _processes(device.ask)
    if not isinstance(whole_card, Absent) or not whole_card.by_design:
        return whole_card
    # Under MIG only a privileged user may ask the card; others ask their own instances.
    found: list[Process] = []
    instances = mig_instances(device)
    for instance in instances:
        processes = _processes(call, instance)
        if isinstance(processes, Absent):
            return processes
        found += processes
    return tuple(found) if instances else whole_card


def mig_instances(device: NvmlDevice) -> list[Any]:
    """Handles of the MIG instances that this user may see. Their indexes have gaps."""
    mode = device.ask("nvmlDeviceGetMigMode")
    if isinstance(mode, Absent) or not mode[0]:
        return []
    slots = range(known_or(device.ask("nvmlDeviceGetMaxMigDeviceCount"), 0))
    handles = (call("nvmlDeviceGetMigDeviceHandleByIndex", device.handle, slot) for slot in slots)
    return [handle for handle in handles if not isinstance(handle, Absent)]


def _processes(ask: _Ask, *handle: Any) -> Reading[tuple[Process, ...]]:
    computing = _listed(ask, "Compute", *handle)
    if isinstance(computing, Absent):
        return computing
    computing |= known_or(_listed(ask, "MPSCompute", *handle), {})
    drawing: dict[int, int | None] = known_or(_listed(ask, "Graphics", *handle), {})
    processes = []
    for pid, used_bytes in sorted((drawing | computing).items()):
        kind = process_type(computes=pid in computing, draws=pid in drawing)
        name = known_or(call("nvmlSystemGetProcessName", pid), "")
        used_mib = None if used_bytes is None else used_bytes // MIB
        processes.append(Process(pid, kind, name, used_mib))
    return tuple(processes)


def _listed(ask: _Ask, kind: str, *handle: Any) -> Reading[dict[int, int | None]]:
    # The second version comes first. Every driver from 470 has it, and early 535 drivers
    # give the third a longer structure than pynvml expects.
    listed = first_supported(
        lambda: ask(f"nvmlDeviceGet{kind}RunningProcesses_v2", *handle),
        lambda: ask(f"nvmlDeviceGet{kind}RunningProcesses_v3", *handle),
    )
    return then(listed, lambda processes: {x.pid: x.usedGpuMemory for x in processes})
