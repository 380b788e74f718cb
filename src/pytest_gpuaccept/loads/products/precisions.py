"""Which precisions a card multiplies in, and how the soak's burn shares its time among them."""

import math
from collections.abc import Sequence
from typing import Literal

Precision = Literal["fp16", "bf16", "tf32", "fp32", "fp8", "fp64", "int8"]

# A spec's floor and the comparison with peers apply to the fastest precision that is not one of
# these. If cuBLAS refuses one of these, it is left untested and the verdict does not change.
EXTRA_PRECISIONS: tuple[Precision, ...] = ("fp64", "int8", "fp8")

_ON_TENSOR_CORES: tuple[Precision, ...] = ("fp16", "bf16", "tf32", "fp8")
_LEAST_CAPABILITY: dict[Precision, tuple[int, int]] = {
    "fp16": (7, 0),
    "bf16": (8, 0),
    "tf32": (8, 0),
    "fp32": (0, 0),
    "fp64": (0, 0),
    "int8": (6, 1),  # by the DP4A instruction, where there are no integer tensor cores
    "fp8": (8, 9),
}
# An SM has 2 or 4 double-precision units, good for 13 GFLOPS at most, or else 32 or more.
_SLOW_FP64_TFLOPS_PER_SM = 0.025
_OPENING_SHARE, _OTHERS_SHARE = 0.4, 0.4
_LEAST_TURN_S = 1.0


def precisions_for(capability: tuple[int, int], *, tensor_cores: bool) -> list[Precision]:
    """Return the precisions that such a card supports, the one that heats it most first."""
    return [
        precision
        for precision, least in _LEAST_CAPABILITY.items()
        if capability >= least and (tensor_cores or precision not in _ON_TENSOR_CORES)
    ]


def is_slow_fp64(tflops: float, sm_count: int) -> bool:
    """Whether this speed is that of a card that was built with few double-precision units."""
    return tflops < _SLOW_FP64_TFLOPS_PER_SM * sm_count


def burn_turns(others: Sequence[Precision], seconds: float) -> list[tuple[Precision | None, float]]:
    """Divide a burn among precisions. Return each turn's precision and its end, in seconds.

    The precision that heats the card most, given as None, comes first to reach a steady
    temperature, and last, without an end, to leave the card hot. If the `others` would get under a
    second each, they are left out.
    """
    turn_s = _OTHERS_SHARE * seconds / len(others)
    order = [None, *others] if turn_s >= _LEAST_TURN_S else []
    turns = [(x, _OPENING_SHARE * seconds + n * turn_s) for n, x in enumerate(order)]
    return [*turns, (None, math.inf)]
