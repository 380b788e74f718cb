"""Formats `gpuaccept bench`'s output as tf_cnn_benchmarks does, for scripts that read it."""

import math
import statistics
from collections import deque

from pytest_gpuaccept.loads.training.floor import expected_speed
from pytest_gpuaccept.loads.training.results import TimedStep
from pytest_gpuaccept.loads.training.setup import FRAMEWORK_NAMES, TrainingSetup
from pytest_gpuaccept.record.card import Card

from .request import Request, epochs

STEP_HEADING = "Step\tImg/sec\ttotal_loss"
RULE = "-" * 64

_MAD_TO_DEVIATION = 1.4826
_JITTER_STEPS = 1000  # a run of 90 epochs has over a million


def heading(request: Request, setup: TrainingSetup, version: str, steps: int) -> list[str]:
    global_batch = setup.batch_size * setup.replicas
    precision = f"{setup.precision}, XLA" if setup.xla else setup.precision
    fields = (
        (f"{FRAMEWORK_NAMES[setup.framework]}:", version),
        ("Model:", "resnet50"),
        ("Dataset:", "imagenet (synthetic)"),
        ("Mode:", "training"),
        ("Batch size:", f"{global_batch} global"),
        ("", f"{setup.batch_size} per device"),
        ("Num batches:", steps),
        ("Num epochs:", f"{epochs(steps * global_batch):.2f}"),
        ("Devices:", [f"/{setup.device}:{index}" for index in range(setup.replicas)]),
        ("Data format:", setup.data_format),
        ("Precision:", precision),
        ("Optimizer:", request.optimizer),
        ("Variables:", "replicated"),
    )
    return [*(f"{label:13}{value}" for label, value in fields), "=" * 10]


class StepSpeeds:
    """Keeps the mean, standard error and jitter of the images/sec of the timed steps."""

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._recent: deque[float] = deque(maxlen=_JITTER_STEPS)
        self._seconds = self._sum = self._squares = 0.0

    def add(self, step: TimedStep) -> None:
        speed = step.batch_size * self._replicas / step.seconds
        self._recent.append(speed)
        self._seconds += step.seconds
        self._sum += speed
        self._squares += speed**2

    def line(self, last: TimedStep) -> str:
        count = last.number
        mean = count * last.batch_size * self._replicas / self._seconds
        variance = max(self._squares / count - (self._sum / count) ** 2, 0.0)
        median = statistics.median(self._recent)
        jitter = _MAD_TO_DEVIATION * statistics.median(abs(x - median) for x in self._recent)
        figures = f"{mean:.1f} +/- {math.sqrt(variance / count):.1f} (jitter = {jitter:.1f})"
        return f"{count}\timages/sec: {figures}\t{last.loss:.3f}"


def expectation(cards: list[Card], request: Request, setup: TrainingSetup, measured: float) -> str:
    """Return a line that compares the measured speed with what healthy cards should reach."""
    found = [expected_speed(x, setup.framework, setup.precision, request.batch_size) for x in cards]
    if not all(found):
        return "expected images/sec: not known for this card"
    each, basis = min(filter(None, found))  # replicas wait for the slowest
    total = each * len(cards)
    if len(cards) > 1:
        basis += f", times {len(cards)} cards; healthy machines reach at least 0.44 of this total"
    line = f"expected images/sec: about {total:.0f} ({basis})"
    if setup.device == "gpu":
        line += f"; measured: {measured / total:.0%} of that"
    return line
