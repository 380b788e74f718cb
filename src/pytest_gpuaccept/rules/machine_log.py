"""Judges the kernel log's events about the host: its memory, processors, drives and driver."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from pytest_gpuaccept.probes.edac import MemoryErrors
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured, worst
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading

from .ecc import describe_storm
from .series import CounterRise

# This suite's own figure. mcelog's 10 is for one page in one day; this counts the whole host.
_STORM_ERRORS = 10
_MISMATCH_ADVICE = (
    "Reboot to finish the driver's upgrade, or remove the driver's libraries from the container "
    "or program that brings its own."
)
# Many healthy boards log a machine check from their firmware at every boot.
_WATCH_ADVICE = (
    "Replace nothing yet. Turn off any memory overclock and run again. "
    "If these errors grow or the machine crashes, have its memory and processors checked."
)
_DRIVE_ADVICE = (
    "Copy off what can still be read. Power the machine off and on, read the drive's SMART log, "
    "and reseat or replace it."
)


class HostErrors:
    """Keeps the `host.errors` check: the worst machine check, memory error or lost drive so far."""

    def __init__(self) -> None:
        self.check = unmeasured("host.errors", NOT_CAPTURED)
        self._was_read = False

    def add(self, events: Reading[Iterable[KernelEvent]], *, is_whole_log: bool = True) -> None:
        """Update the `host.errors` check with new kernel events.

        Pass `is_whole_log=False` for a log that was filtered to NVIDIA's lines. Finding no error in
        such a log does not make the check pass.
        """
        if isinstance(events, Absent):
            if not self._was_read:
                self.check = unmeasured("host.errors", events)
            return
        for event in events:
            if event.kind in ("host-error", "host-storm"):
                check = replace(_judge_host_error(event), evidence=(event.line,))
                if check.outcome == "warn":
                    check = replace(check, advice=_WATCH_ADVICE)
                self._add(check)
            elif event.kind == "drive-disabled":
                self._add(_lost_drive(event))
        if is_whole_log:
            self._add(Check(name="host.errors", outcome="pass"))

    def _add(self, found: Check) -> None:
        earlier = self.check if self._was_read else found
        self._was_read = True
        order = ("pass", "warn", "fail")
        worse = max(earlier, found, key=lambda x: (order.index(x.outcome), x.value or 0))
        evidence: tuple[str, ...] = ()
        if worse.is_finding:
            lines = dict.fromkeys((*worse.evidence[:1], *earlier.evidence, *found.evidence))
            evidence = tuple(lines)[:8]
        self.check = replace(worse, evidence=evidence)


def with_counters(logged: Check, first: MemoryErrors | None, now: MemoryErrors | None) -> Check:
    """Return the worse of the kernel log's `host.errors` check and one from the EDAC counters.

    `first` and `now` are the host's counts of memory errors, at the run's start and at present.
    """
    if now is None:
        return logged
    corrected_before = first.corrected if first else 0
    rise = max(now.corrected - corrected_before, 0)
    counted = Check(name="host.errors", outcome="pass", value=rise, unit="errors")
    if now.uncorrected:
        seen = "EDAC has counted uncorrected errors of the host's memory in this boot"
        counted = replace(counted, outcome="fail", value=now.uncorrected, seen=seen)
    elif rise >= _STORM_ERRORS:
        seen = "EDAC counted corrected errors in the host's memory during this run"
        counted = replace(counted, outcome="warn", seen=seen, advice=_WATCH_ADVICE)
    elif logged.outcome == "not-available":
        seen = (
            "The kernel log could not be read for machine checks, "
            "so only EDAC's counts of the host's memory errors were judged"
        )
        return replace(counted, seen=seen)
    check = worst(logged, counted)
    if not check.is_finding:
        return check
    return replace(check, evidence=(*check.evidence, *now.modules[:8]))


def memory_storm(corrected: CounterRise) -> Check | None:
    """Return a failure if the host's corrected memory errors came in a long burst, else None."""
    seen = describe_storm(corrected)
    if not seen:
        return None
    seen += ", in the host's memory"
    return Check(name="host.errors", outcome="fail", value=corrected.rise, unit="errors", seen=seen)


def mismatch(events: Iterable[KernelEvent]) -> Check | None:
    """Return a warning if the kernel module has refused a driver library of another version."""
    for event in events:
        if event.kind == "mismatch" and event.is_current:
            seen = "The kernel module refused a program whose driver library is a different version"
            check = Check(name="driver.loaded", outcome="warn", seen=seen, advice=_MISMATCH_ADVICE)
            return replace(check, evidence=(event.line,))
    return None


def cards_not_started(
    events: Iterable[KernelEvent], listed: int, spared: Collection[str]
) -> Check | None:
    """Return a failed card count if the kernel log says that the driver could not start a card.

    `listed` is the number that the driver lists. Cards at the `spared` PCI addresses are ignored.
    """
    failed = {
        event.pci: event.line
        for event in events
        if event.kind == "init-failed" and event.is_current and event.pci not in ("", *spared)
    }
    if not failed:
        return None
    limit = Limit(at_least=listed + len(failed), origin="the kernel log")
    seen = f"The driver could not start the card at {', '.join(failed)}"
    check = judge("gpu.count", listed, limit, unit="cards", seen=seen)
    return replace(check, evidence=tuple(failed.values()))


def _lost_drive(event: KernelEvent) -> Check:
    seen = f"The kernel gave up on the drive {event.part}"
    if event.part.startswith("md"):
        seen = f"The kernel gave up on a drive of the array {event.part}"
    check = Check(
        name="host.errors", outcome="fail", seen=seen, advice=_DRIVE_ADVICE, evidence=(event.line,)
    )
    if event.earlier_boot:
        return replace(check, outcome="warn", seen=f"{seen}, in an earlier boot")
    if event.withdrawn:
        return replace(check, outcome="warn", seen=f"{seen}. It, or a new one, has started since")
    return check


def _judge_host_error(event: KernelEvent) -> Check:
    when = " in an earlier boot" if event.earlier_boot else ""
    if event.uncorrected:
        seen = f"The host had an uncorrected memory error or machine check{when}"
        if event.earlier_boot:
            return Check(name="host.errors", outcome="warn", seen=seen)
        return Check(name="host.errors", outcome="fail", seen=seen)
    if event.kind == "host-storm":
        seen = f"The kernel reported a storm of corrected memory or processor errors{when}"
        return Check(name="host.errors", outcome="warn", seen=seen)
    seen = f"Corrected errors of the host's memory or processors{when}"
    check = Check(name="host.errors", outcome="pass", value=event.total, unit="errors", seen=seen)
    if event.total >= _STORM_ERRORS:
        return replace(check, outcome="warn")
    return check
