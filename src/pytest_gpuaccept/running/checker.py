"""Carries out a built-in check, given its name: runs its load, or judges the cards' readings."""

from collections.abc import Callable, Sequence
from functools import cached_property

from pytest_gpuaccept.installing.packages import installed_cuda_major
from pytest_gpuaccept.loads.base import Load
from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.probes.container_toolkit import read_toolkit
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.containers import Toolkit
from pytest_gpuaccept.record.entries import Entry, Judged
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading
from pytest_gpuaccept.rules import (
    driver,
    ecc,
    nvlink,
    pcie,
    peers,
    power,
    thermal,
    throttling,
    watch,
)
from pytest_gpuaccept.rules.identity import judge_identity
from pytest_gpuaccept.rules.order import judge_order, unseen_from_container
from pytest_gpuaccept.running.machine.dut import index_of

from .jobs.runner import Runner
from .jobs.soak import SoakRun
from .machine import port_watch
from .machine.card_count import judge_count
from .machine.dut import Dut
from .machine.log_watch import LogWatch
from .machine.rig import Rig
from .machine.sampler import Sampler
from .processes.deadlines import Deadlines
from .recorder import Recorder


class Checker:
    """Makes any built-in check by its name, running a load first if the check needs one."""

    def __init__(
        self,
        rig: Rig,
        runner: Runner,
        recorder: Recorder,
        deadlines: Deadlines,
        sampler: Sampler,
        kernel_log: LogWatch,
        packing_list: PackingList | None,
        capture: Capture | None,
    ) -> None:
        self._rig, self._runner = rig, runner
        self._recorder, self._deadlines = recorder, deadlines
        self._sampler, self._kernel_log = sampler, kernel_log
        self._packing_list = packing_list
        self._read_after: dict[Dut, object] = {}
        self._measured_again: dict[Load, list[Check]] = {}
        self._soak: SoakRun | None = None
        self._ports = port_watch.PortWatch(rig, recorder, deadlines)
        self._ports.start()
        self._captured = None
        if capture:
            from .captured import CapturedChecks  # a live run needs none of its readers

            self._captured = CapturedChecks(rig, recorder, capture)

    def make(self, name: str, dut: Dut | None, *, required: bool = False) -> list[Check]:
        """Carry out the named check on a card (None: the machine); record and return its results.

        `required` says that a user's test asked for the check. The card and the kernel log are then
        read again first, since the test may have loaded the card. A required check that cannot be
        carried out is recorded as not-run, where any other is left out.
        """
        tier, gpu = self._recorder.tier, index_of(dut)
        loads = self.loads_of(name)
        if loads:
            if required:  # under xdist, the cards are given back after each test
                self._rig.claim_all()
            self._runner.measure(*loads)
            found: Sequence[Check | None] = []
        elif self._soak and (name, dut) in self._soak.held_back:
            found = [self._soak.held_back.pop((name, dut))]
        else:
            if required and not self._rig.is_capture:
                self._kernel_log.read()
                if dut:
                    self._rig.refresh(dut, max_age_s=0)
            found = self._of_card(name, dut) if dut else self._of_machine(name)
            if self._captured:
                found = self._captured.beside(name, gpu, found)
        made = [self._rig.record(check, dut) for check in found if check]
        made = made or list(filter(None, [self._recorder.worst(name, gpu, tier)]))
        if required and not made:
            subject = "a card" if dut else "the machine"
            why = Absent("not-run", f"This check could not be run for {subject} in the {tier} tier")
            return [self._rig.record(unmeasured(name, why), dut)]
        return made

    def follow(self, soak: SoakRun) -> None:
        """Remember the run's latest soak, for the checks that are asked for after it.

        They use the passes that it saved. Checks that need a long load apply only to the cards that
        it loaded.
        """
        self._soak = soak

    def loads_of(self, name: str) -> list[Load]:
        """Return the loads that produce this check, among those of the tier that is now running."""
        return [x for x in self._runner.loads if name in x.checks and x.tier == self._recorder.tier]

    def measure_again(self, name: str) -> list[Check]:
        """Repeat the loads that produce this check, at most once, and return their new checks."""
        loads = self.loads_of(name)
        for load in loads:
            if load not in self._measured_again:
                self._measured_again[load] = self._checks_from(load.fresh_copy())
        return [x for load in loads for x in self._measured_again[load] if x.name == name]

    def _checks_from(self, load: Load) -> list[Check]:
        entries: list[Entry] = []
        self._recorder.listeners.append(entries.append)
        try:
            load.measure()
        finally:
            with self._recorder.lock:
                self._recorder.listeners.remove(entries.append)
        return [entry.check for entry in entries if isinstance(entry, Judged)]

    def _of_machine(self, name: str) -> Sequence[Check | None]:
        rig, order, log = self._rig, self._recorder.spec.order, self._kernel_log
        is_gate = self._recorder.tier == "gate"
        if name == "driver.loaded":
            if is_gate or rig.is_capture:
                return [rig.driver_check]
            return [rig.ask_driver()]
        if name == "driver.version":  # the CUDA libraries of a captured machine are unknown
            serves = driver.serves_libraries(rig.driver, installed_cuda_major())
            order = order.on(rig.host.architecture)
            ordered = driver.as_ordered(rig.driver, order.driver, order.cuda)
            if rig.is_capture:
                return [ordered]
            return [ordered, serves]
        if name in port_watch.CHECKS:
            return [*self._ports.checks(name), *log.findings(name)]
        if name == "gpu.count":
            return [self._count]
        if name in ("kernel.xid", "host.errors"):
            if not is_gate:
                log.read()
            other = "host.errors" if name == "kernel.xid" else "kernel.xid"
            return [check for check in log.machine_checks if check.name != other]
        return [check for check in self._order if (check.name, check.gpu) == (name, None)]

    def _of_card(self, name: str, dut: Dut) -> Sequence[Check | None]:
        rig, history, card = self._rig, dut.history, dut.card
        if name == "gpu.idle":
            rig.claim_all()
            return [rig.claim(dut)]
        order = self._recorder.spec.order
        answers = Check(name=name, outcome="pass")
        rules: dict[str, Callable[[], Check | None]] = {
            "gpu.reachable": lambda: answers,
            "gpu.responsive": lambda: answers,
            "gpu.identity": lambda: judge_identity(card),
            "gpu.firmware": lambda: peers.firmware(card, [x.card for x in rig.histories]),
            "nvlink.active": lambda: nvlink.active(history, rig.histories),
            "throttle.thermal": lambda: throttling.slowdown(history, rig.histories),
            "thermal.peers": lambda: peers.temperature(history, rig.histories),
            "ecc.enabled": lambda: ecc.enabled(card, history.state, order.ecc),
        }
        if name not in (*rules, *watch.HEALTH, *watch.HEAT, *watch.WEAR):
            return [check for check in self._order if (check.name, check.gpu) == (name, card.index)]
        if not self._read(dut):
            return []
        needs_soak = name in watch.WEAR or name == "thermal.peers"
        if needs_soak and not (self._soak and dut in self._soak.loaded):
            return self._captured_wear(name, dut)
        if name in rules:
            return [rules[name]()]
        telemetry = watch.HEALTH | watch.HEAT | watch.WEAR
        return [telemetry[name](history)]

    def _read(self, dut: Dut) -> bool:
        """Bring the card's readings up to date. Return False if it no longer answers.

        Past the gate tier, the full state is read once after each job, and any PCIe, ECC or NVLink
        fault that it shows is recorded.
        """
        sampler, moment = self._sampler, (self._recorder.tier, self._runner.jobs_begun)
        if self._read_after.get(dut) != moment:
            self._read_after[dut] = moment
            if moment[0] != "gate" and sampler.read_full_state(dut):
                generation = pcie.sustained_generation(dut.history)
                if generation:
                    self._rig.record(generation, dut)
                # Only a soak earns these a pass, but any load can show the fault.
                for rule in (ecc.corrected, nvlink.errors):
                    self._recorder.record_if_new(rule(dut.history), dut.index)
        sampler.settle(dut)
        return dut.unreachable is None

    def _captured_wear(self, name: str, dut: Dut) -> list[Check]:
        """Return the clock or fan check `name` of a card in saved files, if it warns or fails.

        Saved nvidia-smi output shows only one moment, and these checks need a soak to pass, so a
        pass is left out. In a live run the list is empty.
        """
        history = dut.history
        found = (power.captured_clocks(history), thermal.fans(history))
        is_capture = self._rig.is_capture
        return [x for x in found if is_capture and x and x.name == name and x.is_finding]

    @cached_property
    def _count(self) -> Check:
        order = self._recorder.spec.order
        return judge_count(self._rig.discovery, order.count)

    @cached_property
    def _order(self) -> list[Check]:
        rig = self._rig
        everyone, limit = rig.histories, self._count.limit
        cards, states = [x.card for x in everyone], [x.state for x in everyone]
        spec, expected = self._recorder.spec, 0
        if limit and limit.at_least:
            expected = int(limit.at_least)
        toolkit: Reading[Toolkit] = NOT_CAPTURED
        if rig.host.container:
            for text in unseen_from_container(spec):
                self._recorder.not_tested(text)
        elif spec.order.containers and not rig.is_capture:
            toolkit = read_toolkit(self._deadlines.reading_s)
        return judge_order(spec, self._packing_list, rig.host, cards, states, expected, toolkit)
