"""`gpuaccept bench --speedup`: times the same computations on the card and in numpy on the CPU."""

import timeit
from collections.abc import Callable, Generator
from contextlib import closing

from msgspec import Struct

from pytest_gpuaccept.loads.cuda.failures import translated
from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.loads.products import burn

_CPU_MATRIX_SIZE = 2048


class Pair(Struct, frozen=True):
    """One computation's speed on the card and on the CPU, in the unit that `work` names.

    Copies to and from the card are not timed.
    """

    work: str
    on_card: float
    on_cpu: float


def kernel_speeds() -> Generator[Pair, None, None]:
    with translated():
        yield _power()
        yield _matrix_product()


def _power() -> Pair:
    import numpy as np
    from numba import cuda

    from pytest_gpuaccept.loads.compute import arithmetic
    from pytest_gpuaccept.loads.cuda import kernels
    from pytest_gpuaccept.loads.cuda.device import Device

    with Device() as device:
        count = min(arithmetic.POWER_ELEMENTS, device.free_bytes // 64)
        base, exponent = arithmetic.power_operands(count)
        operands = cuda.to_device(base), cuda.to_device(exponent)
        found = kernels.power()(*operands)  # compiles it
        stopwatch = device.stopwatch()
        with stopwatch.running():
            kernels.power()(*operands, out=found)
        card_s = stopwatch.seconds()
        expected = np.empty_like(base)
        cpu_s = _best_s(lambda: np.power(base, exponent, out=expected))
        # Here the CPU's answer is float32 too, so each side has its own rounding.
        if not np.allclose(found.copy_to_host(), expected, 2 * arithmetic.POWER_TOLERANCE, 0):
            raise CudaError("the card's results for elementwise x**y differ from the CPU's")
    return Pair("power kernel, million elements/s", count / card_s / 1e6, count / cpu_s / 1e6)


def _matrix_product() -> Pair:
    import numpy as np

    with closing(burn("fp32")) as load:
        runs = next(load), next(load)  # the first also raises the clocks
    if any(run.wrong for run in runs):
        raise CudaError("a matrix product on the card was wrong")
    matrix = np.random.default_rng(0).random((_CPU_MATRIX_SIZE,) * 2, np.float32)
    cpu_gflops = 2 * _CPU_MATRIX_SIZE**3 / _best_s(lambda: matrix @ matrix) / 1e9
    return Pair("matrix product, fp32 GFLOPS", runs[-1].tflops * 1e3, cpu_gflops)


def _best_s(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))
