"""The results that a training worker sends back to the run."""

import math
from typing import Literal

from msgspec import Struct

# What is fingerprinted: a replica's own gradients, their sum, and at a cycle's end the weights.
ChecksumStage = Literal["gradients", "sum", "weights"]


class Difference(Struct, frozen=True):
    """Where a repeated cycle of training first gave other bits than before. Steps count from 1."""

    seed: int
    step: int
    stage: ChecksumStage
    replicas: tuple[int, ...]

    def __str__(self) -> str:
        where = f"at step {self.step} of seed {self.seed}"
        if self.stage == "sum":
            return f"{where} each card reproduced its gradients, but their sum differed"
        return f"{where} the {self.stage} differed from an earlier run of the same step"


class Replayed(Struct, frozen=True, kw_only=True):
    """What repeating the training has verified, and found different, since the last report."""

    conditions: str  # everything besides the seed on which the bits may depend
    verified: int  # steps that were found equal to the same step of another cycle
    repeated: dict[int, str]  # by seed, the fingerprint of a whole cycle that came twice
    differences: tuple[Difference, ...] = ()
    may_vote: bool = True  # not if memory ran short, which can change an algorithm
    # The replicas on which it may have run short unseen.
    near_memory_limit: tuple[int, ...] = ()


class Refusal(Struct, frozen=True):
    """Why TensorFlow would not train under op determinism."""

    why: str


class Smoke(Struct, frozen=True, kw_only=True):
    """The result of a framework's smoke test, which multiplies a matrix by its inverse.

    `error` is the largest distance from the identity matrix.
    """

    device: str
    on_card: bool  # on the device that the setup asked for
    error: float
    tolerance: float
    versions: dict[str, str]


class Learning(Struct, frozen=True):
    """The loss before each of the first steps on one fixed, seeded batch."""

    losses: tuple[float, ...]

    @property
    def remaining(self) -> float:
        """The share of the first loss that is left at the end; NaN if any loss is not finite.

        Momentum overshoots, so the end is the best of the last three steps.
        """
        if not all(map(math.isfinite, self.losses)) or self.losses[0] <= 0:
            return math.nan
        return min(self.losses[-3:]) / self.losses[0]


class Window(Struct, frozen=True, kw_only=True):
    """The speed of one timed stretch of training. `loss` is the last step's, with weight decay."""

    images_per_s: float  # of all replicas together
    steps: int
    seconds: float
    loss: float
    batch_size: int  # below the setup's if memory ran out
    on_card: bool
    replicas_agree: bool
    notes: tuple[str, ...] = ()  # slower ways that had to be taken, and why
    replayed: Replayed | None = None


class TimedStep(Struct, frozen=True, kw_only=True):
    """The time and loss of one training step.

    With N warm-up steps, `number` runs from 1 - N to 0 for those, and from 1 for the rest.
    """

    number: int
    seconds: float
    loss: float
    batch_size: int
    replayed: Replayed | None = None
