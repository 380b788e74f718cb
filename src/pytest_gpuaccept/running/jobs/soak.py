"""Runs the soak: the loads take turns on the cards in cycles, and every result is checked."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import TypeVar

from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.protocols import CardSoaker, DutView, RunView
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.check import Check, Subject
from pytest_gpuaccept.rules.series import Mean
from pytest_gpuaccept.running.machine.dut import index_of, indexes
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

from .host_jobs import beside
from .soak_plan import Slot, plan_soak

T = TypeVar("T")

_RATE_EVERY_S = 5.0


class SoakRun:
    """One soak in progress. `run` carries it out; the loads call the other public methods."""

    _slot: Slot

    def __init__(
        self,
        runner: RunView,
        loads: list[Load],
        rig: Rig,
        recorder: Recorder,
        workers: Workers,
        stop_at_failure: bool,
    ) -> None:
        self._runner, self._rig, self._recorder, self._workers = runner, rig, recorder, workers
        self._stop_at_failure = stop_at_failure
        self._taking_part = loads
        self._loads = {load.soak_phase: load for load in self._taking_part if load.soak_phase}
        self._fillers = sorted((x for x in self._loads if x.fills_time), key=lambda x: x.order)
        self._began = self._least_s = self.duration_s = 0.0
        self._first_result_at: dict[DutView | None, float] = {}
        self._unusable: set[tuple[str, DutView]] = set()
        self._rates: dict[tuple[str, Subject], tuple[float, Mean]] = {}
        self.held_back: dict[tuple[str, DutView | None], Check] = {}
        self.loaded: list[DutView] = []

    def run(self, seconds: float) -> None:
        rig, recorder = self._rig, self._recorder
        duts = self._runner.ready
        if not duts:
            return
        alone = rig.has_whole_machine
        if not alone:
            recorder.not_tested(
                "Power steps (sudden swings of load) and long loads on the host: other cards of "
                "this machine are busy or not selected, and tripping the power supply would stop "
                "their work too."
            )
        phases = (phase for phase in self._loads if alone or not phase.swings_power)
        slots, self.loaded = plan_soak(seconds, len(duts), phases), duts
        self._began, rig.watching = time.monotonic(), True
        began_s = recorder.elapsed_s - recorder.gaps.total_s
        try:
            for place, slot in enumerate(slots):
                if self._runner.ready and not self.must_stop:
                    upcoming = (x.phase for x in slots[place + 1 :] if x.phase.share)
                    self._run_slot(slot, next(upcoming, None))
        finally:
            rig.watching = False
            self.duration_s = recorder.elapsed_s - recorder.gaps.total_s - began_s
        for load in self._taking_part:
            load.conclude(self)
        recorder.step("Closing checks")
        self._workers.release(rig.duts)

    @property
    def must_stop(self) -> bool:
        failed = self._stop_at_failure and self._recorder.any_failure
        return failed or self._rig.closing.is_set()

    @property
    def left_s(self) -> float:
        """The seconds until the planned end of the soak's current phase."""
        return max(0.0, self._began + self._slot.ends_s - time.monotonic())

    def is_over(self, dut: DutView | None = None) -> bool:
        """Say whether the soak's current phase should end now, on `dut` or (None) as a whole.

        It should when its time is up, the soak must stop, the card may no longer be loaded, or the
        phase swings the power and the machine is no longer ours alone.
        """
        if self.must_stop or (dut and not dut.is_loadable) or self._is_unsafe():
            return True
        ends_at = self._began + self._slot.ends_s
        if self._least_s:
            ends_at = max(ends_at, self._first_result_at.get(dut, math.inf) + self._least_s)
        return time.monotonic() >= ends_at

    def announce(self) -> None:
        phase, gpus = self._slot.phase, indexes(self._runner.ready)
        self._recorder.step(phase.name, gpus, planned_pause=phase.swings_power)

    def each_card(self, load: CardSoaker) -> None:
        """Call the load's `soak_card` for all cards in parallel.

        A card that ends early runs a filler load for the rest of the phase.
        """
        duts, gap_s = self._runner.ready, self._slot.join_gap_s

        def work(dut: DutView) -> None:
            if gap_s:
                self._join(duts.index(dut), duts, gap_s)
            load.soak_card(self, dut)
            self.keep_hot(dut)

        if not gap_s:
            self.announce()
        in_parallel(work, duts)

    def keep_hot(self, dut: DutView) -> None:
        """Run a filler load, such as the burn, on the card for the rest of the phase."""
        for phase in self._fillers:
            self._loads[phase].soak_card(self, dut)

    def stream(
        self,
        dut: DutView,
        job: Job[T],
        args: tuple[object, ...],
        rule: Callable[[T], Check | None],
        is_enough: Callable[[T], bool] = lambda _: False,
    ) -> bool:
        """Run a job on the card and judge each result by `rule`, until the phase is over.

        It also stops at a result that `is_enough`. Return False if it did not run, or ended badly.
        """
        if self.is_over(dut) or (job.checks[0], dut) in self._unusable:
            return False

        def take(result: T) -> bool:
            self._first_result_at.setdefault(dut, time.monotonic())
            check = rule(result)
            if check is not None:
                self.keep(check, dut)
            return self.is_over(dut) or is_enough(result)

        trouble = self._runner.run([dut], job, args, take)
        if trouble:
            self._unusable.add((job.checks[0], dut))
        return not trouble

    def beside(
        self,
        job: Job[T],
        args: tuple[object, ...],
        on_result: Callable[[T], object],
        copies: int = 1,
    ) -> AbstractContextManager[list[str]]:
        """Run a job on the host until the block ends. Yield a list of its failures' reasons."""
        return beside(self._rig, self._recorder, self._workers, job, args, on_result, copies)

    def keep(self, check: Check, dut: DutView | None) -> Check:
        """Record a check that did not pass, or save one that did for recording after the soak.

        A not-available check is saved too. If the same outcome or a failure is already on record
        for this check and card, nothing is recorded and that earlier check is returned.
        """
        earlier = self._recorder.worst(check.name, index_of(dut))
        if check.outcome in ("pass", "not-available"):
            return self.hold_back(check, dut)
        if earlier and earlier.outcome in ("fail", check.outcome):
            return earlier
        return self._runner.record(check, dut)

    def hold_back(self, check: Check, dut: DutView | None) -> Check:
        """Save a check, unrecorded, for the test that asks for it after the soak.

        It replaces any saved check of the same name and card.
        """
        self.held_back[check.name, dut] = check
        return check

    def rate(self, name: str, value: float, subject: Subject) -> None:
        """Add a speed to its plot over time, as a mean over every few seconds."""
        now = time.monotonic()
        since, mean = self._rates.setdefault((name, subject), (-math.inf, Mean()))
        mean.add(value)
        if now - since >= _RATE_EVERY_S:
            self._rates[name, subject] = (now, Mean())
            self._recorder.rate(name, float(f"{mean.total / mean.count:.5g}"), subject)

    def _run_slot(self, slot: Slot, upcoming: SoakPhase | None) -> None:
        self._slot, self._least_s, self._first_result_at = slot, slot.phase.least_s, {}
        if self._is_unsafe():
            self._recorder.not_tested(
                "The remaining power steps (sudden swings of load), since another process "
                "began to use a card."
            )
            return
        if upcoming and slot.phase.share:
            self._loads[upcoming].prepare()
        if not self._loads[slot.phase].can_soak():
            self._slot = slot = replace(slot, phase=self._fillers[0])
        with_host = slot.phase.with_host_load and self._rig.has_whole_machine
        with ExitStack() as on_host:
            if with_host and not self.is_over():
                for load in self._taking_part:
                    on_host.enter_context(load.beside(self))
            self._loads[slot.phase].soak(self)

    def _is_unsafe(self) -> bool:
        return self._slot.phase.swings_power and not self._rig.has_whole_machine

    def _join(self, place: int, duts: list[DutView], gap_s: float) -> None:
        """Wait for this card's turn to start its load, and record the step.

        Cards start one at a time, so that if the power supply trips, the journal shows how many
        watts it was delivering.
        """
        self._rig.closing.wait(place * gap_s)
        joined = duts[: place + 1]
        if len(joined) == len(duts):
            self.announce()
        else:
            self._recorder.step("Cards join one at a time", indexes(joined), planned_pause=True)
