"""Finding the events in kernel messages, and telling current ones from those of the past."""

import re
from collections import Counter

from msgspec.structs import replace

from pytest_gpuaccept.record.host import KernelEvent

from . import device_lines, fabric_lines
from .bus_errors import BusErrors
from .driver_lines import DriverLines, is_unexplained
from .forms import COLOUR, begins_a_boot, has_date, oldest_first, uptime_s
from .hardware_errors import HardwareErrors

_WORTH_READING = re.compile(
    r"NVRM|Xid|Nvlink|nvidia[: ]|AER|aer_|PCIe|DPC|PCI bridge to|\[10de:|EDAC|Hardware Error|BERT"
    r"|achine [Cc]heck|CMCI|hardware memory|Memory failure|Linux version|-- Boot|-- Reboot"
    rf"|{device_lines.WORTH_READING}|{fabric_lines.WORTH_READING}"
)
_LONGEST_LINE = 1000
_MOST_EVENTS = 20_000
_ALIKE_IN_A_LOG = 1000
_UNREAD_SHOWN = 3
_OUT_OF_ORDER_S = 10  # lines of one boot may be logged this much out of their order


class EventReader:
    """Reads a kernel log piece by piece into events.

    Once an event has repeated many times, only a thinning sample of its repeats is kept.
    """

    def __init__(self, unread: "UnreadLines | None" = None) -> None:
        self.unread = unread or UnreadLines()
        self.saw_driver_load = False
        self._driver = DriverLines()
        self._bus = BusErrors()
        self._hardware = HardwareErrors(self._bus)
        self._drives = device_lines.DriveLines()
        self._adapters = device_lines.AdapterLines()
        self._fabric = fabric_lines.FabricLines()
        self._alike_kept = _ALIKE_IN_A_LOG
        self._seen: Counter[tuple[object, ...]] = Counter()
        self._events: list[KernelEvent] = []
        self._booted_at = 0  # how many of the events came before the last boot
        self._loaded_at = 0  # and before the driver's last load
        self._starting_at: int | None = None  # the same, for a load that has not ended
        self._withdrawn_at: dict[str, int] = {}  # and before each card or part last recovered
        self._uptime_s = 0

    @property
    def unsupported_cards(self) -> set[str]:
        return self._driver.left_alone

    def reset_counts(self, *, alike_kept: int) -> None:
        """Forget how often each event has repeated, so that its next repeats are kept again.

        The first `alike_kept` repeats are then all kept. Without this, a flood of old events could
        cause a new one of the same kind to be dropped.
        """
        self._seen.clear()
        self._alike_kept = alike_kept

    def read(self, text: str) -> tuple[KernelEvent, ...]:
        self._events, self._withdrawn_at = [], {}
        self._booted_at, self._loaded_at, self._starting_at = 0, 0, None
        lines = filter(_WORTH_READING.search, text.split("\n"))
        tidy = [" ".join(COLOUR.sub("", line[:_LONGEST_LINE]).split()) for line in lines]
        for line in oldest_first(tidy):
            self._read_line(line)
        return tuple(self._bus.placed(map(self._dated, range(len(self._events)), self._events)))

    def _read_line(self, line: str) -> None:
        if self._uptime_restarts(line) or begins_a_boot(line):
            self._booted_at, self._starting_at = len(self._events), None
            self._hardware.reset()
            self._drives, self._adapters = device_lines.DriveLines(), device_lines.AdapterLines()
            self._reset()
        if "Nvlink Core is being initialized" in line:
            self._starting_at = len(self._events)
            self._reset()
        elif "NVRM: loading NVIDIA" in line:
            # The driver announces itself after it has probed the cards: what it found is current.
            self._loaded_at = len(self._events)
            if self._starting_at is not None:
                self._loaded_at = self._starting_at
            self._starting_at, self.saw_driver_load = None, True
            self._reset()
        else:
            event = self._event_in(line)
            if event:
                self._add(event)
            elif is_unexplained(line):
                self.unread.add(line)

    def _event_in(self, line: str) -> KernelEvent | None:
        event = self._driver.read(line) or self._hardware.read(line) or self._bus.read(line)
        if event or "NVRM" in line:
            return event
        return self._adapters.read(line) or self._drives.read(line) or self._fabric.read(line)

    def _uptime_restarts(self, line: str) -> bool:
        """Whether the kernel's clock in syslog fell back, which shows an unlogged reboot."""
        now_s = uptime_s(line)
        if now_s is None or not has_date(line):
            return False
        before_s, self._uptime_s = self._uptime_s, now_s
        return now_s < before_s - _OUT_OF_ORDER_S

    def _reset(self) -> None:
        self._seen.clear()
        self._driver.reset()

    def _add(self, event: KernelEvent) -> None:
        if event.kind == "recovered":
            self._withdrawn_at[event.part] = len(self._events)
            self._seen.clear()
            return
        if event.at_probe and self._starting_at is None:
            self._starting_at = len(self._events)
        elif event.kind == "load-failed":
            self._starting_at = None
        elif event.recovery_action == "None":
            self._withdrawn_at[event.pci] = len(self._events)
            self._seen.clear()
        severity = (event.says_fatal, event.uncorrected, event.recovery_action, event.earlier_boot)
        alike = (event.kind, event.pci, event.part, event.code, *severity)
        self._seen[alike] += 1
        count = self._seen[alike]
        room = count <= self._alike_kept and len(self._events) < _MOST_EVENTS
        if room or count.bit_count() == 1:
            self._events.append(event)

    def _dated(self, position: int, event: KernelEvent) -> KernelEvent:
        can_recover = bool(event.recovery_action or event.part)
        recovered_at = self._withdrawn_at.get(event.part or event.pci, 0)
        return replace(
            event,
            earlier_boot=event.earlier_boot or position < self._booted_at,
            before_driver_load=position < self._loaded_at,
            withdrawn=can_recover and position < recovered_at,
        )


class UnreadLines:
    """Counts the NVIDIA driver's log lines that were not recognised, and keeps a few examples."""

    def __init__(self) -> None:
        self.count = 0
        self._examples: dict[str, None] = {}

    def add(self, line: str) -> None:
        self.count += 1
        if len(self._examples) < _UNREAD_SHOWN:
            self._examples[line[max(line.find("NVRM:"), 0) :][:100]] = None

    def __str__(self) -> str:
        examples = "; ".join(f'"{line}"' for line in self._examples)
        return (
            f"Not understood, so not judged: {self.count} of the NVIDIA driver's log lines, "
            f"such as {examples}"
        )
