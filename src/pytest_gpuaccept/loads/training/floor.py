"""The lowest acceptable speed of ResNet-50 training on a card."""

import re

from pytest_gpuaccept.limits.batches import default_batch
from pytest_gpuaccept.limits.floors import (
    MEASURED_FAIL,
    exemption,
    no_floor,
    peaks_of,
    share_of,
    tightened,
)
from pytest_gpuaccept.limits.measured import measured_speeds
from pytest_gpuaccept.limits.models import Model
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.record.reading import known_or

from .effort import effort_of
from .rules import SPEED, TrainingRun
from .speed import TimedTraining, timing_on_cpu

# Seconds an image = a / TFLOPS + b / (GB/s), fitted to published runs on one card without XLA.
# Each model was left out of the fit in turn, and then predicted with these errors:
#                     models  median  worst
#   TensorFlow fp16     11      14%    23%
#   TensorFlow fp32     11       5%    11%
#   PyTorch fp16        25       9%    55%
#   PyTorch fp32        25      12%    40%
_RESNET_FITS = {
    ("tensorflow", "fp16"): (0.0230, 0.799),
    ("tensorflow", "fp32"): (0.0142, 1.511),
    ("torch", "fp16"): (0.0211, 0.962),
    ("torch", "fp32"): (0.0061, 1.602),
}
_RESNET_MAX_GBPS = 3400  # faster memory no longer speeds training up
_SMALLEST_PUBLISHED_BATCH = 40
_JETSON = re.compile(r"\b(Thor|Orin)\b")  # its speed depends on the power mode that is chosen
_SLOWEST_POWER_MODE = 0.1  # of the warning level: a guess on the safe side
_OTHER_RELEASE_FAIL = 0.65  # of a speed that was measured under another release


def timing_of(card: Card, run: TrainingRun) -> TimedTraining | None:
    """Return a card's training speed with its floor, or None if too little was timed."""
    speed, setup = run.images_per_s, run.setup
    if speed is None:
        return None
    if setup.device == "cpu":
        return timing_on_cpu(speed, setup.variant)
    floor = resnet_floor(card, setup.framework, setup.precision, setup.batch_size, run.release)
    batch_share = min(1, setup.batch_size / _SMALLEST_PUBLISHED_BATCH)
    incomplete_below = _SLOWEST_POWER_MODE * batch_share
    return TimedTraining(speed, setup.variant, floor, effort_of(run.samples), incomplete_below)


def resnet_floor(
    card: Card,
    framework: str,
    precision: str,
    batch_size: int | None = None,
    release: str | None = None,
) -> Limit:
    """Return the floor of ResNet-50 training on one card, in images a second.

    It is predicted from published results. If the framework's version is given as `release`, the
    speeds in measured.csv may raise it. So give that only for our own training, run without XLA or
    a slower fall-back.
    """
    published = _predicted_resnet_floor(card, framework, precision, batch_size)
    if release is None:
        return published
    rows = measured_speeds(card, SPEED, precision, framework, batch_size)
    same_release = [row for row in rows if row.is_of_release(release)]
    if same_release:
        return tightened(card, published, same_release, fail=MEASURED_FAIL)
    return tightened(card, published, rows, fail=_OTHER_RELEASE_FAIL)


def expected_speed(
    card: Card, framework: str, precision: str, batch_size: int
) -> tuple[float, str] | None:
    """Return the images a second that one healthy card should reach, and how that is known.

    Return None if no speed is known or can be predicted for this card.
    """
    if exemption(card):
        return None
    for row in measured_speeds(card, SPEED, precision, framework, batch_size):
        return row.speed, f"measured on a healthy {row.model} at this batch"
    predicted = _predicted(card, framework, precision)
    if not predicted:
        return None
    return predicted, "predicted from published results, without XLA"


def _predicted(card: Card, framework: str, precision: str) -> float | None:
    peaks = peaks_of(card)
    tflops = peaks.fp32_tflops
    if precision == "fp16" and peaks.tensor_tflops:
        tflops = peaks.tensor_tflops
    if not tflops or not peaks.mem_gbps:
        return None
    a, b = _RESNET_FITS[framework, precision]
    return 1 / (a / tflops + b / min(peaks.mem_gbps, _RESNET_MAX_GBPS))


def _predicted_resnet_floor(
    card: Card, framework: str, precision: str, batch_size: int | None
) -> Limit:
    reason = exemption(card)
    if reason:
        return no_floor(reason)
    peaks = peaks_of(card)
    predicted = _predicted(card, framework, precision)
    if not predicted:
        return no_floor(
            "this model is not in gpuaccept's card table, "
            "and the card does not report its clocks and bus width"
        )
    basis = f"{predicted:.0f} images/s predicted for {framework} {precision}"
    fail, warn = (0.30, 0.50) if peaks.slot_powered else (0.45, 0.70)
    usual_batch = min(_SMALLEST_PUBLISHED_BATCH, default_batch(card, precision))
    if batch_size is not None and batch_size < usual_batch:
        return share_of(predicted, f"{basis}, extrapolated to a small batch", warn=warn)
    if _JETSON.search(known_or(card.name, "")):
        return share_of(predicted, f"{basis}, extrapolated to a Jetson", warn=warn)
    if peaks.slot_powered:
        basis += ", extrapolated to a low-power card"
    elif _has_resnet_results(peaks.model, framework, precision):
        basis += " from published results"
    else:
        basis += ", extrapolated from other models"
    return share_of(predicted, basis, fail=fail, warn=warn)


def _has_resnet_results(model: Model | None, framework: str, precision: str) -> bool:
    if model is None or "resnet" not in model.marks:
        return False
    if framework == "tensorflow" and model.capability >= (8, 9):
        return (model.name, precision) == ("GeForce RTX 4090", "fp16")
    return True
