"""Runs the same sums on every multiprocessor, and names any that gets them wrong."""

from importlib import metadata

import numpy as np

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import MIB, Device, driver_version
from pytest_gpuaccept.loads.cuda.kernels import THREADS

from . import KernelResult, Launch

_BLOCKS_PER_SM = 16  # twice what any SM holds at once, so every one is given some
_EXTRA_LAUNCHES = 8
_LIBRARIES = ("cuda-bindings", "numba-cuda", "numpy")


def warm_up() -> None:
    """Import numba, by way of this module, without touching CUDA."""


def prepare() -> None:
    """Start CUDA and compile the first kernel: many seconds on a large machine or a slow disk."""
    with Device() as device:
        device.activate()
        _ = kernels.scramble.compiled


def first_kernel() -> Launch:
    with Device() as device:
        result = check_multiprocessors(device, launches=1)
        return Launch(
            uuid=device.uuid,
            capability=device.capability,
            sm_count=device.sm_count,
            total_mib=device.total_bytes // MIB,
            free_mib=device.free_bytes // MIB,
            integrated=device.integrated,
            wrong=result.wrong,
            faulty_sms=result.faulty_sms,
            versions={
                "CUDA driver": "{}.{}".format(*driver_version()),
                **{name: metadata.version(name) for name in _LIBRARIES},
            },
        )


def check_multiprocessors(device: Device, launches: int = 8) -> KernelResult:
    """Launch so many times, and a few more while any multiprocessor has not been reached."""
    blocks = device.sm_count * _BLOCKS_PER_SM
    expected = kernels.scrambled(np.arange(THREADS, dtype=np.uint64))
    results, places = (device.allocate(8 * blocks * THREADS) for _ in range(2))
    reached: set[int] = set()
    faulty: set[int] = set()
    wrong = done = 0
    while done < launches + (_EXTRA_LAUNCHES if len(reached) < device.sm_count else 0):
        results.poison()
        places.poison()
        kernels.scramble(blocks, results, places)
        errors = np.count_nonzero(results.read(np.uint64).reshape(blocks, -1) != expected, axis=1)
        # A faulty multiprocessor may also misreport its number, so its threads vote.
        sms = np.sort(places.read(np.int64).reshape(blocks, -1), axis=1)[:, THREADS // 2]
        reached.update(sms[sms >= 0].tolist())
        faulty.update(sms[(sms >= 0) & (errors > 0)].tolist())
        wrong += int(errors.sum())
        done += 1
    return KernelResult(
        kernel="multiprocessors",
        elements=done * blocks * THREADS,
        wrong=wrong,
        faulty_sms=tuple(sorted(faulty)),
        missed_sms=max(0, device.sm_count - len(reached)),
        detail=f"ran on {len(reached)} of {device.sm_count} multiprocessors",
    )
