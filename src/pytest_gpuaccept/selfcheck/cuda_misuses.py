"""`gpuaccept hardware-check`: makes invalid CUDA and cuBLAS calls, and collects the error codes.

None of them makes the card fault: that would leave an Xid in the machine's log, and some sites
drain a node for an Xid.
"""

from collections.abc import Iterator
from ctypes import byref, c_float, c_void_p
from typing import Any

from cuda.bindings import driver

from pytest_gpuaccept.loads.cuda.device import MIB, STREAM, Device, device_count
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.products import cublas


def cuda_misuses() -> Iterator[tuple[str, int]]:
    for name, (result, *_) in _driver_calls():
        yield f"CUDA: {name}", int(result)
    for name, status in _cublas_calls():
        yield f"cuBLAS: {name}", status


def _driver_calls() -> Iterator[tuple[str, Any]]:
    yield "version before init", driver.cuDriverGetVersion()
    yield "count before init", driver.cuDeviceGetCount()
    count = device_count()
    yield "ordinal past the last", driver.cuDeviceGet(count)
    yield "allocate with no context", driver.cuMemAlloc(MIB)
    yield "synchronize with no context", driver.cuCtxSynchronize()
    with Device() as device:
        buffer, host = device.allocate(2 * MIB), device.pinned_words(MIB).ctypes.data
        yield "allocate nothing", driver.cuMemAlloc(0)
        yield "allocate a pebibyte", driver.cuMemAlloc(1 << 50)
        yield "free the middle of a buffer", driver.cuMemFree(buffer.address + 512)
        yield "copy in past the end", driver.cuMemcpyHtoD(buffer.address, host, 4 * MIB)
        yield "copy out past the end", driver.cuMemcpyDtoH(host, buffer.address, 4 * MIB)
        yield "set past the end", driver.cuMemsetD8Async(buffer.address, 0, 4 * MIB, STREAM)
        watch = device.stopwatch()
        yield "time between unrecorded events", driver.cuEventElapsedTime(watch.start, watch.end)
        yield "wait for an unrecorded event", driver.cuEventSynchronize(watch.end)
        yield "peer access to itself", driver.cuCtxEnablePeerAccess(device.context, 0)
        yield "synchronize after all that", driver.cuCtxSynchronize()


def _cublas_calls() -> Iterator[tuple[str, int]]:
    try:
        library = cublas.library()
    except SoftwareError:
        return
    with Device() as device:
        handle, address = c_void_p(), device.allocate(MIB).address
        yield "create", library.cublasCreate_v2(byref(handle))
        device.callback(library.cublasDestroy_v2, handle)

        def multiply(using: c_void_p | None, leading: int, b_type: int) -> int:
            sizes = (cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, 64, 64, 64)
            a, b = (address, cublas.CUDA_R_32F, leading), (address, b_type, 64)
            out = (byref(c_float(0)), address + MIB // 2, cublas.CUDA_R_32F, 64)
            how = (cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT)
            return int(library.cublasGemmEx(using, *sizes, byref(c_float(1)), *a, *b, *out, *how))

        yield "null handle", multiply(None, 64, cublas.CUDA_R_32F)
        yield "leading dimension too small", multiply(handle, 32, cublas.CUDA_R_32F)
        yield "operands of unlike types", multiply(handle, 64, cublas.CUDA_R_16F)
