"""The few calls of NCCL that a sum over one machine's cards needs (nccl.h)."""

import functools
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from pytest_gpuaccept.loads.cuda import libraries
from pytest_gpuaccept.loads.cuda.device import STREAM, Buffer, Device
from pytest_gpuaccept.loads.errors import CudaError, SoftwareError

SIGNATURES: libraries.Signatures = {
    "ncclGetVersion": (c_int, (POINTER(c_int),)),
    "ncclGetErrorString": (c_char_p, (c_int,)),
    "ncclGetLastError": (c_char_p, (c_void_p,)),
    "ncclCommInitAll": (c_int, (POINTER(c_void_p), c_int, POINTER(c_int))),
    "ncclCommDestroy": (c_int, (c_void_p,)),
    "ncclCommAbort": (c_int, (c_void_p,)),
    "ncclGroupStart": (c_int, ()),
    "ncclGroupEnd": (c_int, ()),
    "ncclAllReduce": (c_int, (c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p)),
}

NCCL_FLOAT32, NCCL_SUM = 7, 0
NCCL_SYSTEM_ERROR, NCCL_INTERNAL_ERROR, NCCL_INVALID_ARGUMENT, NCCL_INVALID_USAGE = 2, 3, 4, 5
# How NCCL words a CUDA error that comes from its own build and not from a card.
_UNSUITED = ("driver version is insufficient", "no kernel image", "named symbol not found")
# And one that comes from a sandbox, a vGPU or another process.
_REFUSED = ("OS call failed", "operation not supported", "out of memory")
# Each link of a ring through the host takes a buffer in /dev/shm for each channel, and NCCL makes
# at least two channels (2.28.9, transport/shm.cc). NCCL_SHM_DISABLE=1 would take more: 34 MB.
_LEAST_SHARED_BYTES_A_CARD = 2 * 9_637_888


class HostRefusedError(SoftwareError):
    """NCCL lacks something on the host: shared memory, sockets, or a sandbox's permission."""


def least_shared_bytes(cards: int) -> int:
    """Return the fewest bytes of /dev/shm that NCCL needs for cards with no peer access."""
    return cards * _LEAST_SHARED_BYTES_A_CARD


@functools.cache
def library() -> Any:
    """Return NCCL's library, or None where it is not installed."""
    return libraries.load("nccl", "libnccl.so.2", SIGNATURES)


def version() -> str:
    code = c_int()
    _call("ncclGetVersion", byref(code))
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"


class Communicators:
    """NCCL communicators for CUDA's first devices, one rank each, all used from one thread."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._ranks = (c_void_p * len(devices))()
        _call("ncclCommInitAll", self._ranks, len(devices), None)

    def __enter__(self) -> "Communicators":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # Destroying waits for queued work, which after an error may never end.
        release = library().ncclCommAbort if error_type else library().ncclCommDestroy
        for rank in self._ranks:
            release(rank)

    def queue_sum(self, sources: Sequence[Buffer], targets: Sequence[Buffer]) -> None:
        _call("ncclGroupStart")
        for rank, source, target in zip(self._ranks, sources, targets, strict=True):
            source.device.activate()
            floats = (source.address, target.address, source.size // 4, NCCL_FLOAT32)
            _call("ncclAllReduce", *floats, NCCL_SUM, rank, STREAM)
        _call("ncclGroupEnd")


def _call(function: str, *arguments: Any) -> None:
    result = getattr(library(), function)(*arguments)
    if not result:
        return
    words = (library().ncclGetErrorString(result), library().ncclGetLastError(None))
    message = f"{function} failed: {b': '.join(filter(None, words)).decode(errors='replace')}"
    misused = result in (NCCL_INVALID_ARGUMENT, NCCL_INVALID_USAGE)
    if misused or any(phrase in message for phrase in _UNSUITED):
        advice = f"pip install --upgrade {libraries.wheel_name('nccl')}"
        raise SoftwareError(f"{message}. This NCCL does not suit this machine; try: {advice}")
    of_the_host = result in (NCCL_SYSTEM_ERROR, NCCL_INTERNAL_ERROR)  # sockets, /dev/shm or /sys
    if of_the_host or any(phrase in message for phrase in _REFUSED):
        advice = "NCCL_DEBUG=INFO will say why"
        if "/dev/shm" in message:
            advice = "give NCCL more of /dev/shm, as with Docker's --shm-size=1g"
        raise HostRefusedError(f"{message}. NCCL cannot run here; {advice}.")
    raise CudaError(message)
