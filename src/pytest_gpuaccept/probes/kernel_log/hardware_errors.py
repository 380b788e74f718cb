"""Machine checks, EDAC's memory errors, and the error records that firmware hands over (APEI)."""

import re
from collections import Counter

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import ADDRESS, pci_address
from pytest_gpuaccept.record.host import KernelEvent

from .bus_errors import BusErrors
from .forms import uptime_s

_EDAC = re.compile(r"EDAC (?:\w+ )?(?:MC|DEVICE)\d+: (?:(\d{1,9}) )?(CE|UE)\b")
# A bank's status word, as the kernel and as its decoder for AMD processors print it.
_BANK_STATUS = re.compile(
    r"(?:Machine Check(?: Exception| Event)?: +\w+ Bank -?\d+:|MC\d+_STATUS ?\[[^]]*\]:)"
    r" (?:0x)?([0-9a-f]{16})"
)
_UNCORRECTED_BIT, _CONTEXT_CORRUPT_BIT = 1 << 61, 1 << 57
_BOOTING_S = 30
_DATA_LOST = re.compile(
    r"Uncorrected hardware memory error|due to hardware memory corruption"
    r"|Memory failure: 0x\w+: recovery action|not syncing: Fatal (?:local )?[Mm]achine check"
)
_STORM = re.compile(r"CMCI storm detected|BANK\d+ CMCI storm(?! subsided)")
_SECTION_SEVERITY = re.compile(r"Error \d+, type: (\w+)|event severity: (\w+)")
_UNCORRECTED_SEVERITIES = ("recoverable", "fatal")
_SECTION_TYPE = re.compile(r"section[_ ]type: (.*)")
_PCIE_DEVICE = re.compile(rf"\]: device_id: {ADDRESS}")
_PCIE_BUS = re.compile(r"secondary_bus: 0x([0-9a-f]{2})")
_PCIE_IDS = re.compile(r"vendor_id: 0x(\w{4}), device_id: 0x(\w{4})")


class HardwareErrors:
    """Turns kernel lines about CPU, memory and firmware-reported (APEI) errors into events."""

    def __init__(self, bus: BusErrors) -> None:
        self._bus = bus
        self._corrected: Counter[str] = Counter()  # by reporter, since several log one error
        self._severity = ""
        self._pci = ""
        self._is_port = False
        self._of_previous_boot = False

    def read(self, line: str) -> KernelEvent | None:
        match = _EDAC.search(line)
        if match:
            count = int(match[1] or 1)
            if not count:
                return None
            return self._error("EDAC", line, match[2] == "UE", count)
        match = _BANK_STATUS.search(line)
        if match:
            return self._machine_check(line, int(match[1], 16))
        if _DATA_LOST.search(line):
            return self._error("kernel", line, uncorrected=True)
        if _STORM.search(line):
            return KernelEvent(kind="host-storm", pci="", line=line)
        if "Machine check events logged" in line:
            return self._error("summary", line, uncorrected=False)
        if "BERT: " in line or "from APEI" in line:
            self._of_previous_boot = "previous boot" in line
        elif "[Hardware Error]" in line:
            event = self._record_line(line)
            if event:
                return replace(event, earlier_boot=self._of_previous_boot)
        return None

    def reset(self) -> None:
        self._corrected.clear()

    def _machine_check(self, line: str, status: int) -> KernelEvent:
        """Decode a machine check's status word into an event.

        One that reports a corrupt processor context just after boot is left over from an earlier
        boot.
        """
        reporter = "bank"
        if "EDAC" in line:
            reporter = "EDAC's bank"
        elif "_STATUS" in line:
            reporter = "decoder"
        event = self._error(reporter, line, bool(status & _UNCORRECTED_BIT))
        booting = (uptime_s(line) or 0) < _BOOTING_S and "Exception" not in line
        return replace(event, earlier_boot=booting and bool(status & _CONTEXT_CORRUPT_BIT))

    def _record_line(self, line: str) -> KernelEvent | None:
        """Read one line of an APEI error record, and return an event if it completes one."""
        severity = _SECTION_SEVERITY.search(line)
        if severity:
            self._severity, self._pci, self._is_port = severity[1] or severity[2], "", False
            return None
        section = _SECTION_TYPE.search(line)
        if not section or section[1].startswith("PCIe"):
            return self._pcie_section_line(line)
        if self._severity == "corrected" or self._severity in _UNCORRECTED_SEVERITIES:
            uncorrected = self._severity in _UNCORRECTED_SEVERITIES
            return self._error("APEI", f"{line} ({self._severity})", uncorrected)
        return None

    def _pcie_section_line(self, line: str) -> KernelEvent | None:
        if "port_type:" in line:
            self._is_port = "end point" not in line
            return None
        device = _PCIE_DEVICE.search(line)
        if device:
            self._pci = pci_address(device["pci"]) or ""
            event = KernelEvent(
                kind="aer",
                pci=self._pci,
                line=f"{line} ({self._severity or 'PCIe error'})",
                says_fatal=self._severity == "fatal",
                uncorrected=self._severity in _UNCORRECTED_SEVERITIES,
            )
            return self._bus.note_error(event)
        if self._is_port:
            bus = _PCIE_BUS.search(line)
            if bus:
                self._bus.note_port(self._pci, bus[1])
        elif self._pci:
            ids = _PCIE_IDS.search(line)
            if ids:
                self._bus.note_device(self._pci, ids[1], ids[2])
        return None

    def _error(self, reporter: str, line: str, uncorrected: bool, count: int = 1) -> KernelEvent:
        if uncorrected:
            return KernelEvent(kind="host-error", pci="", line=line, uncorrected=True)
        self._corrected[reporter] += count
        return KernelEvent(kind="host-error", pci="", line=line, total=self._corrected[reporter])
