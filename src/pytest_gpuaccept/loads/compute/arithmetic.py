"""Kernels whose every result is compared with the CPU's."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import MIB, Buffer, Device, usable_bytes
from pytest_gpuaccept.loads.cuda.patterns import ErrorCounter, Pattern, blocks_for

from . import KernelResult
from .multiprocessors import check_multiprocessors

POWER_ELEMENTS = 100_000_000
# CUDA's powf is within 4 units in the last place (CUDA C++ Programming Guide); this is 8 to 16.
POWER_TOLERANCE = 2.0**-20
# Operands repeat with this period, so that eight cards at once need little of the host. It is
# prime, so that no wrong address line can land on an equal operand.
_PERIOD = 1_000_003


def check_kernels() -> Iterator[KernelResult]:
    for check in (_power, _reduction, _integers, _fill_then_verify, check_multiprocessors):
        with Device() as device:
            result = check(device)
        yield result


def power_operands(count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    uniform = np.random.default_rng(0).uniform
    return uniform(0.1, 10, count).astype(np.float32), uniform(-8, 8, count).astype(np.float32)


def _power(device: Device) -> KernelResult:
    count = min(POWER_ELEMENTS, usable_bytes(device) // 64)
    base, exponent = power_operands(min(count, _PERIOD))
    bases, exponents, results = (device.allocate(4 * count) for _ in range(3))
    bases.write(base)
    exponents.write(exponent)
    results.poison()
    kernels.power()(_floats(bases), _floats(exponents), out=_floats(results))
    expected = base.astype(np.float64) ** exponent
    wrong = 0
    for offset in range(0, results.size, base.nbytes):
        found = results.part(offset, base.nbytes).read(np.float32)
        right = np.abs(found / expected[: found.size] - 1) <= POWER_TOLERANCE  # false for NaN
        wrong += found.size - int(np.count_nonzero(right))
    detail = f"float32, to a relative error of {POWER_TOLERANCE:.1e}"
    return KernelResult("power", count, wrong, detail=detail)


def _floats(buffer: Buffer) -> Any:
    shape, data = (buffer.size // 4,), (buffer.address, False)
    interface = {"shape": shape, "typestr": "<f4", "data": data, "version": 3}
    return SimpleNamespace(__cuda_array_interface__=interface)


def _random_words(device: Device, seed: int) -> NDArray[np.uint64]:
    count = min(4 * MIB, usable_bytes(device) // 512)
    return np.random.default_rng(seed).integers(0, 1 << 64, count, dtype=np.uint64)


def _reduction(device: Device) -> KernelResult:
    values = _random_words(device, 1)
    blocks = blocks_for(device, values.size)
    sums = device.allocate(8 * blocks)
    sums.poison()
    kernels.sum_by_block(blocks, sums, device.holding(values), values.size)
    padded = np.pad(values, (0, -values.size % (blocks * kernels.THREADS)))
    expected = padded.reshape(-1, blocks, kernels.THREADS).sum(axis=(0, 2))
    wrong = int(np.count_nonzero(sums.read(np.uint64) != expected))
    return KernelResult("reduction", values.size, wrong, detail=f"{blocks} sums in shared memory")


def _integers(device: Device) -> KernelResult:
    a, b = _random_words(device, 2), _random_words(device, 3)
    count = min(a.size, b.size)
    results = device.allocate(8 * count)
    results.poison()
    blocks = blocks_for(device, count)
    kernels.mix_integers(blocks, results, device.holding(a), device.holding(b), count)
    expected = kernels.integer_mixture(a[:count], b[:count])
    wrong = int(np.count_nonzero(results.read(np.uint64) != expected))
    return KernelResult("integers", count, wrong, detail="64-bit multiply, divide, shift and logic")


def _fill_then_verify(device: Device) -> KernelResult:
    """Test the kernels that fill, verify and compare buffers, on which other loads rely.

    Their output must match the CPU's, and they must detect one bit that is flipped on purpose.
    """
    buffer = device.allocate(min(32 * MIB, usable_bytes(device) // 64 // 4096 * 4096))
    pattern, counter = Pattern(kernels.RANDOM, seed=4), ErrorCounter(device)
    expected = pattern.on_host(buffer.size)
    pattern.fill(buffer)
    wrong = int(np.count_nonzero(buffer.read(np.uint64) != expected))
    buffer.part(buffer.size - 8, 8).write(expected[-1:] ^ np.uint64(1))
    counter.compare(buffer, device.holding(expected))
    counter.verify(buffer, pattern, invert=True)
    wrong += abs(counter.take().wrong_words - 2)  # each of the two must see the one
    wrong += int(np.count_nonzero(buffer.read(np.uint64) != ~expected))
    detail = "verified a test pattern and its complement, and looked for one bit flipped on purpose"
    return KernelResult("fill and verify", 2 * expected.size, wrong, detail=detail)
