"""Trains ResNet-50 on the cards: each alone, or as replicas on the cards of one model."""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.limits.batches import default_batch
from pytest_gpuaccept.limits.measured import measured_speeds
from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.protocols import DutView, RunView, SoakView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.record.entries import Event, Software
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.rules.agreement import AGREEMENT

from . import fading, rules, smoke_test
from .differences import NOT_VERIFIED_ADVICE, REPLAY, STEPS_OF_PROOF
from .failures import not_installed
from .fallbacks import slower_method_note, smaller_batch_note
from .floor import resnet_floor, timing_of
from .group import MODEL, GroupTraining
from .jobs import ROLE_NAMES, Report, role_for, training_job, was_suspended
from .progress import ReplayProgress
from .results import Learning, Refusal, Smoke, Window
from .rules import DEVICE, LOSS, SPEED, TIMED_WINDOWS, TrainingRun
from .setup import ReplayPlan, TrainingSetup, choose_framework
from .speed import SpeedRule, Timings
from .verifier import Verifier

SPEED_RULE = SpeedRule(SPEED, MODEL)
_EACH_CARD = f"{MODEL} on each card"


class ResNet(Load):
    """Trains ResNet-50, and judges its speed, its loss and whether its steps repeat exactly."""

    checks = (DEVICE, LOSS, SPEED, REPLAY, AGREEMENT)
    soak_phase = SoakPhase("ResNet-50 training", 50, 0.32)

    def __init__(self, runner: RunView, shared: Shared) -> None:
        super().__init__(runner, shared)
        self._verifier = shared.verifier
        self._training = GroupTraining(runner, shared)
        self._runs: dict[DutView, TrainingRun] = {}  # of each card alone
        self._best: dict[DutView, float] = {}
        self._series: dict[object, fading.SpeedSeries] = defaultdict(fading.SpeedSeries)

    def fresh_copy(self) -> ResNet:
        """Return a new instance for measuring again, which ignores what earlier training found.

        It has a Verifier of its own, and also tries the cards on which the framework failed.
        """
        verifier = Verifier(self.runner, self.machine, self.recorder)
        shared = dataclasses.replace(self.shared, verifier=verifier, untrainable=set())
        return ResNet(self.runner, shared)

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        """Yield the speed check's name and the lowest acceptable speed for this model of card.

        That is for the default batch size. If measured.csv has speeds for the model, the
        framework's version is taken to be the one measured.
        """
        framework, precision = training.framework or "torch", training.precision or "fp16"
        batch = default_batch(card, precision)
        rows = measured_speeds(card, SPEED, precision, framework, batch)
        release = rows[0].release if rows else None
        yield SPEED, resnet_floor(card, framework, precision, batch, release)

    def setup_for(self, dut: DutView) -> TrainingSetup | None:
        """Return the setup with which the card trains, or None if it cannot train."""
        return self._training.setup_for(dut)

    def measure(self) -> None:
        """Train on each card separately, and judge its speed, loss and repeatability.

        If no soak follows (the last tier is standard), the cards of each model also train together.
        """
        self._measure_each()
        if self.shared.last_tier == "standard":  # a soak trains this way at length
            for group in self._training.groups():
                self._time_together(group)
        self._judge_replays()

    def measure_for_test(self) -> float | None:
        """For a user's own test, time training on each ready card and then on all together.

        Return the images a second of all together, or None if that was not measured.
        """
        group = self.runner.ready
        self._measure_each()
        speed = None
        if self._timed() == group:
            speed = self._time_together(group)
            if speed is None and self._timed() == group and not self.recorder.failed(None):
                speed = self._time_together(group, replayed=False)  # NCCL's sums may not repeat
        self._judge_replays()
        return speed

    def _measure_each(self) -> None:
        runner, missing = self.runner, self._missing_framework()
        for dut in runner.ready:
            setup = self.setup_for(dut)
            if setup:
                self._runs[dut] = TrainingRun(setup)
        if missing:
            for dut, name in itertools.product(runner.ready, (DEVICE, LOSS, SPEED)):
                runner.record(Check(name=name, outcome="not-run", seen=missing), dut)
        runner.at_once(_EACH_CARD, self._measure_alone, list(self._runs))
        self._judge_speeds()
        self._replay_under_tensorflow()

    def _judge_replays(self) -> None:
        runner = self.runner
        for check, subject in self._verifier.judge(runner.ready, self._unverified):
            runner.record(check, subject)
            if subject and (check.name, check.outcome) == (REPLAY, "warn"):
                self._training.unreplayable.setdefault(subject, "TensorFlow did not repeat it")

    def can_soak(self) -> bool:
        return bool(self._training.groups())

    def prepare(self) -> None:
        """Import the framework now, so that the cards do not stand idle for it."""
        for group in self._training.groups():
            setup = self._training.setup_of(group, ReplayPlan())
            if setup:
                self.runner.prepare_worker(role_for(setup))

    def soak(self, soak: SoakView) -> None:
        groups = self._training.groups()
        others = [[x] for x in self.runner.ready if not any(x in group for group in groups)]
        plan = ReplayPlan(seed=self._verifier.next_seed)
        soak.announce()
        in_parallel(partial(self._soak_group, soak, plan), groups + others)
        self.runner.discard_workers(*ROLE_NAMES)

    def conclude(self, soak: SoakView) -> None:
        soak.hold_back(fading.sustained(self._series.values()), None)
        for check, subject in self._verifier.judge(self.runner.ready, self._unverified):
            if check.outcome in ("pass", "not-available"):
                soak.hold_back(check, subject)
            else:  # even one that the standard tier recorded, since each tier must be judged
                self.runner.record(check, subject)

    def _unverified(self, dut: DutView) -> Check:
        """Return the `training.replay` check for a card on which no step was verified."""
        why = self._training.unreplayable.get(dut)
        if why is None:
            seen = self._missing_framework() or "No training step was repeated"
            return Check(name=REPLAY, outcome="not-run", seen=seen)
        seen, advice = f"Training is not verified: {why}", NOT_VERIFIED_ADVICE
        return Check(name=REPLAY, outcome="warn", seen=seen, cause="software", advice=advice)

    def _missing_framework(self) -> str:
        asked = self.recorder.spec.training
        wanted, duts = asked.framework, self.machine.duts
        capability = next((known(dut.card.capability) for dut in duts), None)
        if choose_framework(None, wanted):
            return ""
        return str(not_installed(capability, wanted))

    def _measure_alone(self, dut: DutView) -> None:
        runner, run, progress = self.runner, self._runs[dut], ReplayProgress()

        def take(result: Report) -> bool:
            assert not isinstance(result, Refusal)
            if isinstance(result, Smoke):
                run.smoke = result
                self.recorder.write(Software(versions=result.versions))
                return False
            self.recorder.write_once(Event(what="first-training-step"))
            if isinstance(result, Learning):
                run.learning = result
                return False
            self._training.verify([dut], run.setup, result, progress)
            for text in result.notes:
                self.recorder.write_once(slower_method_note(text, dut.index))
            is_healthy = result.on_card and rules.window(result) is None
            if is_healthy and was_suspended(self.recorder, result.seconds):
                return False
            return run.add(result, dut.latest) and progress.is_decided

        job = training_job(run.setup, (LOSS, SPEED))
        trouble = runner.run([dut], dataclasses.replace(job, work=smoke_test), (run.setup,), take)
        if not trouble and run.on_card:
            trouble = runner.run([dut], job, (run.setup, True), take)
        elif trouble and run.smoke is None and dut in runner.ready:
            run.refusal = trouble.seen
        if (trouble and trouble.outcome == "not-run") or (run.smoke and not run.on_card):
            self._training.untrainable.add(dut)
        if run.windows and run.windows[-1].batch_size != run.setup.batch_size:
            used = run.windows[-1].batch_size
            self.recorder.write_once(smaller_batch_note(run.setup.batch_size, used, dut.index))
            run.setup = replace(run.setup, batch_size=used)
        self._training.fitted[dut] = run.setup
        self._note_speed(dut, run)
        for check in rules.judge_run(run):
            runner.record(check, dut)

    def _judge_speeds(self) -> None:
        duts = {dut.history: dut for dut in self.runner.ready}
        first, tuned = _timings({x: self._runs[x] for x in self._timed()}), None
        if any(run.setup.replay for run in self._runs.values()):
            # The floors of most cards are from runs that tuned cuDNN, which may be faster there.
            tuned = "the same training with cuDNN's tuning", partial(self._time_again, tuned=True)
        for card, check in SPEED_RULE.judge(self.recorder.spec, first, self._time_again, tuned):
            self.runner.record(check, duts[card])

    def _timed(self) -> list[DutView]:
        return [dut for dut in self.runner.ready if dut in self._best]

    def _time_again(self, *, tuned: bool = False) -> Timings:
        runs = {
            x: TrainingRun(self._runs[x].setup, smoke=self._runs[x].smoke) for x in self._timed()
        }

        def time_one(dut: DutView) -> None:
            run, setup = runs[dut], self._training.setup_of([dut], None)
            if setup is None:
                return
            if tuned:
                setup = replace(setup, replay=None)
            self._training.train(
                [dut], setup, lambda window: run.add(window, dut.latest), optional=tuned
            )
            if not tuned:
                self._note_speed(dut, run)

        self.runner.at_once(_EACH_CARD, time_one, list(runs))
        return _timings(runs)

    def _replay_under_tensorflow(self) -> None:
        """Check that training repeats bit for bit, on the cards that train under TensorFlow.

        Their timed run was not deterministic, so they train again, at half the batch size. If cards
        of one model then disagree while memory is short, they are compared again at a quarter of
        it.
        """
        duts = [dut for dut in self._timed() if not self._runs[dut].setup.replay]
        step = f"{MODEL} replayed on each card"
        self.runner.at_once(step, partial(self._replay_alone, 2), duts)
        doubted = self._verifier.withdraw_doubtful_votes()
        duts = [dut for dut in self.runner.ready if dut.index in doubted]
        self.runner.at_once(step, partial(self._replay_alone, 4), duts)

    def _replay_alone(self, batch_divisor: int, dut: DutView) -> None:
        setup = self._training.setup_of([dut], ReplayPlan())
        if setup and setup.replay:
            batch_size = max(1, self._runs[dut].setup.batch_size // batch_divisor)
            setup = replace(setup, batch_size=batch_size)
            self._training.train([dut], setup, lambda _: True, least_steps=STEPS_OF_PROOF)

    def _time_together(self, group: list[DutView], *, replayed: bool = True) -> float | None:
        setup = self._training.setup_of(group, None)
        if setup is None or len(group) == 1:
            return None
        if not replayed:
            setup = replace(setup, replay=None)
        self.recorder.step(f"{MODEL} on all cards together", tuple(x.index for x in group))
        run = TrainingRun(setup)
        self._training.train(group, setup, run.add)
        return self._note_scaling(group, setup, run.windows)

    def _soak_group(self, soak: SoakView, plan: ReplayPlan, group: list[DutView]) -> None:
        """Train a group of cards until the soak's training phase is over.

        If a card drops out, the rest start again. If they cannot train together, each trains alone.
        """
        windows: list[Window] = []
        subject = group[0].index if len(group) == 1 else None

        def take(window: Window) -> bool:
            series = self._series[tuple(group), window.batch_size, bool(window.replayed)]
            series.add(window.images_per_s, {x.index: x.latest for x in group})
            soak.rate(SPEED, window.images_per_s, subject)
            if len(windows) < fading.KEPT_WINDOWS:
                windows.append(window)
            return (soak.is_over() and len(windows) >= fading.FEWEST_WINDOWS) or soak.must_stop

        setup, is_whole = self._training.setup_of(group, plan), False
        if setup:
            is_whole = self._training.train(group, setup, take)
            self._note_scaling(group, setup, windows)
        rest = [dut for dut in group if dut in self.runner.ready]
        if is_whole or len(group) == 1 or soak.must_stop:
            in_parallel(soak.keep_hot, rest)
            return
        regrouped = [[dut] for dut in rest]
        if 0 < len(rest) < len(group):
            regrouped = [rest]
        in_parallel(partial(self._soak_group, soak, plan), regrouped)

    def _note_speed(self, dut: DutView, run: TrainingRun) -> None:
        speed = run.images_per_s
        if speed is not None:
            self._best[dut] = max(speed, self._best.get(dut, speed))
            self.recorder.measure_speed(SPEED, speed, dut.index, run.setup.variant)

    def _note_scaling(
        self, group: list[DutView], setup: TrainingSetup, windows: list[Window]
    ) -> float | None:
        """Record and return the images a second of cards training together; None if not timed.

        Also record the scaling, which is that speed over the sum of the cards' speeds alone.
        Neither has a floor, since healthy machines have a scaling as low as 0.44.
        """
        speeds = [x.images_per_s for x in windows if x.batch_size == windows[0].batch_size]
        if len(group) < 2 or len(speeds) < TIMED_WINDOWS:
            return None
        trained = replace(setup, batch_size=windows[0].batch_size)
        variant = f"{trained.variant}, {len(group)} cards together"
        if not setup.tries_nccl:
            variant += ", summed by copies"
        if setup.framework == "tensorflow" and windows[0].replayed:
            variant += ", with op determinism"
        self.recorder.measure_speed(SPEED, median(speeds), None, variant)
        if set(group) <= self._best.keys():
            scaling = median(speeds) / sum(self._best[dut] for dut in group)
            self.recorder.measure("resnet.scaling", scaling, None, variant)
        return median(speeds)


def _timings(runs: dict[DutView, TrainingRun]) -> Timings:
    timings = {dut.history: timing_of(dut.card, run) for dut, run in runs.items()}
    return {card: timing for card, timing in timings.items() if timing}
