"""Runs the same arithmetic on every multiprocessor (SM), and names any that gets it wrong.

It runs a compiled kernel and does not import numba, because that import and compiling would take
most of the time of the gate, the quick first tier of tests.
"""

import numpy as np

from pytest_gpuaccept.loads.cuda.device import MIB, Device, driver_version

from . import CompiledKernel, KernelResult, Launch, compile_first_kernel

_BLOCKS_PER_SM = 16  # twice what any SM holds at once, so every one is given some
_EXTRA_LAUNCHES = 8


def warm_up() -> None:
    """Do nothing: a call imports this module, and so CUDA's bindings, without starting CUDA."""


def open_card() -> tuple[int, int]:
    """Start CUDA, which takes many seconds on a large machine, and return the capability."""
    with Device() as device:
        device.activate()
        return device.capability


def first_kernel(compiled: CompiledKernel | None = None) -> Launch:
    """Run one verified kernel on the card, and return its result and the card's properties."""
    compiled = compiled or compile_first_kernel()
    with Device() as device:
        result = check_multiprocessors(device, compiled, launches=1)
        return Launch(
            uuid=device.uuid,
            capability=device.capability,
            sm_count=device.sm_count,
            total_mib=device.total_bytes // MIB,
            free_mib=device.free_bytes // MIB,
            integrated=device.integrated,
            wrong=result.wrong,
            faulty_sms=result.faulty_sms,
            versions={"CUDA driver": "{}.{}".format(*driver_version()), **compiled.versions},
        )


def check_multiprocessors(
    device: Device, compiled: CompiledKernel | None = None, launches: int = 8
) -> KernelResult:
    """Run the test kernel `launches` times, and report the multiprocessors that got it wrong.

    A few more launches follow if some multiprocessor has not run it yet.
    """
    compiled = compiled or compile_first_kernel()
    scramble = device.load_kernel(compiled.cubin, compiled.name)
    expected = np.frombuffer(compiled.expected, np.uint64)
    blocks, threads = device.sm_count * _BLOCKS_PER_SM, expected.size
    results, places = (device.allocate(8 * blocks * threads) for _ in range(2))
    reached: set[int] = set()
    faulty: set[int] = set()
    wrong = done = 0
    while done < launches or (len(reached) < device.sm_count and done < launches + _EXTRA_LAUNCHES):
        results.poison()
        places.poison()
        device.launch(scramble, blocks, threads, results, places)
        errors = np.count_nonzero(results.read(np.uint64).reshape(blocks, -1) != expected, axis=1)
        # A faulty multiprocessor may also misreport its number, so its threads vote.
        sms = np.sort(places.read(np.int64).reshape(blocks, -1), axis=1)[:, threads // 2]
        reached.update(sms[sms >= 0].tolist())
        faulty.update(sms[(sms >= 0) & (errors > 0)].tolist())
        wrong += int(errors.sum())
        done += 1
    return KernelResult(
        kernel="multiprocessors",
        elements=done * blocks * threads,
        wrong=wrong,
        faulty_sms=tuple(sorted(faulty)),
        missed_sms=max(0, device.sm_count - len(reached)),
        detail=f"ran on {len(reached)} of {device.sm_count} multiprocessors",
    )
