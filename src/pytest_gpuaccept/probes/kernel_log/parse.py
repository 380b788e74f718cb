"""Finding GPU events in kernel messages. dmesg, the journal and kmsg differ only in prefix."""

import re
from collections import Counter
from typing import Literal

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import pci_address
from pytest_gpuaccept.record.host import KernelEvent

_ADDRESS = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"
_WORTH_READING = re.compile(r"NVRM|Xid|AER|PCIe|Nvlink")
# Under MIG the address is followed by the instance: (PCI:0000:07:00 GPU-I:01 GPU-CI:00).
_XID = re.compile(rf"\b(?P<switch>S?)Xid ?\((?:PCI:)?{_ADDRESS}[^)]*\): ?(?P<code>\d{{1,6}})\b")
_FALLEN_OFF = re.compile(rf"NVRM: GPU (?:at )?(?:PCI:)?{_ADDRESS}\b.* fallen off the bus")
_INIT_FAILED = re.compile(rf"NVRM: GPU {_ADDRESS}: RmInitAdapter failed")
_PROBED_GPU = re.compile(rf"NVRM: The NVIDIA GPU {_ADDRESS}")
_BUS_ERROR = re.compile(rf"(?<!\S)(?P<driver>\S+) {_ADDRESS}: (?:AER: )?PCIe Bus Error: severity=")
_BUS_ERROR_RECEIVED = re.compile(rf"AER: .* error (?:message )?received(?::| from) {_ADDRESS}")
_DRIVERS_OF_A_GPU_LINK = ("nvidia", "nouveau", "vfio-pci", "snd_hda_intel", "pcieport", "pci")
_FATAL = re.compile(r"(?<!non[- ])(?<!name=)\bfatal\b", re.I)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_KERNEL_LINE = re.compile(
    r"""^[ \t]{0,200}(?=\S)(?:
        (?:<\d+>)?\[[ ]*\+?\d+\.\d{6}[] <]                   # dmesg
      | \[\w{2,4}\.?[ ]+\w{3,5}\.?[ ]+\d+[ ]+[\d:]{8}[ ]+\d{4}]  # dmesg --ctime
      | \d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-]                   # dmesg --time-format=iso
      | kern[ ]*:\w+[ ]*:                                    # dmesg --decode
      | \d+,\d+,\d+,[-c+][^;\n]{0,40};                       # /dev/kmsg
      | Linux[ ]version[ ]\d
      | NVRM:
    )""",
    re.M | re.X,
)

_LONGEST_LINE = 1000
_MOST_EVENTS = 20_000
_ALIKE_IN_A_LOG = 1000
_XID_FALLEN_OFF = 79


def parse_kernel_log(text: str) -> tuple[KernelEvent, ...]:
    return EventReader().read(text)


def is_kernel_log(text: str) -> bool:
    """Whether any line has a kernel message's form. A healthy log need not mention NVIDIA."""
    return " kernel: " in text or bool(_KERNEL_LINE.search(_COLOUR.sub("", text)))


class EventReader:
    """Reads a log piece by piece. Of a flood, it keeps the first events and then ever fewer."""

    def __init__(self) -> None:
        self._alike_kept = _ALIKE_IN_A_LOG
        self._seen: Counter[tuple[object, ...]] = Counter()
        self._events: list[KernelEvent] = []
        self._loaded_at = 0  # how many of the events came before the driver's last load
        self._starting_at: int | None = None  # the same, for a load that has not ended
        self._probe_lines: list[str] = []
        self._other_devices: set[str] = set()

    def expect_news(self, *, alike_kept: int) -> None:
        """Count afresh, so that an old flood cannot hide the same event when it comes anew."""
        self._seen.clear()
        self._alike_kept = alike_kept

    def read(self, text: str) -> tuple[KernelEvent, ...]:
        self._events, self._loaded_at, self._starting_at = [], 0, None
        for line in filter(_WORTH_READING.search, text.split("\n")):
            self._read_line(" ".join(_COLOUR.sub("", line[:_LONGEST_LINE]).split()))
        return tuple(
            replace(event, before_driver_load=position < self._loaded_at)
            for position, event in enumerate(self._events)
            if not (event.kind == "aer" and event.pci in self._other_devices)
        )

    def _read_line(self, line: str) -> None:
        if match := _XID.search(line):
            self._add("sxid" if match["switch"] else "xid", match, line, int(match["code"]))
        elif match := _FALLEN_OFF.search(line):
            if not self._seen["xid", pci_address(match["pci"]), _XID_FALLEN_OFF, False]:
                self._add("fallen-off", match, line)
        elif match := _INIT_FAILED.search(line):
            self._add("init-failed", match, line)
        elif match := _BUS_ERROR.search(line):
            if match["driver"].rpartition(";")[2] not in _DRIVERS_OF_A_GPU_LINK:
                self._other_devices.add(pci_address(match["pci"]) or "")
            self._add("aer", match, line)
        elif match := _BUS_ERROR_RECEIVED.search(line):
            self._add("aer", match, line)
        elif "Nvlink Core is being initialized" in line:
            self._starting_at = len(self._events)
            self._seen.clear()
        elif "NVRM: loading NVIDIA" in line:
            self._driver_loaded()
        elif "NVRM" in line:
            self._read_probe_message(line)

    def _read_probe_message(self, line: str) -> None:
        """A card that is already gone when the driver starts gets three lines and no Xid."""
        if _PROBED_GPU.search(line):
            self._probe_lines = [line]
        elif 0 < len(self._probe_lines) < 3:
            self._probe_lines.append(line.partition("NVRM:")[2].strip())
        else:
            return
        message = " ".join(self._probe_lines)
        if "fallen off the bus" in message and (match := _PROBED_GPU.search(message)):
            if self._starting_at is None:
                self._starting_at = len(self._events)
            self._add("fallen-off", match, message)
            self._probe_lines = []

    def _driver_loaded(self) -> None:
        # The driver announces itself after it has probed the cards: what it found is current.
        self._loaded_at = len(self._events) if self._starting_at is None else self._starting_at
        self._starting_at = None
        self._seen.clear()

    def _add(
        self,
        kind: Literal["xid", "sxid", "fallen-off", "init-failed", "aer"],
        match: re.Match[str],
        line: str,
        code: int | None = None,
    ) -> None:
        pci = pci_address(match["pci"]) or ""
        says_fatal = bool(_FATAL.search(line, match.start()))
        self._seen[kind, pci, code, says_fatal] += 1
        count = self._seen[kind, pci, code, says_fatal]
        room = count <= self._alike_kept and len(self._events) < _MOST_EVENTS
        if room or count.bit_count() == 1:
            event = KernelEvent(kind=kind, pci=pci, line=line, code=code, says_fatal=says_fatal)
            self._events.append(event)
