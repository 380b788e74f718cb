"""Asks CUDA whether it starts and which cards it sees. Either can hang: call them in a worker."""

import ctypes
import os
import uuid
from collections.abc import Sequence


def start_result(cuda_ids: Sequence[str]) -> int | None:
    """Call cuInit with only these cards visible, and return its code, or None without libcuda.

    This sets CUDA_VISIBLE_DEVICES in the calling process.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cuda_ids)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return int(cuda.cuInit(0))


def visible_uuids() -> tuple[str, ...] | None:
    """List the UUIDs that CUDA sees, or None if it cannot start. Even MIG's begin with GPU-."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return None
    # The second version (CUDA 11.4) tells a MIG instance from its card.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    found = []
    for ordinal in range(count.value):
        device = ctypes.c_int()
        raw = (ctypes.c_ubyte * 16)()  # not a C string: it may hold a zero byte
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or get_uuid(raw, device):
            return None
        found.append(f"GPU-{uuid.UUID(bytes=bytes(raw))}")
    return tuple(found)
