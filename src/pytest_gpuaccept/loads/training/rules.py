"""Judges one card's training: where it ran, and whether it learns."""

import math
from dataclasses import dataclass, field
from statistics import median

from pytest_gpuaccept.record.catalogue import TRAINING_SPEED
from pytest_gpuaccept.record.check import Check, Limit, judge
from pytest_gpuaccept.record.entries import Sample

from .results import Learning, Smoke, Window
from .setup import TrainingSetup

TIMED_WINDOWS = 6
DEVICE, LOSS, SPEED = "resnet.device", "resnet.loss", TRAINING_SPEED
_LEARNS = Limit(at_most=0.7, origin="a fixed, seeded batch")


@dataclass
class TrainingRun:
    """Collects the results of one training job: its smoke test, first losses and speeds."""

    setup: TrainingSetup
    refusal: str = ""  # why the framework would not compute on the card
    smoke: Smoke | None = None
    learning: Learning | None = None
    windows: list[Window] = field(default_factory=list)
    samples: list[Sample | None] = field(default_factory=list)  # the card's, at each window's end

    def add(self, timed: Window, sample: Sample | None = None) -> bool:
        """Store one timed stretch of training, and say whether enough are stored for a speed."""
        self.windows.append(timed)
        self.samples.append(sample)
        return len(self.windows) >= TIMED_WINDOWS

    @property
    def on_card(self) -> bool:
        return (
            self.smoke is not None and self.smoke.on_card and all(x.on_card for x in self.windows)
        )

    @property
    def release(self) -> str | None:
        """The framework's version, by which to look up reference speeds in measured.csv.

        It is None if unknown, or if training used XLA or a slower fallback, since those speeds do
        not apply then.
        """
        if self.smoke is None or self.setup.xla or any(window.notes for window in self.windows):
            return None
        return self.smoke.versions.get(self.setup.framework)

    @property
    def images_per_s(self) -> float | None:
        """The median images a second; None if too little was timed, or it ran off the card."""
        if len(self.windows) < TIMED_WINDOWS or not self.on_card:
            return None
        return median(window.images_per_s for window in self.windows)


def judge_run(run: TrainingRun) -> list[Check]:
    """Return the checks that training ran on the card and that its loss fell, but not of speed.

    A framework that cannot find CUDA falls back to the CPU without saying so.
    """
    if run.smoke and run.on_card:
        inverse = Limit(at_most=run.smoke.tolerance, origin="a matrix times its inverse")
        device = judge(DEVICE, run.smoke.error, inverse, seen=f"On {run.smoke.device}")
        if not run.learning:
            return [device]
        return [device, learning(run.learning), *filter(None, map(window, run.windows))]
    elsewhere = run.smoke and f"It computed on {run.smoke.device}, not on this card"
    seen = run.refusal or elsewhere
    if not seen:
        return []
    unrun = [Check(name=name, outcome="not-run", seen=seen) for name in (LOSS, SPEED)]
    return [Check(name=DEVICE, outcome="warn", seen=seen), *unrun]


def learning(result: Learning) -> Check:
    seen = f"On one batch, the loss went from {result.losses[0]:.3g} to {result.losses[-1]:.3g}"
    return judge(LOSS, result.remaining, _LEARNS, unit="of first loss", seen=seen)


def window(result: Window) -> Check | None:
    """Check one timed stretch of training, and return a failed check or None.

    It fails if the loss is NaN or infinite, or if the replicas' weights diverged.
    """
    if not math.isfinite(result.loss):
        return Check(name=LOSS, outcome="fail", seen=f"The loss became {result.loss}")
    if not result.replicas_agree:
        seen = "The cards' copies of the model drifted apart: gradients were summed wrongly"
        return Check(name="collective.integrity", outcome="fail", seen=seen)
    return None
