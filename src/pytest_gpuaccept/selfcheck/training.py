"""`gpuaccept hardware-check`: steps that time our training with and without its checks.

One also compares its speed with torchvision's.
"""

from contextlib import closing
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Literal

from msgspec.structs import replace

from pytest_gpuaccept.loads import training, transformer
from pytest_gpuaccept.loads.training.loop import release_memory
from pytest_gpuaccept.loads.training.results import Window
from pytest_gpuaccept.loads.training.setup import ReplayPlan, TrainingSetup, default_setup
from pytest_gpuaccept.probes.system import is_simulation

from .alternation import alternate
from .steps import StepCheck, StepInput, not_measured
from .torch_peers import lack_of_peer, torchvision_images_per_s

_DEVICE, _ROUNDS = ("cpu", 1) if is_simulation() else ("cuda", 2)
_beside_unchecked = partial(alternate, peer="the same unchecked", target=0.97, rounds=_ROUNDS)


def _windows(given: StepInput) -> int:
    return max(1, round(4 * given.round_s))


def _images_per_s(setup: TrainingSetup, given: StepInput) -> list[float]:
    with closing(training.train(setup, prove_learning=False)) as load:
        windows = islice(load, _windows(given))
        return [fmean(x.images_per_s for x in windows if isinstance(x, Window))]


def replay_ratio(given: StepInput) -> StepCheck:
    """Compare ResNet-50's training speed with and without the check that steps repeat exactly."""
    lack = lack_of_peer("torch", _DEVICE)
    if lack:
        return not_measured(lack)
    unchecked = default_setup(given.cards[0], "torch")
    return _beside_unchecked(
        partial(_images_per_s, replace(unchecked, replay=ReplayPlan()), given),
        partial(_images_per_s, unchecked, given),
        units=[f"images/s ({unchecked.variant})"],
    )


def transformer_ratio(given: StepInput) -> StepCheck:
    """Compare the transformer's training speed with and without the check that steps repeat."""
    lack = lack_of_peer("torch", _DEVICE)
    if lack:
        return not_measured(lack)
    device: Literal["cpu", "gpu"] = "cpu" if is_simulation() else "gpu"
    checked = transformer.DecoderSetup(device=device)

    def speed(setup: transformer.DecoderSetup) -> list[float]:
        with closing(transformer.train(setup)) as load:
            return [fmean(x.shape.tflops(x.tokens_per_s) for x in islice(load, _windows(given)))]

    unchecked = replace(checked, replay=None)
    return _beside_unchecked(partial(speed, checked), partial(speed, unchecked), units=["TFLOPS"])


def resnet_ratio(given: StepInput) -> StepCheck:
    """Compare the training speed of our ResNet-50, with its checks on, with torchvision's."""
    lack = lack_of_peer("torchvision", _DEVICE)
    if lack:
        return not_measured(lack)
    setup = replace(default_setup(given.cards[0], "torch"), data_format="NHWC", replay=ReplayPlan())

    def theirs() -> list[float]:
        speed = torchvision_images_per_s(setup, 4 * given.round_s)
        release_memory("torch")
        return [speed]

    ours, units = partial(_images_per_s, setup, given), [f"images/s ({setup.variant})"]
    return alternate(ours, theirs, peer="torchvision", units=units, target=1.0, rounds=2)
