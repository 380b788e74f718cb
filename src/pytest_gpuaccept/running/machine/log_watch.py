"""Reads the kernel log, live or captured, and assigns each event to a card or to the machine."""

from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from pytest_gpuaccept.probes import fabric_manager
from pytest_gpuaccept.probes.edac import read_memory_errors
from pytest_gpuaccept.probes.kernel_log import KernelLog
from pytest_gpuaccept.record.check import Check, Subject, worst
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, known_or
from pytest_gpuaccept.rules import device_log, machine_log
from pytest_gpuaccept.rules.series import CounterRise
from pytest_gpuaccept.rules.xids import XidLog, is_about
from pytest_gpuaccept.running.recorder import Recorder

from .card_count import is_part_of_a_host
from .discovery import Discovery
from .dut import Dut

_ASK_SYSTEMD_EVERY_S = 30.0


class LogWatch:
    """Follows the kernel log, and judges its Xid errors and the host's errors."""

    def __init__(self, discovery: Discovery, recorder: Recorder) -> None:
        self._discovery, self._recorder = discovery, recorder
        self._log: KernelLog | None = None
        self._first_counts = None
        if not discovery.is_capture:
            self._log, self._first_counts = KernelLog(), read_memory_errors()
        self._counts = self._first_counts
        self.is_readable = False
        self._xids = XidLog()  # NVSwitches, and cards that the driver no longer lists
        self._host_errors = machine_log.HostErrors()
        self._corrected = CounterRise()
        self._findings: dict[tuple[str, Subject], Check] = {}
        self._unread_is_noted = False
        self._service_is_due_s = 0.0

    @property
    def machine_checks(self) -> list[Check]:
        host = machine_log.with_counters(self._host_errors.check, self._first_counts, self._counts)
        host = worst(host, machine_log.memory_storm(self._corrected) or host)
        return [self._xids.check, host, *self._findings.values()]

    def findings(self, name: str) -> list[Check]:
        """Return the failures and warnings of the check `name` that the log gives for the machine.

        These are about such things as network adapters. Xid errors are not among them.
        """
        return [check for check in self._findings.values() if check.name == name]

    def read(self) -> None:
        service_events = self._fabric_manager_events()
        if self._log:
            self._counts = read_memory_errors()
        with self._recorder.lock:
            if self._counts:
                self._corrected.add(self._recorder.elapsed_s, self._counts.corrected)
            events = self._log.read_new() if self._log else self._discovery.logged
            if isinstance(events, Absent):
                self._cannot_read(events)
            elif events is not None:
                self.is_readable = True
                self._share_out(events)
                service_events = (*events, *service_events)
            switched = self._discovery.has_nvswitch or self._has_live_nvswitch
            histories = [dut.history for dut in self._discovery.present]
            self._keep(device_log.fabric_manager(service_events, histories, saw_nvswitch=switched))
            if self._log and self._log.unread.count and not self._unread_is_noted:
                self._unread_is_noted = True
                self._recorder.note(f"The kernel log. {self._log.unread}")

    def record_findings(self, duts: Iterable[Dut] = ()) -> None:
        """Record the log's new findings about the machine, and these cards' Xid errors."""
        for check in self.machine_checks:
            self._recorder.record_if_new(check, None)
        for dut in duts:
            self._recorder.record_if_new(dut.history.xids.check, dut.index)

    def _fabric_manager_events(self) -> tuple[KernelEvent, ...]:
        """Return Fabric Manager's failures, from the saved files or else from systemd.

        systemd is asked at most every 30 s, and only on a machine with NVSwitches. Calls in between
        return nothing.
        """
        if self._recorder.elapsed_s < self._service_is_due_s or not self._has_live_nvswitch:
            return self._discovery.fabric_events
        self._service_is_due_s = self._recorder.elapsed_s + _ASK_SYSTEMD_EVERY_S
        failure = fabric_manager.read_failure()
        if failure is None:
            return ()
        return (failure,)

    @cached_property
    def _has_live_nvswitch(self) -> bool:
        discovery = self._discovery
        if discovery.is_capture:
            return False
        adapters = known_or(discovery.host.adapters, ())
        return fabric_manager.has_nvswitch_devices() or any(x.manages_nvswitch for x in adapters)

    def _keep(self, *checks: Check | None) -> None:
        for check in filter(None, checks):
            key = (check.name, check.subject)
            self._findings[key] = worst(self._findings.get(key, check), check)

    def _cannot_read(self, why: Absent) -> None:
        if self.is_readable:
            self._recorder.not_tested(f"The kernel log, for part of the run: {why}")
        for log in (self._xids, *(dut.history.xids for dut in self._discovery.selected)):
            log.add(why)
        self._host_errors.add(why)

    def _share_out(self, events: tuple[KernelEvent, ...]) -> None:
        discovery = self._discovery
        if len(discovery.present) == 1 and self._sees_every_card:  # no other can need the reset
            events = tuple(_placed_at(event, discovery.present[0]) for event in events)
        for dut in self._discovery.selected:
            add_events(dut, [x for x in events if is_about(x, dut.card.pci)])
        self._host_errors.add(events, is_whole_log=not discovery.log_is_filtered)
        # A container shares the host's log, with the cards of other tenants.
        all_ours = not is_part_of_a_host(discovery) and len(discovery.selected) == len(
            discovery.present
        )
        others = [e for e in events if not any(is_about(e, x.card.pci) for x in discovery.present)]
        # A live machine's bus shows which ports lead to cards. In a capture, any may.
        self._xids.add(
            event
            for event in others
            if event.kind == "sxid"
            or (_names_no_card(event) and self._sees_every_card)
            or (all_ours and (event.kind != "aer" or event.of_a_card or discovery.is_capture))
        )
        found: list[Check | None] = []
        if discovery.driver.problem is None:
            found.append(machine_log.mismatch(events))
        if all_ours and not discovery.is_capture and not discovery.was_narrowed:
            guests = [x.pci for x in known_or(discovery.host.pci_gpus, ()) if "vfio" in x.driver]
            found.append(machine_log.cards_not_started(others, len(discovery.present), guests))
        self._keep(*found, *device_log.adapters(events))

    @cached_property
    def _sees_every_card(self) -> bool:
        """Whether all of the host's cards are selected, so that any card's error is one of ours."""
        discovery = self._discovery
        on_bus = [x for x in known_or(discovery.host.pci_gpus, ()) if x.driver == "nvidia"]
        return len(discovery.selected) >= max(len(discovery.present), len(on_bus))


def _names_no_card(event: KernelEvent) -> bool:
    """Return whether the event is a card's fault, in a line that does not say which card's."""
    return event.kind in ("reset-required", "fallen-off") and not event.pci


def _placed_at(event: KernelEvent, dut: Dut) -> KernelEvent:
    if _names_no_card(event) and dut.card.name != NOT_CAPTURED:
        return replace(event, pci=known_or(dut.card.pci, ""))
    return event


def add_events(dut: Dut, events: Iterable[KernelEvent]) -> None:
    shared = known_or(dut.card.mig_enabled, False)  # its Xids may be a neighbour's
    own_load = dut.was_loaded and not dut.runs_foreign_code and not shared
    its_own = (replace(event, of_a_card=True) for event in events)
    dut.history.xids.add(its_own, during_own_load=own_load)
