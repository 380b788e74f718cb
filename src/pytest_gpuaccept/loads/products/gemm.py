"""The worker's matrix loads: a test of each precision, and a steady or pulsed burn."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from pytest_gpuaccept.limits.tensor_cores import has_tensor_cores
from pytest_gpuaccept.loads.cuda.device import Device
from pytest_gpuaccept.loads.errors import SoftwareError

from . import Gemm, Precision
from .multiplier import Multiplier, Products, Shape
from .operands import exact_operands
from .precisions import EXTRA_PRECISIONS, precisions_for

T = TypeVar("T")

LEAST_PRODUCTS = 1000  # shared by the precisions that are not extra
_LEAST_EXTRA_PRODUCTS = 200  # in each of those that are
_EXACT_DEPTH = 512
_PULSE_DEPTH = 32768  # a pulse cannot end within a product, so deeper ones would blur its edges
_WARM_UP_S, _TIMED_S, _REPORT_S = 0.1, 0.2, 0.5


def precisions_of(device: Device) -> list[Precision]:
    """Return the precisions that the card can multiply in, the one that heats it most first."""
    tensor_cores = has_tensor_cores(device.capability, device.name)
    return precisions_for(device.capability, tensor_cores=tensor_cores)


def check_precisions() -> Iterator[Gemm]:
    """Verify and time matrix products in each of the card's precisions, and yield each result."""
    precisions = precisions_of(Device())
    share = math.ceil(LEAST_PRODUCTS / len(set(precisions).difference(EXTRA_PRECISIONS)))
    for precision in precisions:
        count = _LEAST_EXTRA_PRODUCTS if precision in EXTRA_PRECISIONS else share
        runs = list(_until_refused(precision, _check(precision, count)))
        yield Gemm(
            precision,
            runs[-1].size,
            products=sum(run.products for run in runs),
            wrong=sum(run.wrong for run in runs),
            tflops=runs[-1].tflops,
            detail="; ".join(dict.fromkeys(run.detail for run in runs if run.detail)),
            refusal=runs[-1].refusal,
        )


def _check(precision: Precision, count: int) -> Iterator[Gemm]:
    """Verify at least `count` small, exact products in one precision, and then time large ones."""
    shallow = Shape.for_card(Device(), precision).no_deeper_than(_EXACT_DEPTH)
    for operands in exact_operands(precision, shallow.side, shallow.depth):
        with Device() as device:
            products = Products(Multiplier(device, precision, shallow, operands))
            products.run(0, at_least=math.ceil(count / 2))
            products.finish()
            yield products.report()
    with Device() as device:
        products = _random_products(device, precision)
        products.run(_WARM_UP_S)
        yield products.report()
        products.run(_TIMED_S)
        products.finish()
        yield products.report()


def _until_refused(precision: Precision | None, runs: Iterator[Gemm]) -> Iterator[Gemm]:
    """Yield the results. If cuBLAS refuses fp64, int8 or fp8, end with a result that says so."""
    try:
        yield from runs
    except SoftwareError as error:
        if precision is None or precision not in EXTRA_PRECISIONS:
            raise
        yield Gemm(precision, 0, 0, 0, 0.0, refusal=str(error))


def _random_products(device: Device, precision: Precision | None) -> Products:
    precision = precision or precisions_of(device)[0]
    if precision not in precisions_of(device):
        raise SoftwareError(f"This card has no {precision} tensor cores.")
    return Products(Multiplier.random(device, precision))


def burn(precision: Precision | None = None) -> Iterator[Gemm]:
    """Multiply matrices without end, and yield the speed and errors about twice a second.

    The default precision is the one that heats the card most.
    """
    yield from _until_refused(precision, _burn(precision))


def _burn(precision: Precision | None) -> Iterator[Gemm]:
    with Device() as device:
        products = _random_products(device, precision)
        while True:
            products.run(_REPORT_S)
            yield products.report()


def under_burn(
    work: Callable[..., Generator[T, None, None]], *args: object
) -> Iterator[tuple[T, Gemm]]:
    """Run the generator `work` while another thread runs the burn on the same card.

    Yield each of its results with the burn's latest report. The burn uses the default CUDA stream,
    so `work` needs its own. The burn queues no more products while this generator is paused.
    """
    has_result = threading.Event()

    def keep_burning() -> None:
        while not has_result.is_set():
            products.run(0, at_least=1)

    with Device() as device, closing(work(*args)) as results, ThreadPoolExecutor(1) as thread:
        products = _random_products(device, None)
        result = next(results, None)  # it loads its code and takes its memory undisturbed
        while result is not None:
            yield result, products.report()
            has_result.clear()
            burning = thread.submit(keep_burning)
            try:
                result = next(results, None)
            finally:
                has_result.set()
            burning.result()


def pulse_burn(*periods_s: float) -> Iterator[Gemm]:
    """Switch the card between full load and idle in a square wave, and yield reports without end.

    It multiplies matrices in the first half of each period. Periods follow `time.monotonic()`, so
    all cards switch together. Each of `periods_s` is used in turn for as long as the longest lasts,
    so the others must divide the longest.
    """
    with Device() as device:
        precision = precisions_of(device)[0]
        shape = Shape.for_card(device, precision).no_deeper_than(_PULSE_DEPTH)
        products = Products(Multiplier.random(device, precision, shape))
        while True:
            report_at = time.monotonic() + _REPORT_S
            while (now := time.monotonic()) < report_at:
                period_s = periods_s[int(now // max(periods_s)) % len(periods_s)]
                into_s = now % period_s
                if into_s < period_s / 2:
                    batch_s = min(0.02, period_s / 20)  # it falls idle at most two batches late
                    products.run(min(period_s / 2 - into_s, report_at - now), batch_s)
                else:
                    products.finish()
                    wake_at = min(now - into_s + period_s, report_at)
                    time.sleep(max(0, wake_at - time.monotonic()))
            yield products.report()
