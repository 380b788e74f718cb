"""Trains the transformer on each card separately, so that the cards' results can be compared."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.limits.floors import peaks_of
from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.loads.protocols import DutView, RunView, SoakView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.training import warm_up
from pytest_gpuaccept.loads.training.differences import REPLAY
from pytest_gpuaccept.loads.training.effort import effort_of
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.jobs import was_suspended
from pytest_gpuaccept.loads.training.progress import ReplayProgress
from pytest_gpuaccept.loads.training.rules import TIMED_WINDOWS
from pytest_gpuaccept.loads.training.setup import choose_framework, torch_lacks_cuda
from pytest_gpuaccept.loads.training.speed import SpeedRule, TimedTraining, Timings, timing_on_cpu
from pytest_gpuaccept.loads.training.verifier import Trained
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, Outcome
from pytest_gpuaccept.record.entries import Sample, Software
from pytest_gpuaccept.record.reading import known, known_or
from pytest_gpuaccept.rules.agreement import AGREEMENT

from . import FLOPS, PLAN, SPEED, DecoderSetup, DecoderWindow, train
from .floor import INCOMPLETE_BELOW, transformer_floor
from .shape import DecoderShape, shape_for

SPEED_RULE = SpeedRule(SPEED, "The transformer")
_NAME = "Transformer training"
_ROLE = "transformer"
# An H100 and an H200 have given the same bits for a decoder with these settings.
_TRAINED = Trained("The transformer", "--model=transformer", lost_vote="fail")


class Transformer(Load):
    """Trains a transformer on each card, and judges its speed and whether it repeats exactly."""

    checks = (SPEED, REPLAY, AGREEMENT)
    soak_phase = SoakPhase(_NAME, 60, 0.20)

    def __init__(self, runner: RunView, shared: Shared) -> None:
        super().__init__(runner, shared)
        self._verifier = shared.verifier
        self._setup = DecoderSetup()
        if is_simulation():
            self._setup = DecoderSetup(device="cpu")
        self._shapes: dict[DutView, DecoderShape] = {}  # as first timed
        self._unmeasured: dict[DutView, Check] = {}  # why a card does not train it

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        name, memory_bytes = known_or(card.name, ""), known_or(card.vram_mib, 0) << 20
        shape = shape_for(name, peaks_of(card).capability, memory_bytes)
        yield SPEED, transformer_floor(card, shape)

    def measure(self) -> None:
        runner = self.runner
        why = _why_unavailable()
        if why:
            self.recorder.not_tested(f"{_NAME}: {why}.")
            absent = Check(name=SPEED, outcome="not-available", seen=why)
            self._unmeasured = dict.fromkeys(runner.ready, absent)
        duts, first = {x.history: x for x in runner.ready}, self._time_all()
        for card, check in SPEED_RULE.judge(self.recorder.spec, first, self._time_all):
            runner.record(check, duts[card])
        for dut in runner.ready:
            if dut.history not in first:
                runner.record(self._why_unmeasured(SPEED, dut), dut)
        unverified = partial(self._why_unmeasured, REPLAY)
        for check, subject in self._verifier.judge(runner.ready, unverified):
            runner.record(check, subject)

    def can_soak(self) -> bool:
        return bool(self._able())

    def prepare(self) -> None:
        """Start a worker for each card early, so that no card idles while PyTorch is imported."""
        for _ in self._able():
            self.runner.prepare_worker(_role_for(self._setup))

    def soak(self, soak: SoakView) -> None:
        """Train on every card from the same seed, so that their results can be compared.

        The ResNet load's `conclude` method compares them later, along with its own results.
        """
        self._setup = replace(self._setup, replay=replace(PLAN, seed=self._verifier.next_seed))
        if not soak.is_over():
            soak.each_card(self)
        self.runner.discard_workers(_ROLE)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        def take(window: DecoderWindow, progress: ReplayProgress) -> bool:
            soak.rate(SPEED, window.tokens_per_s, dut.index)
            return soak.must_stop or (soak.is_over(dut) and not progress.is_in_doubt)

        if dut not in self._unmeasured:
            self._train(dut, take)

    def _is_torch_required(self, dut: DutView) -> bool:
        """Say whether this card trains ResNet-50 in PyTorch, so that PyTorch must work on it."""
        asked = self.recorder.spec.training
        framework = choose_framework(known(dut.card.capability), asked.framework)
        return framework == "torch" and dut not in self.shared.untrainable

    def _able(self) -> list[DutView]:
        if _why_unavailable():
            return []
        return [dut for dut in self.runner.ready if dut not in self._unmeasured]

    def _why_unmeasured(self, name: str, dut: DutView) -> Check:
        unknown = Check(name=name, outcome="not-run", seen="The transformer did not train")
        return replace(self._unmeasured.get(dut, unknown), name=name)

    def _time_all(self) -> Timings:
        duts = self._able()
        timings = zip(duts, self.runner.at_once(_NAME, self._time, duts), strict=True)
        return {x.history: timing for x, timing in timings if timing and x.is_loadable}

    def _time(self, dut: DutView) -> TimedTraining | None:
        windows: list[DecoderWindow] = []
        samples: list[Sample | None] = []

        def take(window: DecoderWindow, progress: ReplayProgress) -> bool:
            windows.append(window)
            samples.append(dut.latest)
            return len(windows) >= TIMED_WINDOWS and progress.is_decided

        self._train(dut, take)
        if len(windows) < TIMED_WINDOWS or dut in self._unmeasured:
            return None
        shape = windows[-1].shape
        if shape != self._shapes.setdefault(dut, shape):
            return None
        self.recorder.write(Software(versions=windows[-1].versions))
        speed = median(window.tokens_per_s for window in windows)
        timing = timing_on_cpu(speed, f"{shape.variant} on the CPU")
        if self._setup.device == "gpu":
            floor = transformer_floor(dut.card, shape)
            timing = TimedTraining(
                speed, shape.variant, floor, effort_of(samples), INCOMPLETE_BELOW
            )
        self.recorder.measure_speed(SPEED, speed, dut.index, timing.variant)
        self.recorder.measure_speed(FLOPS, shape.tflops(speed), dut.index, timing.variant)
        return timing

    def _train(
        self, dut: DutView, on_window: Callable[[DecoderWindow, ReplayProgress], bool]
    ) -> None:
        progress = ReplayProgress()

        def take(window: DecoderWindow) -> bool:
            assert window.replayed
            self._verifier.take([dut], _TRAINED, window.replayed)
            progress.add(window.replayed)
            if window.is_shrunk:
                note = f"The transformer was reduced to {window.shape.variant}: memory was short"
                self.recorder.note(note, dut.index)
            if not math.isfinite(window.loss):  # if the card is the cause, replay or vote shows it
                seen = f"The transformer's loss became {window.loss}"
                if dut not in self._unmeasured:
                    unusable = Check(name=SPEED, outcome="not-run", seen=seen)
                    self._unmeasured[dut] = self.runner.record(unusable, dut)
                return progress.is_decided
            return not was_suspended(self.recorder, window.seconds) and on_window(window, progress)

        # Beside TensorFlow, a PyTorch that cannot use the card is as good as none.
        job = transformer_job(self._setup, optional=not self._is_torch_required(dut))
        trouble = self.runner.run([dut], job, (self._setup,), take)
        if trouble:
            is_absent = job.optional and trouble.outcome == "not-run"
            outcome: Outcome = "not-available" if is_absent else "not-run"
            self._unmeasured[dut] = Check(name=SPEED, outcome=outcome, seen=trouble.seen)


def transformer_job(setup: DecoderSetup, *, optional: bool) -> Job[DecoderWindow]:
    return Job(
        _NAME,
        train,
        (REPLAY, SPEED),
        _role_for(setup),
        "training",
        timeout_s=180,
        start_s=900,
        may_start_in_s=math.inf,
        optional=optional,
        variant=_NAME,  # it draws more power than ResNet-50, and so runs at lower clocks
    )


def _role_for(setup: DecoderSetup) -> Role:
    """Describe the transformer's worker processes, which no other load shares.

    The transformer turns on PyTorch's deterministic mode, which affects the whole process.
    """
    return Role(_ROLE, worker_environment(setup.framework), partial(warm_up, "torch"))


def _why_unavailable() -> str:
    if not find_spec("torch"):
        return "The transformer needs PyTorch, which is not installed"
    if not is_simulation() and torch_lacks_cuda():
        return "The transformer needs PyTorch with CUDA, and the installed one is for the CPU only"
    return ""
