"""Times cuBLAS without our verifying kernels, to tell a slow card from slowness in our own code."""

from collections.abc import Iterator

from pytest_gpuaccept.loads.cuda.device import Device, seconds_each, usable_bytes
from pytest_gpuaccept.loads.errors import SoftwareError

from . import Precision
from .gemm import precisions_of
from .multiplier import Multiplier, Shape, has_slow_fp64
from .precisions import EXTRA_PRECISIONS

_USUAL_SIDE = 8192  # of the square product that benchmarks time


def product_tflops() -> Iterator[tuple[Precision, float]]:
    """Yield cuBLAS's speed in each precision that it offers."""
    for precision in precisions_of(Device()):
        try:
            yield precision, best_tflops(precision)
        except SoftwareError:
            if precision not in EXTRA_PRECISIONS:
                raise


def best_tflops(precision: Precision, least_s: float = 0.1) -> float:
    """Return cuBLAS's TFLOPS without our verifying kernels.

    It is the better of two timings: with the matrix shape of our own load, and with a square one.
    """
    ours = Shape.for_card(Device(), precision)
    side = min(_USUAL_SIDE, 4 * ours.side)
    if precision == "fp64" and has_slow_fp64():
        side = ours.side  # a larger square could take seconds
    room = usable_bytes(Device()) // 2
    while side > ours.side and Shape(side, side).most_bytes(precision) > room:
        side //= 2
    return max(_tflops(precision, shape, least_s) for shape in (ours, Shape(side, side)))


def _tflops(precision: Precision, shape: Shape, least_s: float) -> float:
    with Device() as device:
        multiplier = Multiplier.random(device, precision, shape)
        out = multiplier.new_product()
        return shape.flop / seconds_each(device, lambda: multiplier.queue(out), least_s) / 1e12
