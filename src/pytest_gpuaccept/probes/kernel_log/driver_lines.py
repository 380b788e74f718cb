"""What NVIDIA's kernel module logs. The wordings are those of open-gpu-kernel-modules."""

import re

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import ADDRESS, pci_address
from pytest_gpuaccept.record.host import KernelEvent

# Under MIG the address is followed by the instance: (PCI:0000:07:00 GPU-I:01 GPU-CI:00).
_XID = re.compile(rf"\b(?P<switch>S?)Xid ?\((?:PCI:)?{ADDRESS}[^)]*\): ?(?P<code>\d{{1,6}})\b")
_FATAL = re.compile(r"(?<!non[- ])(?<!name=)\bfatal\b", re.I)
_RECOVERY_ACTION = re.compile(r"recovery action changed from .* to 0x\w+ \(([^)]+)\)")
_FALLEN_OFF = re.compile(rf"NVRM: GPU (?:at )?(?:PCI:)?{ADDRESS}\b.* fallen off the bus")
_INIT_FAILED = re.compile(
    rf"NVRM: (?:GPU {ADDRESS}: )?(?:RmInitAdapter failed|rm_init_adapter failed, "
    r"|GPU does not have the necessary power cables)"
)
_BAD_BAR = re.compile(rf"NVRM: BAR\d is \d+M @ \w+ \(PCI:{ADDRESS}\)")
_PROBE_FAILED = (
    re.compile(rf"\bnvidia: probe of {ADDRESS} failed"),
    re.compile(rf"\bnvidia {ADDRESS}: probe with driver nvidia failed"),  # from Linux 6.9
)
_PROBED = re.compile(rf"NVRM: The NVIDIA v?GPU {ADDRESS}")
_LEFT_ALONE = re.compile(rf"NVRM: (?:ignoring the legacy GPU|\w+ probe for VF) {ADDRESS}")
_UNSUPPORTED = re.compile(r"is not supported by|requires use of the NVIDIA open")
_LOAD_FAILED = re.compile(
    r"NVRM: (?:None of the NVIDIA \w+ (?:\w+ )?were initialized|No NVIDIA (?:GPU found|devices))"
)
_SAYS_NOTHING_MORE = re.compile(
    r"NVRM: (?:GPU at PCI:\S+ GPU-|.*[Ss]erial [Nn]umber|Persistence mode is deprecated"
    r"|.*rm_init_adapter failed|The NVIDIA probe routine failed|This PCI I/O region"
    r"|.*(?:kernel module|the version|same version)|\(PCI ID|The NVIDIA v?GPU"
    r"|A GPU crash dump|nvidia-bug-report|the NVIDIA kernel)"
)
# A status that an assertion only compares with is not the one that it got. 0x62 is this one's code.
_RESET_REQUIRED = re.compile(
    rf"NVRM: (?:GPU {ADDRESS}: )?.*(?:(?<!== )NV_ERR_RESET_REQUIRED|\bstatus=0x00000062\b)"
)
_LOST = re.compile(r"(?<!== )NV_ERR_GPU_IS_LOST")
_XID_FALLEN_OFF = 79


class DriverLines:
    """Turns the driver's lines into events. A message about a probed card takes several lines."""

    def __init__(self) -> None:
        self._probe_message = ""
        self._explained: set[str] = set()  # cards whose failure has a line that says why
        self._reset_asked: KernelEvent | None = None  # the last Xid 154 that asks for an action
        self.left_alone: set[str] = set()  # cards that this driver does not support

    def read(self, line: str) -> KernelEvent | None:
        match = _XID.search(line)
        if match:
            return self._xid(match, line)
        match = _FALLEN_OFF.search(line)
        if match and _address(match) not in self._explained:
            self._explained.add(_address(match))
            return KernelEvent(kind="fallen-off", pci=_address(match), line=line)
        match = _INIT_FAILED.search(line)
        if match:
            return KernelEvent(kind="init-failed", pci=_address(match), line=line)
        match = _BAD_BAR.search(line)
        if match:
            return KernelEvent(kind="init-failed", pci=_address(match), line=line, at_probe=True)
        match = _PROBE_FAILED[0].search(line) or _PROBE_FAILED[1].search(line)
        if match and _address(match) in self._explained:
            return None
        if match:
            return KernelEvent(kind="init-failed", pci=_address(match), line=line, at_probe=True)
        match = _RESET_REQUIRED.search(line)
        if match:
            return self._reset_required(_address(match), line)
        if _LOST.search(line) and not self._explained - self.left_alone:
            # A flood of these pushes the Xid that named the card out of the kernel's buffer.
            return KernelEvent(kind="fallen-off", pci="", line=line)
        if "NVRM: API mismatch" in line:
            return KernelEvent(kind="mismatch", pci="", line=line)
        if _LOAD_FAILED.search(line):
            return KernelEvent(kind="load-failed", pci="", line=line)
        match = _LEFT_ALONE.search(line)
        if match:
            self._explained.add(_address(match))
            self.left_alone.add(_address(match))
        if "NVRM:" not in line:
            return None
        return self._probe(line)

    def reset(self) -> None:
        self._probe_message = ""
        self._explained.clear()
        self._reset_asked = None

    def _xid(self, match: re.Match[str], line: str) -> KernelEvent:
        if int(match["code"]) == _XID_FALLEN_OFF:
            self._explained.add(_address(match))
        action = _RECOVERY_ACTION.search(line)
        event = KernelEvent(
            kind="sxid" if match["switch"] else "xid",
            pci=_address(match),
            line=line,
            code=int(match["code"]),
            says_fatal=bool(_FATAL.search(line, match.start())),
            recovery_action=action[1] if action else "",
        )
        if event.recovery_action == "None":
            self._reset_asked = None
        elif "reset" in event.recovery_action.lower() or "reboot" in event.recovery_action.lower():
            self._reset_asked = event
        return event

    def _reset_required(self, pci: str, line: str) -> KernelEvent:
        """Return the event for a "reset required" line.

        Such a line seldom names its card, so after an Xid 154 it is assigned to that Xid's card.
        """
        asked = self._reset_asked
        if asked is None or pci not in ("", asked.pci):
            return KernelEvent(kind="reset-required", pci=pci, line=line)
        return replace(asked, line=line)

    def _probe(self, line: str) -> KernelEvent | None:
        """Collect the driver's three-line message about a card that it could not start.

        Return an event once the message says that the card has fallen off the bus. A card that it
        calls unsupported is added to `left_alone` instead.
        """
        if _PROBED.search(line):
            self._probe_message = line
        elif 0 < self._probe_message.count("NVRM:") < 3:
            self._probe_message += " " + line[line.index("NVRM:") :]
        message = self._probe_message
        match = _PROBED.search(message)
        if not match:
            return None
        is_gone = "fallen off the bus" in message
        if is_gone or _UNSUPPORTED.search(message):
            self._probe_message = ""
            self._explained.add(_address(match))
            if not is_gone:
                self.left_alone.add(_address(match))
        if is_gone:
            return KernelEvent(kind="fallen-off", pci=_address(match), line=message, at_probe=True)
        return None


def is_unexplained(line: str) -> bool:
    """Whether a line that gave no event is the driver's, and is not known to be harmless."""
    known = _SAYS_NOTHING_MORE.search(line) or _FALLEN_OFF.search(line)
    return ("NVRM:" in line and not known) or ("nvidia " in line and "inaccessible" in line)


def _address(match: re.Match[str]) -> str:
    return pci_address(match["pci"] or "") or ""
