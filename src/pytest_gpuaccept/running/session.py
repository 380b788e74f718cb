"""The state that one pytest session's GPU tests share. By itself it writes no files."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from pytest_gpuaccept.limits.spec import Spec, load_spec
from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.check import Check, Tier
from pytest_gpuaccept.record.entries import Judged
from pytest_gpuaccept.rules import watch
from pytest_gpuaccept.rules.required import lost_to_gaps

from .checker import Checker
from .failures import PendingFailures
from .handles import Gpu, Machine, OwnSoak, Soak
from .jobs.budget import Budget
from .jobs.runner import Runner
from .jobs.soak_series import SoakSamples
from .machine.dut import Dut
from .machine.rig import Rig
from .machine.sampler import Sampler
from .own_code.figures import Figures
from .parts import Parts, start_parts
from .processes.deadlines import Deadlines
from .processes.workers import Workers
from .recorder import Recorder
from .settings import Settings

_MINIMUM_MARGIN_S = 2.0


def read_spec(asked: Settings, *, own_tests: bool = False) -> Spec:
    return load_spec(
        asked.spec or (),
        count=asked.count,
        min_images_per_sec=asked.min_images_per_sec,
        max_temp_c=asked.max_temp,
        own_tests=own_tests,
    )


def _raise(how: str, message: str) -> None:
    raise RuntimeError(f"{how}: {message}")


class Session:
    """Owns the rig, sampler, runner and checker, and keeps the checks of the running test.

    The first use of any of the four finds the cards.
    """

    capture: Capture | None = None
    packing_list: PackingList | None = None
    folder = Path()

    def __init__(self, settings: Settings, recorder: Recorder, logs: Path | None = None) -> None:
        self.settings, self.recorder, self.workers = settings, recorder, Workers(logs)
        self.last_tier: Tier = settings.last_tier
        self.wait_s = settings.wait or 0.0
        self.deadlines = Deadlines(gate_only=settings.tier == "gate", wait_s=self.wait_s)
        self.budget = Budget(settings.budget_s or 0.0)
        self._judged_gaps_s = 0.0
        self._rig: Rig | None = None
        self.failures = PendingFailures()
        self.figures = Figures(recorder)
        recorder.listeners.append(self.failures.listen)
        self.test_checks: list[Check] = []
        self.heated: set[int] = set()  # the cards that have had a burn or a soak
        self.in_shipped_test = False
        self.stops_at_failure = False
        # Raises what ends the running test: "skip", "xfail", "fail", "failed-checks" for failures
        # that are on record, or "unavailable" for no card.
        self.end_test: Callable[[str, str], None] = _raise

    @property
    def rig(self) -> Rig:
        """The Rig, which holds the machine's cards and decides whether each may get a load."""
        return self._parts.rig

    @property
    def sampler(self) -> Sampler:
        """The Sampler, which reads every card's sensors each second."""
        return self._parts.sampler

    @property
    def runner(self) -> Runner:
        """The Runner, which runs jobs on the cards and keeps the run's load objects."""
        return self._parts.runner

    @property
    def checker(self) -> Checker:
        """The Checker, which runs any built-in check by its name."""
        return self._parts.checker

    @property
    def duts(self) -> list[Dut]:
        """The selected cards."""
        return self.rig.duts

    @property
    def has_live_cards(self) -> bool:
        """Whether some card is selected, and is in this machine and not in a capture."""
        return bool(self.duts) and not self.rig.is_capture

    @property
    def has_found_cards(self) -> bool:
        """Whether the cards have been discovered yet. Reading this does not start that."""
        return self._rig is not None

    @cached_property
    def _parts(self) -> Parts:
        """The rig, sampler, runner and checker. First use finds the cards and starts sampling."""
        self._rig = Rig(
            self.recorder,
            self.workers,
            self.deadlines,
            select=self.settings.select,
            wait_s=self.wait_s,
            capture=self.capture,
            folder=self.folder,
        )
        return start_parts(
            self._rig,
            self.recorder,
            self.workers,
            self.deadlines,
            self.last_tier,
            packing_list=self.packing_list,
            capture=self.capture,
        )

    @cached_property
    def machine(self) -> Machine:
        return Machine(self)

    def gpu(self, index: int) -> Gpu:
        return next(gpu for gpu in self.machine.gpus if gpu.index == index)

    def make_check(self, name: str, dut: Dut | None) -> None:
        """Run a built-in check, and count its results towards the running test."""
        for check in self.checker.make(name, dut, required=not self.in_shipped_test):
            self.test_checks.append(check)
            self.failures.listen(Judged(check=check))  # an earlier test may have reported it too
        behind = self.figures.behind_baseline(self.duts)
        if any(behind.intersection(load.checks) for load in self.checker.loads_of(name)):
            self.checker.measure_again(name)  # the better figure stands

    def obstacle(self, gpu: int | None, *, per_card: bool) -> str:
        """Return why a test cannot run, such as a card that does not answer, or "" if it can.

        `gpu` is the index of the test's card, if it has one. `per_card` says that the test needs
        one.
        """
        missing = self.rig.no_gpu()
        if missing is not None:
            return f"no GPU: {missing.seen}"
        if per_card and not self.machine.gpus:
            return "the capture names no card"
        if gpu is None:
            return ""
        why = self.gpu(gpu).dut.unreachable
        if why is None:
            return ""
        return f"GPU {gpu} does not answer: {why}"

    def missing_result(self) -> Check | None:
        """Return the check that shows that the running test reached no result, or else None.

        That is the test's first check with the outcome "not-run". If all of its checks are
        "not-available", it is the first of those.
        """
        checks = self.test_checks
        if not all(check.outcome == "not-available" for check in checks):
            checks = [check for check in checks if check.outcome == "not-run"]
        return next(iter(checks), None)

    def run_soak(self) -> Soak:
        self.rig.claim_all()  # under xdist, they are given back after each test
        self.runner.measure()
        soak = self.runner.new_soak(
            is_burn=self.settings.is_burn, stop_at_failure=self.stops_at_failure
        )
        self.checker.follow(soak)
        samples = SoakSamples(self.recorder, self.folder)
        with samples.recording():
            soak.run(self._shipped_soak_s())
        samples.duration_s = soak.duration_s  # 0 where no card could be loaded
        self.heated |= samples.loaded
        self.judge_gaps(samples, from_budget=bool(self.settings.budget_s))
        return Soak(samples, self.end_test)

    def take_soak_time(self) -> float:
        """Return the seconds of the time budget that the soak which now begins may spend."""
        return self.budget.take(self.spent_s)

    def _shipped_soak_s(self) -> float:
        """Return the built-in soak's seconds: its share of the time budget.

        Where the budget covers the spec's minimum soak, the soak lasts at least that minimum.
        Otherwise slow checks before it could leave too little, and the run would be refused a pass
        hours later.
        """
        share_s = self.take_soak_time()
        minimum_s = self.recorder.spec.minimum_soak_s
        if 0 < minimum_s < (self.settings.budget_s or 0) and not self.settings.is_burn:
            return max(share_s, minimum_s + _MINIMUM_MARGIN_S)
        return share_s

    def judge_gaps(self, samples: SoakSamples, *, from_budget: bool) -> None:
        """Record a check that prevents a pass if the run was suspended for too much of the soak.

        `from_budget` says that the soak's length came from the time budget. Suspensions before the
        soak then count too, since they used up time that it would have had.
        """
        gap_s = samples.gap_s
        if from_budget:
            gap_s = self.recorder.gaps.total_at(self.recorder.elapsed_s) - self._judged_gaps_s
        self._judged_gaps_s += gap_s
        check = lost_to_gaps(samples.duration_s, gap_s)
        if check is not None and samples.loaded:
            self.test_checks.append(self.recorder.record(check, None))

    def own_soak(self) -> OwnSoak:
        return OwnSoak(self, None)

    def judge_readings(self) -> None:
        """Judge every card's health and temperature now, and add the checks to the running test's.

        Any failure that is already on record for a card is added too.
        """
        for dut in self.rig.duts:
            for name in (*watch.HEALTH, *watch.HEAT):
                self.test_checks += self.checker.make(name, dut)
            self.sampler.judge(dut)
            failed = (self.recorder.worst(x, dut.index) for x in self.recorder.failed(dut.index))
            self.test_checks += filter(None, failed)

    def stop_workers(self) -> list[int]:
        """End every worker. Return the ids of the processes that could not be killed."""
        if self._rig is not None:
            return self._rig.close()
        return [worker.pid for worker in self.workers.close(self.deadlines.kill_s)]

    @property
    def spent_s(self) -> float:
        """The seconds of the time budget used so far.

        The time spent finding the cards, or waiting for them to be free, does not count.
        """
        waited_s = self._rig.waited_s if self._rig else 0.0
        return self.recorder.elapsed_s - self.recorder.gaps.first_sample_s - waited_s
