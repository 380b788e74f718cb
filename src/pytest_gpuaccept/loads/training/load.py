"""Trains ResNet-50 on the cards: each alone, or replicated over like cards."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_gpuaccept.limits.batches import default_batch
from pytest_gpuaccept.limits.measured import measured_speeds
from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.loads.links.load import Collectives, PeerCopies
from pytest_gpuaccept.loads.speeds import Speeds, judge_speed
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.record.entries import Event, Software
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.rules import peers
from pytest_gpuaccept.rules.agreement import AGREEMENT
from pytest_gpuaccept.rules.series import Drift

from . import rules, smoke_test, train, warm_up
from .environment import worker_environment
from .failures import not_installed
from .floor import resnet_floor
from .results import Learning, Refusal, Smoke, Window
from .rules import DEVICE, LOSS, SPEED, TIMED_WINDOWS, TrainingRun
from .setup import FRAMEWORK_NAMES, ReplayPlan, TrainingSetup, choose_framework, default_setup
from .verifier import REPLAY, ReplayProgress, Trained, Verifier

if TYPE_CHECKING:
    from pytest_gpuaccept.running.recorder import Recorder
    from pytest_gpuaccept.running.runner import Runner
    from pytest_gpuaccept.running.soak import SoakRun
    from pytest_gpuaccept.running.station import Station

_EACH_CARD = "ResNet-50 on each card"
NO_FLOOR_ON_CPU = Limit(origin="no floor: a simulated card trains on the CPU")
_SETTLING_S = 2.0
_REFUSED = "TensorFlow would not train deterministically"
_DETERMINISTIC_TENSORFLOW = "tensorflow-replay"  # a process cannot turn that off again
_CPU_CYCLE_STEPS = 2  # a step on the CPU is slow, and every job must see a cycle repeat

Report = Smoke | Learning | Window | Refusal


class ResNet(Load):
    checks = (DEVICE, LOSS, SPEED, REPLAY, AGREEMENT)
    soak_phase = SoakPhase("ResNet-50 training", 50, 0.32)

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._runs: dict[Station, TrainingRun] = {}  # of each card alone
        self._best: dict[Station, float] = {}
        self._untrainable: set[Station] = set()
        self._replicas_work = True
        self.verifier = Verifier(runner)  # the transformer shares it
        self._soak_plan: ReplayPlan | None = None  # from the soak's first phase on
        self._refusals: dict[Station, str] = {}  # why TensorFlow would not replay
        self._drifts: dict[tuple[Station, ...], Drift] = defaultdict(Drift)

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        """Yield the floor at the default batch, under the release that was measured, if one was."""
        framework, precision = training.framework or "torch", training.precision or "fp16"
        batch = default_batch(card, precision)
        rows = measured_speeds(card, SPEED, precision, framework, batch)
        release = rows[0].release if rows else None
        yield SPEED, resnet_floor(card, framework, precision, batch, release)

    def announce(self) -> None:
        if missing := self._missing_framework():
            self.recorder.note(f"This run cannot pass, since it cannot train. {missing}")

    def setup_for(self, station: Station) -> TrainingSetup | None:
        """Return how the card trains; None where it cannot."""
        asked = self.recorder.spec.training
        framework = choose_framework(known(station.card.capability), asked.framework)
        if framework is None or station in self._untrainable:
            return None
        if station in self._runs:
            return self._runs[station].setup
        setup = default_setup(
            station.card,
            framework,
            precision=asked.precision,
            batch_size=asked.batch_size,
            xla=asked.xla,
        )
        # TensorFlow's floors are from runs without op determinism, so it is timed without.
        replay = ReplayPlan() if framework == "torch" else None
        rate = asked.learning_rate or setup.learning_rate
        return replace(setup, learning_rate=rate, replay=replay)

    def measure(self) -> None:
        """Train every card at once, each with a model of its own; then like cards together."""
        runner, ready = self.runner, self.runner.ready
        if missing := self._missing_framework():
            for station, name in itertools.product(ready, (DEVICE, LOSS, SPEED)):
                runner.record(Check(name=name, outcome="not-run", seen=missing), station)
        self._runs = {x: TrainingRun(setup) for x in ready if (setup := self.setup_for(x))}
        runner.at_once(_EACH_CARD, self._measure_alone, list(self._runs))
        first = {station: self._best[station] for station in ready if station in self._best}
        # The floors of most cards are from runs that tuned cuDNN, which may be faster there.
        tuned = "the same training with cuDNN's tuning", partial(self._time_again, checked=False)
        is_replayed = any(run.setup.replay for run in self._runs.values())
        speeds = Speeds(self.recorder.spec, first, self._time_again, tuned if is_replayed else None)
        for station in speeds.first:
            runner.record(speeds.confirmed(partial(self._against_floor, station)), station)
            if self._runs[station].setup.device == "gpu":
                runner.record(speeds.confirmed(partial(self._against_peers, station)), station)
        for group in self._groups() if runner.last_tier == "standard" else ():
            if len(group) > 1:  # a soak trains this way at length
                indexes = tuple(station.index for station in group)
                self.recorder.step("ResNet-50 on all cards together", indexes)
                windows: list[Window] = []
                self._train(group, partial(_keep_enough, windows))
                self._note_scaling(group, [window.images_per_s for window in windows])
        for check, station in self.verifier.judge(runner.ready, self._unverified):
            runner.record(check, station)

    def can_soak(self) -> bool:
        return bool(self._groups())

    def prepare(self) -> None:
        """Import the framework now, so that the cards do not stand idle for it."""
        for group in self._groups():
            if setup := self._setup_of(group, ReplayPlan()):
                self.runner.rig.workers.prepare(role_for(setup))

    def soak(self, soak: SoakRun) -> None:
        groups = self._groups()
        others = [[x] for x in self.runner.ready if not any(x in group for group in groups)]
        self._soak_plan = ReplayPlan(seed=self.verifier.next_seed)
        soak.announce()
        self.runner.in_parallel(partial(self._soak_group, soak), groups + others)
        self.runner.rig.workers.discard_spares(*FRAMEWORK_NAMES, _DETERMINISTIC_TENSORFLOW)

    def conclude(self, soak: SoakRun) -> None:
        soak.hold_back(rules.sustained(list(self._drifts.values()), on_cpu=is_simulation()), None)
        for check, station in self.verifier.judge(self.runner.ready, self._unverified):
            soak.keep(check, station)

    def _unverified(self, station: Station) -> Check:
        """Return the check of a card of which no training step was verified."""
        setup = self.setup_for(station)
        if station in self._refusals:
            seen = f"{_REFUSED}: {self._refusals[station]}"
        elif setup and not setup.replay and not self._soak_plan:
            seen = "TensorFlow's training is replayed only in the soak"
        elif self.recorder.outcome(REPLAY, station.index) == "warn":
            seen = "TensorFlow's training did not repeat"
        else:
            seen = self._missing_framework() or "No training step was repeated"
            return Check(name=REPLAY, outcome="not-run", seen=seen)
        return Check(name=REPLAY, outcome="not-available", seen=seen)

    def _setup_of(self, group: list[Station], plan: ReplayPlan | None) -> TrainingSetup | None:
        """Return how these cards train together: by the plan if one is given and they can."""
        if (single := self.setup_for(group[0])) is None:
            return None
        replay = None if self._refusals.keys() & group else plan or single.replay
        if replay and single.device == "cpu":
            replay = replace(replay, cycle_steps=_CPU_CYCLE_STEPS)
        return replace(single, replicas=len(group), replay=replay)

    def _verify(
        self, group: list[Station], setup: TrainingSetup, window: Window, progress: ReplayProgress
    ) -> None:
        if window.replayed and window.on_card:
            flags = replace(setup, batch_size=window.batch_size).bench_flags
            trained = Trained("ResNet-50", flags, "warn", is_proven=setup.framework == "torch")
            self.verifier.take(group, trained, window.replayed)
            progress.add(window.replayed)

    def _missing_framework(self) -> str:
        wanted, stations = self.recorder.spec.training.framework, self.runner.rig.stations
        capability = next((known(station.card.capability) for station in stations), None)
        return "" if choose_framework(None, wanted) else str(not_installed(capability, wanted))

    def _groups(self) -> list[list[Station]]:
        """Group like cards, which train together as renters run them."""
        linked = self._replicas_work and not self.runner.load(Collectives).has_failed
        apart, groups = self.runner.load(PeerCopies).corrupting, dict[object, list["Station"]]()
        for station in filter(self.setup_for, self.runner.ready):
            together = linked and station not in apart and not known(station.card.mig_enabled)
            groups.setdefault(station.card.name if together else station, []).append(station)
        return list(groups.values())

    def _measure_alone(self, station: Station) -> None:
        runner, run, progress = self.runner, self._runs[station], ReplayProgress()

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
            self._verify([station], run.setup, result, progress)
            for text in result.notes:
                self.recorder.note(f"In training, {text}", station.index)
            is_healthy = result.on_card and rules.window(result) is None
            if is_healthy and was_held_up(self.recorder, result.seconds):
                return False
            return _keep_enough(run.windows, result) and progress.is_decided

        job = _job(run.setup, (LOSS, SPEED))
        trouble = runner.run(
            [station], dataclasses.replace(job, work=smoke_test), (run.setup,), take
        )
        if not trouble and run.on_card:
            trouble = runner.run([station], job, (run.setup, True), take)
        elif trouble and run.smoke is None and station in runner.ready:
            run.refusal = trouble.seen
        if (trouble and trouble.outcome == "not-run") or (run.smoke and not run.on_card):
            self._untrainable.add(station)
        if run.windows and (batch_size := run.windows[-1].batch_size) != run.setup.batch_size:
            self.recorder.note(_halved(run.setup, run.windows[-1]), station.index)
            run.setup = replace(run.setup, batch_size=batch_size)
        self._note_speed(station, run)
        for check in rules.judge_run(run):
            runner.record(check, station)

    def _time_again(self, *, checked: bool = True) -> dict[Station, float]:
        timed = [station for station in self.runner.ready if station in self._best]

        def time_one(station: Station) -> float | None:
            run = TrainingRun(self._runs[station].setup, smoke=self._runs[station].smoke)
            self._train([station], partial(_keep_enough, run.windows), checked=checked)
            if checked:
                self._note_speed(station, run)
            return run.images_per_s

        speeds = zip(timed, self.runner.at_once(_EACH_CARD, time_one, timed), strict=True)
        return {station: speed for station, speed in speeds if speed is not None}

    def _against_floor(self, station: Station, speeds: Mapping[Station, float]) -> Check:
        run, setup = self._runs[station], self._runs[station].setup
        floor = resnet_floor(
            station.card, setup.framework, setup.precision, setup.batch_size, run.release
        )
        floor = floor if setup.device == "gpu" else NO_FLOOR_ON_CPU
        speed = speeds.get(station)
        return judge_speed(SPEED, speed, floor, station.history, setup.variant)

    def _against_peers(self, station: Station, speeds: Mapping[Station, float]) -> Check:
        """Compare like cards' speeds. A busy host slows training too, so this only warns."""
        setup = self._runs[station].setup
        alike = {x.history: speeds[x] for x in speeds if self._runs[x].setup == setup}
        return peers.spread(station.history, "ResNet-50", alike, "warn")

    def _soak_group(self, soak: SoakRun, group: list[Station]) -> None:
        """Train until the phase is over. If a card drops out, the rest start again."""
        speeds: list[float] = []

        def take(window: Window) -> bool:
            self._drifts[tuple(group)].add(window.images_per_s)
            gpu = None if len(group) > 1 else group[0].index
            soak.rate(SPEED, window.images_per_s, gpu)
            if len(speeds) < Drift.KEPT:
                speeds.append(window.images_per_s)
            return (soak.is_over() and len(speeds) >= Drift.FEWEST) or soak.must_stop

        whole = self._train(group, take)
        self._note_scaling(group, speeds)
        rest = [station for station in group if station in self.runner.ready]
        if not whole and len(group) > 1 and not soak.must_stop:
            regrouped = [rest] if 0 < len(rest) < len(group) else [[station] for station in rest]
            self.runner.in_parallel(partial(self._soak_group, soak), regrouped)
        else:
            self.runner.in_parallel(soak.keep_hot, rest)

    def _train(
        self, group: list[Station], on_window: Callable[[Window], bool], *, checked: bool = True
    ) -> bool:
        """Train until `on_window` returns True. Return False if it ended badly."""
        if (usual := self._setup_of(group, self._soak_plan)) is None:
            return False
        setup = usual if checked else replace(usual, replay=None)
        alone, progress = len(group) == 1, ReplayProgress()

        def must_part() -> bool:
            """Whether the cards must train alone for their steps to be verified."""
            return not alone and setup.framework == "torch" and progress.never_repeats

        def take(window: Report) -> bool:
            if isinstance(window, Refusal):
                self._refusals |= dict.fromkeys(group, window.why)
                self.recorder.not_tested(f"Replay of ResNet-50: {_REFUSED}: {window.why}.")
                return False
            assert isinstance(window, Window)
            self._verify(group, setup, window, progress)
            if must_part() or not all(station.is_loadable for station in group):
                return True
            self.recorder.write_once(Event(what="first-training-step"))
            for text in window.notes:
                self.recorder.note(f"In training, {text}")
            if window.batch_size != setup.batch_size:
                self.recorder.note(_halved(setup, window))
            if (fault := rules.window(window)) is not None:
                self.runner.record(fault, group[0] if alone else None)
                self._replicas_work &= window.replicas_agree
                return True
            if not window.on_card:
                return True
            is_enough = not was_held_up(self.recorder, window.seconds) and on_window(window)
            return is_enough and progress.is_decided

        job = _job(setup, (LOSS,) if alone else Collectives.checks)
        trouble = self.runner.run(group, job, (setup, False), take)
        if setup.replay and self._refusals.keys() & group:
            return self._train(group, on_window)
        if trouble and alone and checked and trouble.outcome == "not-run":
            self._untrainable.update(group)
        is_whole = set(group) <= set(self.runner.ready)
        if (trouble and not alone and is_whole) or must_part():
            self._replicas_work = False
        return is_whole and not trouble and not must_part()

    def _note_speed(self, station: Station, run: TrainingRun) -> None:
        if (speed := run.images_per_s) is not None:
            self._best[station] = max(speed, self._best.get(station, speed))
            self.recorder.measure_speed(SPEED, speed, station.index, run.setup.variant)

    def _note_scaling(self, group: list[Station], speeds: list[float]) -> None:
        """Record the replicas' speed. It has no floor: healthy machines scale as badly as 0.44."""
        setup = self.setup_for(group[0])
        if setup is None or len(group) < 2 or len(speeds) < TIMED_WINDOWS:
            return
        variant = f"{setup.variant}, {len(group)} cards together"
        if self._soak_plan and not setup.replay and group[0] not in self._refusals:
            variant += ", with op determinism"
        self.recorder.measure(SPEED, median(speeds), None, variant)
        if set(group) <= self._best.keys():
            scaling = median(speeds) / sum(self._best[station] for station in group)
            self.recorder.measure("resnet.scaling", scaling, None, variant)


def was_held_up(recorder: Recorder, window_s: float) -> bool:
    """Say whether a freeze of the run spoilt the last window's time, or the count of its steps."""
    return recorder.had_gap_within(window_s + _SETTLING_S)


def _halved(setup: TrainingSetup, window: Window) -> str:
    return f"ResNet's batch went from {setup.batch_size} to {window.batch_size}: memory ran out"


def _keep_enough(windows: list[Window], window: Window) -> bool:
    windows.append(window)
    return len(windows) >= TIMED_WINDOWS


def role_for(setup: TrainingSetup) -> Role:
    is_apart = setup.framework == "tensorflow" and setup.replay
    name = _DETERMINISTIC_TENSORFLOW if is_apart else setup.framework
    return Role(name, worker_environment(setup), partial(warm_up, setup.framework))


def _job(setup: TrainingSetup, checks: tuple[str, ...]) -> Job[Report]:
    """Return the training job. Compiling and tuning can take minutes, above all from PTX."""
    return Job(
        "Replicated training" if setup.replicas > 1 else "Training",
        train,
        checks,
        role_for(setup),
        "training",
        timeout_s=180,
        start_s=900,
        # By the time that cards train together, each has shown that its code compiles.
        may_start_in_s=math.inf if setup.replicas == 1 else 0.0,
        optional=setup.replicas > 1,
    )
