"""Training of a decoder-only transformer under PyTorch, which only the worker imports."""

from collections.abc import Generator
from typing import Literal

from msgspec import Struct

from pytest_gpuaccept.loads.training.results import Replayed
from pytest_gpuaccept.loads.training.setup import ReplayPlan, TrainingSetup

from .shape import DecoderShape

SPEED, FLOPS = "transformer.speed", "transformer.flops"
PLAN = ReplayPlan(cycle_steps=6)  # a step takes most of a second, and a restart a fortieth of one


class DecoderSetup(Struct, frozen=True, kw_only=True):
    """The settings of the transformer's training."""

    device: Literal["gpu", "cpu"] = "gpu"
    replay: ReplayPlan | None = PLAN
    shape: DecoderShape | None = None  # by default, what fills the card

    @property
    def framework(self) -> TrainingSetup:
        """A TrainingSetup that names PyTorch and this device, for helpers shared with ResNet-50."""
        return TrainingSetup(framework="torch", device=self.device)


class DecoderWindow(Struct, frozen=True, kw_only=True):
    """One timed stretch of the transformer's training. `loss` is the last step's."""

    shape: DecoderShape
    steps: int
    seconds: float
    loss: float
    is_shrunk: bool  # memory ran out at the shape that suits the card
    versions: dict[str, str]
    replayed: Replayed | None

    @property
    def tokens_per_s(self) -> float:
        return self.steps * self.shape.tokens / self.seconds


def train(setup: DecoderSetup, steps: int | None = None) -> Generator[DecoderWindow, None, None]:
    """Train the transformer without end, and yield its speed and loss about once a second.

    Given `steps`, stop after that many steps, and yield a result for each step.
    """
    from pytest_gpuaccept.loads.training.backend import load_backend

    load_backend("torch")  # it says how to mend an installation that cannot be imported
    from . import loop

    yield from loop.train(setup, steps)
