"""Judges the kernel log's events about a card. Severities follow NVIDIA's Xid catalogue."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Outcome, unmeasured, worst
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading, known_or

# The catalogue orders a reset, a reboot or a repair for each of these.
_FATAL = {
    46: "the card stopped processing",
    48: "a double-bit memory error",
    54: "auxiliary power is not connected",
    62: "the card's micro-controller halted",
    64: "a memory row could not be remapped",
    74: "an NVLink error",
    79: "the card fell off the bus",
    95: "an uncontained memory error",
    110: "a security fault",
    119: "the card's firmware timed out",
    120: "the card's firmware failed",
    136: "link training failed",
    140: "an unrecovered memory error",
    143: "the card failed to initialise",
    155: "an NVLink error that needs a reset",
    156: "the driver disabled a faulty part of the GPU, and the card needs a reset",
    158: "a fatal timeout",
}
_FATAL_IF_IT_SAYS_SO = range(144, 151)  # NVLink 5
_FROM_AN_APPLICATION = (13, 31, 43, 69)
_CONTEXT_SWITCH_TIMEOUT = 109  # an application can cause it, but ours never should
_FOLLOWS_ANOTHER = 45
_LOOSE_CABLE = 54
_LINES_KEPT = 8
_ABOUT_CARDS = ("xid", "sxid", "fallen-off", "init-failed", "aer", "reset-required")


class XidLog:
    """Keeps a card's `kernel.xid` check: its worst event so far, with a few lines of the log."""

    def __init__(self) -> None:
        self.check = unmeasured("kernel.xid", NOT_CAPTURED)

    def add(self, events: Reading[Iterable[KernelEvent]], *, during_own_load: bool = False) -> None:
        if self.check.outcome in ("not-run", "not-available"):  # the log has not been read yet
            if isinstance(events, Absent):
                self.check = unmeasured("kernel.xid", events)
            else:
                self.check = Check(name="kernel.xid", outcome="pass")
        for event in known_or(events, ()):
            found = _judge_event(event, during_own_load)
            if found.is_finding:
                worse = worst(self.check, found)
                lines = [*worse.evidence, *self.check.evidence, event.line]
                self.check = replace(worse, evidence=tuple(dict.fromkeys(lines))[:_LINES_KEPT])


def is_about(event: KernelEvent, pci: Reading[str]) -> bool:
    """Say whether the event is about the card at this PCI address, or about its upstream port.

    The PCI function is ignored, since an Xid line leaves it out.
    """
    places = (event.pci.partition(".")[0], event.link_to.partition(".")[0])
    return not isinstance(pci, Absent) and pci.partition(".")[0] in places


def _judge_event(event: KernelEvent, during_own_load: bool) -> Check:
    outcome, seen = _meaning(event, during_own_load)
    if outcome != "pass" and not event.is_current:
        outcome, seen = "warn", f"{seen}, {_when(event)}"
    check = Check(name="kernel.xid", outcome=outcome, value=event.code, seen=seen)
    check = replace(check, evidence=(event.line,))
    if event.kind == "aer":
        return replace(check, cause="cabling", advice="Reseat the card or replace its riser.")
    if (event.kind, event.code) == ("xid", _LOOSE_CABLE) or "power cables" in event.line:
        return replace(check, cause="cabling", advice="Reseat the card's power cables.")
    return check


def _when(event: KernelEvent) -> str:
    if event.earlier_boot:
        return "in an earlier boot"
    if event.before_driver_load:
        return "before the driver was last loaded"
    return "but no longer"


def _meaning(event: KernelEvent, during_own_load: bool) -> tuple[Outcome, str]:
    if event.kind not in _ABOUT_CARDS:
        return "pass", ""
    if event.kind == "reset-required":
        return "fail", "The driver logged that a card refuses work until it is reset"
    if event.kind == "fallen-off" and not event.pci:
        return "fail", "The driver logged that a card is lost from the bus"
    if event.kind == "fallen-off":
        return "fail", "The kernel logged that the card fell off the bus"
    if event.kind == "init-failed":  # a retry may work; if not, gpu.count fails
        return "warn", f"The driver failed to start the card at {event.pci or 'some address'}"
    if event.kind == "aer":
        return _bus_error(event, during_own_load)
    if event.kind == "sxid":
        seen = f"The NVSwitch at {event.pci} logged SXid {event.code}"
        if event.says_fatal:
            return "fail", seen
        return "warn", seen
    return _xid(event, during_own_load)


def _bus_error(event: KernelEvent, during_own_load: bool) -> tuple[Outcome, str]:
    if event.says_fatal:
        kind = "fatal"
    elif event.uncorrected:
        kind = "uncorrected"
    else:
        kind = "corrected"
    seen = f"The kernel logged {kind} PCIe bus errors (AER)"
    if not event.of_a_card:
        return "warn", f"{seen} at {event.pci}, but it is not known if a GPU uses that link"
    if event.says_fatal or (event.uncorrected and during_own_load):
        return "fail", seen
    return "warn", seen


def _xid(event: KernelEvent, during_own_load: bool) -> tuple[Outcome, str]:
    code, action = event.code, event.recovery_action
    if action == "None":
        return "pass", ""
    if action:
        seen = f'Xid {code}: the driver said "{action}"'
        if "reset" in action.lower() or "reboot" in action.lower():
            return "fail", seen
        return "warn", seen
    if code is not None and code in _FATAL:
        return "fail", f"Xid {code}: {_FATAL[code]}"
    if code in _FATAL_IF_IT_SAYS_SO and event.says_fatal:
        return "fail", f"Xid {code}: a fatal NVLink error"
    if code in (*_FROM_AN_APPLICATION, _CONTEXT_SWITCH_TIMEOUT) and during_own_load:
        return "fail", f"Xid {code} under this suite's own load"
    if code in _FROM_AN_APPLICATION or code == _FOLLOWS_ANOTHER:
        return "pass", ""
    return "warn", f"Xid {code}, which alone does not prove that the card is faulty"
