"""The few calls of cuBLAS that a matrix product needs (cublas_api.h, library_types.h)."""

import ctypes
import functools
import os
from ctypes import POINTER, byref, c_double, c_float, c_int, c_void_p
from typing import Any

from pytest_gpuaccept.loads.cuda import libraries
from pytest_gpuaccept.loads.cuda.device import CUDA_MAJOR, Buffer, Device, driver_version
from pytest_gpuaccept.loads.cuda.failures import OUT_OF_MEMORY
from pytest_gpuaccept.loads.errors import CudaError, SoftwareError

from .precisions import EXTRA_PRECISIONS, Precision

_MATRIX = (c_void_p, c_int, c_int)  # address, element type, leading dimension
SIGNATURES: libraries.Signatures = {
    "cublasGetProperty": (c_int, (c_int, POINTER(c_int))),
    "cublasCreate_v2": (c_int, (POINTER(c_void_p),)),
    "cublasDestroy_v2": (c_int, (c_void_p,)),
    "cublasGemmEx": (
        c_int,
        (c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
    ),
}

MAJOR_VERSION = 0
CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF = 0, 2, 14
CUDA_R_64F, CUDA_R_8I, CUDA_R_32I, CUDA_R_8F_E4M3 = 1, 3, 10, 28
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I = 70, 72
CUBLAS_GEMM_DEFAULT = -1
STATUSES = {
    1: "CUBLAS_STATUS_NOT_INITIALIZED",
    3: "CUBLAS_STATUS_ALLOC_FAILED",
    7: "CUBLAS_STATUS_INVALID_VALUE",
    8: "CUBLAS_STATUS_ARCH_MISMATCH",
    11: "CUBLAS_STATUS_MAPPING_ERROR",
    13: "CUBLAS_STATUS_EXECUTION_FAILED",
    14: "CUBLAS_STATUS_INTERNAL_ERROR",
    15: "CUBLAS_STATUS_NOT_SUPPORTED",
}

# The types of the operands, the result, the sums, and the two scalars.
_TYPES: dict[Precision, tuple[int, int, int, Any]] = {
    "fp16": (CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, c_float),
    "bf16": (CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, c_float),
    "tf32": (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, c_float),
    "fp32": (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, c_float),
    "fp64": (CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, c_double),
    "int8": (CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, c_int),
}
_ADVICE = (
    "cuBLAS comes with a framework such as PyTorch, and not with our cu12 or cu13 extra. "
    f"To add it alone, run: pip install {libraries.wheel_name('cublas')}"
)


@functools.cache
def library() -> ctypes.CDLL:
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)  # it would make a healthy card's TF32 look slow
    loaded = libraries.load("cublas", f"libcublas.so.{CUDA_MAJOR}", SIGNATURES)
    if loaded is None:
        raise SoftwareError(f"cuBLAS is not installed. {_ADVICE}")
    return loaded


class Caller:
    """Calls cuBLAS on one card, and raises SoftwareError or CudaError for a bad status."""

    def __init__(self, device: Device, loaded: ctypes.CDLL, precision: Precision) -> None:
        self._device, self._library, self._precision = device, loaded, precision
        self.has_multiplied, major = False, c_int()
        self("cublasGetProperty", MAJOR_VERSION, byref(major))
        if major.value > driver_version()[0] or (major.value >= 13 and device.capability < (7, 5)):
            raise SoftwareError(f"cuBLAS {major.value} is too new for this machine. {_ADVICE}")

    def __call__(self, function: str, *arguments: Any) -> None:
        self._device.activate()
        status = getattr(self._library, function)(*arguments)
        if not status:
            return
        self._device.synchronize()  # where the card has faulted, the driver's error says more
        name = STATUSES.get(status, f"status {status}")
        message = f"{function} gave {name}"
        if name.endswith("ALLOC_FAILED"):
            raise CudaError(message, OUT_OF_MEMORY)
        if self._precision in EXTRA_PRECISIONS and not self.has_multiplied:
            # The card still answers, so whatever the status, the library has no kernel for this.
            raise SoftwareError(
                f"{message}. A newer cuBLAS may offer {self._precision} products on this card."
            )
        if name.endswith(("NOT_INITIALIZED", "INVALID_VALUE", "ARCH_MISMATCH", "NOT_SUPPORTED")):
            raise SoftwareError(f"{message}: this cuBLAS cannot work with this card. {_ADVICE}")
        raise CudaError(message)


class GemmEx:
    """Multiplies matrices of one precision and shape with cublasGemmEx, until the Device closes."""

    def __init__(self, device: Device, precision: Precision, side: int, depth: int) -> None:
        self._types, self._side, self._depth = _TYPES[precision], side, depth
        self._call, self._handle = Caller(device, library(), precision), c_void_p()
        self._call("cublasCreate_v2", byref(self._handle))
        device.callback(library().cublasDestroy_v2, self._handle)

    def multiply(self, a: Buffer, b: Buffer, out: Buffer) -> None:
        """Queue `out = a @ b.T`, all in row-major order, with operands of side x depth.

        Both operands then run along the depth, which is the layout that tensor cores read fastest.
        """
        operand_type, result_type, compute_type, scalar = self._types
        side, depth = self._side, self._depth
        self._call(
            "cublasGemmEx",
            self._handle,
            *(CUBLAS_OP_T, CUBLAS_OP_N, side, side, depth),
            byref(scalar(1)),
            *(b.address, operand_type, depth),  # cuBLAS is column-major, so b comes first
            *(a.address, operand_type, depth),
            byref(scalar(0)),
            *(out.address, result_type, side),
            *(compute_type, CUBLAS_GEMM_DEFAULT),
        )
        self._call.has_multiplied = True
