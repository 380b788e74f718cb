"""NVML's Xid events, which reach even a container that cannot read the kernel log."""

from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import Absent, Reading, known_or

from .device import NvmlDevice, device_at
from .library import bindings, call

_MOST_EVENTS_A_PULSE = 1000


def watch_xids(index: int) -> Reading[bool]:
    """Subscribe to the card's Xid events, which `read_pulse` in this process then returns."""
    device = device_at(index)
    if device.xid_events is not None:
        return True
    unreachable = device.begin()
    if unreachable is not None:
        return unreachable
    event_set = call("nvmlEventSetCreate")
    if isinstance(event_set, Absent):
        return event_set
    xid_errors = bindings().nvmlEventTypeXidCriticalError
    refusal = call("nvmlDeviceRegisterEvents", device.handle, xid_errors, event_set)
    if isinstance(refusal, Absent):
        call("nvmlEventSetFree", event_set)
        return refusal
    device.xid_events = event_set
    return True


def new_xids(device: NvmlDevice) -> tuple[KernelEvent, ...]:
    """Return an event for each distinct Xid code that the card has raised since the last call."""
    if device.xid_events is None:
        return ()
    codes: dict[int, None] = {}
    for _ in range(_MOST_EVENTS_A_PULSE):
        # An empty queue is a timeout. "GPU is lost" here may be about any card.
        event = call("nvmlEventSetWait_v2", device.xid_events, 0)
        if isinstance(event, Absent):
            break
        codes[event.eventData] = None
    pci = known_or(device.pci, "")
    return tuple(
        KernelEvent(kind="xid", pci=pci, code=code, line=f"NVML event: Xid {code} on {pci}")
        for code in codes
    )
