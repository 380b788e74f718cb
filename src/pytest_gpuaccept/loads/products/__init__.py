"""Matrix products whose results are all verified: a test of each precision, the burn, power steps.

Products are deep and narrow, such as 3,584 x 3,584 x 65,536 in fp16 for 132 SMs, because comparing
costs in proportion to the output. They take at most a quarter of free memory. The host keeps a
batch queued ahead, so it never stalls the card. FP8 and INT8 are timed on integers, and the other
precisions on random operands. operands.py derives the CPU's check and its tolerances.
"""

from collections.abc import Generator
from typing import Any

from msgspec import Struct

from pytest_gpuaccept.loads.job import CudaTask

from .precisions import Precision as Precision


class Gemm(Struct, frozen=True):
    """The result of a series of matrix products.

    Each product is a square matrix of `size` rows. `wrong` counts those that were wrong.
    """

    precision: Precision
    size: int
    products: int
    wrong: int
    tflops: float  # the time of checking included; 0 for a pause
    detail: str = ""
    refusal: str = ""  # why the library would not work in one of the extra precisions


check_gemm = CudaTask[Generator[Gemm, None, None]]("products.gemm:check_precisions")
burn = CudaTask[Generator[Gemm, None, None]]("products.gemm:burn")
under_burn = CudaTask[Generator[tuple[Any, Gemm], None, None]]("products.gemm:under_burn")
pulse_burn = CudaTask[Generator[Gemm, None, None]]("products.gemm:pulse_burn")
unchecked_tflops = CudaTask[Generator[tuple[Precision, float], None, None]](
    "products.unchecked:product_tflops"
)
