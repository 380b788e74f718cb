"""What the kernel log says of a card. The weights follow NVIDIA's Xid catalogue."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Outcome, unmeasured, worst
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading

_FATAL = {
    48: "a double-bit memory error",
    54: "auxiliary power is not connected",
    64: "a memory row could not be remapped",
    74: "an NVLink error",
    79: "the card fell off the bus",
    95: "an uncontained memory error",
    119: "the card's firmware timed out",
    120: "the card's firmware failed",
    140: "an unrecovered memory error",
}
_FATAL_IF_IT_SAYS_SO = range(144, 151)  # NVLink 5
_FROM_AN_APPLICATION = (13, 31, 43, 69)
_FOLLOWS_ANOTHER = 45
_LOOSE_CABLE = 54
_LINES_KEPT = 8


class XidLog:
    """The weightiest event so far, with the first few lines of those that matter."""

    def __init__(self) -> None:
        self.check = unmeasured("kernel.xid", NOT_CAPTURED)
        self._was_read = False

    def add(self, events: Reading[Iterable[KernelEvent]], *, during_own_load: bool = False) -> None:
        if isinstance(events, Absent):
            if not self._was_read:
                self.check = unmeasured("kernel.xid", events)
            return
        if not self._was_read:
            self._was_read, self.check = True, Check(name="kernel.xid", outcome="pass")
        for event in events:
            found = _weigh(event, during_own_load)
            if found.is_finding:
                weightiest = worst(self.check, found)
                lines = [*weightiest.evidence, *self.check.evidence, event.line]
                self.check = replace(weightiest, evidence=tuple(dict.fromkeys(lines))[:_LINES_KEPT])


def is_about(event: KernelEvent, pci: Reading[str]) -> bool:
    """An Xid line leaves out the address's function."""
    return not isinstance(pci, Absent) and event.pci.partition(".")[0] == pci.partition(".")[0]


def _weigh(event: KernelEvent, during_own_load: bool) -> Check:
    outcome, seen = _meaning(event, during_own_load)
    if outcome == "fail" and event.before_driver_load:
        outcome, seen = "warn", f"{seen}, before the driver was last loaded"
    check = Check(
        name="kernel.xid", outcome=outcome, value=event.code, seen=seen, evidence=(event.line,)
    )
    if event.kind == "aer":
        return replace(check, cause="cabling", advice="Reseat the card or replace its riser.")
    if event.kind == "xid" and event.code == _LOOSE_CABLE:
        return replace(check, cause="cabling", advice="Reseat the card's power cables.")
    return check


def _meaning(event: KernelEvent, during_own_load: bool) -> tuple[Outcome, str]:
    code = event.code
    if event.kind == "fallen-off":
        return "fail", "The kernel logged that the card fell off the bus"
    if event.kind == "init-failed":  # it can pass; a card that stays away fails gpu.count
        return "warn", "The driver failed to start the card (RmInitAdapter)"
    if event.kind == "aer":
        return "warn", "The kernel logged PCIe bus errors (AER)"
    if event.kind == "sxid":
        return (
            "fail" if event.says_fatal else "warn",
            f"The NVSwitch at {event.pci} logged SXid {code}",
        )
    if code is not None and code in _FATAL:
        return "fail", f"Xid {code}: {_FATAL[code]}"
    if code in _FATAL_IF_IT_SAYS_SO and event.says_fatal:
        return "fail", f"Xid {code}: a fatal NVLink error"
    if code in _FROM_AN_APPLICATION and during_own_load:
        return "fail", f"Xid {code} under this suite's own load"
    if code in _FROM_AN_APPLICATION or code == _FOLLOWS_ANOTHER:
        return "pass", ""
    return "warn", f"Xid {code}, which does not by itself condemn a card"
