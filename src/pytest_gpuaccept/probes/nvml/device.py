"""One card's NVML handle, with a cache of the queries that it does not support."""

from collections.abc import Callable, Hashable
from ctypes import byref
from functools import cache
from typing import Any, TypeVar

from pytest_gpuaccept.probes.pci import pci_address
from pytest_gpuaccept.probes.plausible import why_unreachable
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading

from .library import bindings, call, meaning_of, start

T = TypeVar("T")

# The members of nvmlValue_t, in the order of nvmlValueType_t.
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class NvmlDevice:
    """Queries a card in rounds: `begin`, any number of queries, then `why_unreachable`."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.handle: Any = None
        self.pci: Reading[str] = UNSUPPORTED
        self.vgpu: Reading[bool] = UNSUPPORTED
        self.xid_events: Any = None  # its event set, once Xids are watched
        self.inforom_trusted_until = 0.0
        self.failures: list[Absent] = []  # of this round
        self._answers = 0  # of this round
        self._answered: set[Hashable] = set()
        self._refused: dict[Hashable, Absent] = {}

    def begin(self) -> Absent | None:
        """Get the card's NVML handle if need be, and forget the failures of earlier queries.

        Return None, or the reason that the card cannot be queried.
        """
        if self.handle is None:
            unreachable = self._open()
            if unreachable is not None:
                return unreachable
        self.failures, self._answers = [], 0
        return None

    def why_unreachable(self) -> Absent | None:
        """Return why the card counts as lost, judging by the queries since `begin`, or None."""
        return why_unreachable(self.failures, self._answers)

    def ask(self, function: str, *arguments: Hashable) -> Reading[Any]:
        """Call pynvml's function with the card's handle."""
        return self._unless_refused(
            (function, arguments), lambda: call(function, self.handle, *arguments)
        )

    def fill(self, function: str, structure: Any) -> Reading[Any]:
        """Call an NVML function that fills in a versioned structure, and return the structure."""
        done = self._unless_refused(function, lambda: call(function, self.handle, byref(structure)))
        return then(done, lambda _: structure)

    def fill_directly(self, function: str, buffer: Any) -> Reading[Any]:
        """Call the driver's C function to fill in a buffer, where pynvml's wrapper is wrong."""
        return self._unless_refused(function, lambda: self._filled_directly(function, buffer))

    def field(self, name: str, scope: int = 0) -> Reading[int]:
        """Read the NVML field NVML_FI_DEV_<name>, for a link or other `scope`."""
        return self._unless_refused((name, scope), lambda: self._field(name, scope))

    def _open(self) -> Absent | None:
        failed = start()
        if failed:
            return Absent("error", f"the driver does not answer: {failed.detail}")
        handle = call("nvmlDeviceGetHandleByIndex", self.index)
        if isinstance(handle, Absent):
            # The count includes cards that a job's cgroup withholds; those are not lost.
            if handle.why in ("denied", "lost"):
                return handle
            reason = handle.detail or "no such card"
            return Absent("lost", f"the driver gives no handle for it: {reason}")
        self.handle = handle
        self.pci = then(self.ask("nvmlDeviceGetPciInfo"), bus_address)
        guest = bindings().NVML_GPU_VIRTUALIZATION_MODE_VGPU
        self.vgpu = then(self.ask("nvmlDeviceGetVirtualizationMode"), lambda mode: mode == guest)
        return None

    def _unless_refused(self, question: Hashable, answer: Callable[[], Reading[T]]) -> Reading[T]:
        """Run a query, unless the card has refused it as unsupported before."""
        if question in self._refused:
            return self._refused[question]
        reading = answer()
        if not isinstance(reading, Absent):
            self._answered.add(question)
            self._answers += 1
            return reading
        if reading.by_design and question not in self._answered:
            self._refused[question] = reading
            return reading
        if reading.by_design:
            reading = Absent("error", "the driver has stopped reporting it")
        self.failures.append(reading)
        return reading

    def _filled_directly(self, function: str, buffer: Any) -> Reading[Any]:
        entry = call("_nvmlGetFunctionPointer", function)
        if isinstance(entry, Absent):
            return entry
        code = entry(self.handle, byref(buffer))
        return meaning_of(code) if code else buffer

    def _field(self, name: str, scope: int) -> Reading[int]:
        field_id = getattr(bindings(), f"NVML_FI_DEV_{name}")
        # One field a call: a driver may refuse a whole list for one id that is new to it.
        values = call("nvmlDeviceGetFieldValues", self.handle, [(field_id, scope)])
        if isinstance(values, Absent):
            return values
        if values[0].nvmlReturn:
            return meaning_of(values[0].nvmlReturn)
        if values[0].valueType >= len(_VALUE_MEMBERS):
            return UNSUPPORTED
        return int(getattr(values[0].value, _VALUE_MEMBERS[values[0].valueType]))


device_at = cache(NvmlDevice)


def then(reading: Reading[Any], convert: Callable[[Any], Reading[T]]) -> Reading[T]:
    """Apply `convert` to a reading. An absent reading is returned unchanged."""
    if isinstance(reading, Absent):
        return reading
    return convert(reading)


def first_supported(*ways: Callable[[], Reading[T]]) -> Reading[T]:
    """Try each query in turn, and return the first answer that is not "unsupported"."""
    for way in ways:
        reading = way()
        if not isinstance(reading, Absent) or reading.why != "unsupported":
            return reading
    return UNSUPPORTED


def bus_address(pci_info: Any) -> Reading[str]:
    try:
        return pci_address(pci_info.busId) or UNSUPPORTED
    except UnicodeDecodeError:
        return UNSUPPORTED
