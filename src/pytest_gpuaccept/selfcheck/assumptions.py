"""`gpuaccept hardware-check`: steps that test what our loads assume of CUDA and of a real card."""

import time
from contextlib import closing
from itertools import islice

import numpy as np

from pytest_gpuaccept.loads.cuda import kernels
from pytest_gpuaccept.loads.cuda.device import MIB, Device, usable_bytes
from pytest_gpuaccept.loads.cuda.patterns import Counts, ErrorCounter, Pattern
from pytest_gpuaccept.loads.memory import sweep_memory
from pytest_gpuaccept.loads.memory.work import CHUNK_BYTES, Region
from pytest_gpuaccept.loads.products import burn, operands, pulse_burn
from pytest_gpuaccept.loads.products.gemm import precisions_of
from pytest_gpuaccept.loads.products.multiplier import Multiplier, Shape

from .readings import watts_under
from .steps import StepCheck, StepInput, holds, holds_on_hardware, not_measured

_WATCHDOG_S = 2.0  # the shortest in use, which is Windows' and so WSL's
# An H100 should need 3 to 4%, and an L40S more. The speed floors leave 25% or more.
_MOST_COMPARE_SHARE = 0.08


def _product(multiplier: Multiplier) -> operands.Matrix:
    out = multiplier.new_product()
    out.poison()
    multiplier.queue(out)
    return multiplier.read(out)


def tensor_core_exactness(_: StepInput) -> StepCheck:
    """Check that products of integer and permutation matrices are exact at the burn's size."""
    inexact = []
    precisions = precisions_of(Device())
    for precision in precisions:
        shape = Shape.for_card(Device(), precision)
        for factors in operands.exact_operands(precision, shape.side, shape.depth):
            with Device() as device:
                product = _product(Multiplier(device, precision, shape, factors))
            if operands.wrong_rows(factors, product):
                inexact.append(f"{precision} {factors.name}")
    if inexact:
        return holds(False, f"inexact: {', '.join(inexact)}")
    return holds(True, f"exact in {', '.join(precisions)}")


def freivalds_margin(_: StepInput) -> StepCheck:
    """Check that a healthy card's rounding errors use at most half of the allowed error.

    The allowance is that of Freivalds' check, by which the CPU verifies a card's matrix product.
    """
    shares = {}
    for precision in precisions_of(Device()):
        with Device() as device:
            multiplier = Multiplier.random(device, precision)
            if multiplier.operands.tolerance:  # FP8's and INT8's are always exact
                errors, allowed = operands.row_errors(multiplier.operands, _product(multiplier))
                shares[f"{precision}_share"] = float(errors.max() / allowed)
    worst = float(np.max(list(shares.values())))
    seen = f"the largest rounding error in a matrix product is {worst:.2%} of the tolerance"
    return holds(worst <= 0.5, seen, **shares)


def cublas_repeatability(_: StepInput) -> StepCheck:
    """Check that cuBLAS gives the same bits each time that it repeats a matrix product."""
    differing, repeats = {}, 20
    for precision in precisions_of(Device()):
        with Device() as device:
            multiplier, counter = Multiplier.random(device, precision), ErrorCounter(device)
            first, *others = (multiplier.new_product() for _ in range(3))
            multiplier.queue(first)
            for repeat in range(repeats):
                others[repeat % 2].poison()
                multiplier.queue(others[repeat % 2])
                counter.compare(others[repeat % 2], first)
            differing[f"{precision}_differing"] = counter.take().wrong_rounds
    total = sum(differing.values())
    return holds(not total, f"{total} of {repeats * len(differing)} repeats differ", **differing)


def planted_errors(_: StepInput) -> StepCheck:
    """Write known errors into the card's memory, and check that the kernels count them rightly.

    One is a single bit in the last word. The other makes all threads report an error at once.
    """
    with Device() as device:
        region = Region.claim(device, usable_bytes(device) * 9 // 10)
        pattern, counter, offset = Pattern(kernels.RANDOM, seed=1), region.errors, region.size - 8
        first, last = region.chunks[0], region.chunks[max(region.chunks)]
        region.fill(pattern)
        word = last.part(last.size - 8, 8)
        word.write(word.read(np.uint64) ^ np.uint64(1 << 63))
        region.verify(pattern)
        one_bit = counter.take()
        half = first.size // 2 // 16 * 16
        counter.compare(first.part(0, half), first.part(half, half))
        all_words = counter.take()
    right = (one_bit, all_words) == (Counts(1, 1 << 63, offset, 0), Counts(half // 8, 0, None, 1))
    seen = f"the planted errors (one bit at offset {offset:#x}, then {half // 8:,} words at once)"
    if right:
        return holds(True, f"{seen} were found")
    return holds(False, f"{seen} were miscounted as {one_bit}, {all_words}")


def memory_release(_: StepInput) -> StepCheck:
    """Check that a stopped load frees the card's memory for the next load."""
    free = []
    for _turn in range(2):  # the first also loads the libraries' code, which stays
        for load in (burn(), sweep_memory(1, 0)):
            with closing(load):
                next(load)
        free.append(Device().free_bytes)
    lost_mib = (free[0] - free[1]) / MIB
    # A desktop that shares the card takes and gives back some memory of its own.
    return holds(lost_mib <= min(64, free[0] / MIB / 100), f"{lost_mib:.0f} MiB kept by a turn")


def event_clock(given: StepInput) -> StepCheck:
    """Check that the burn's time by CUDA events is within 5% of its time by the host's clock.

    A larger gap would mean that the card stood idle between products.
    """
    with closing(burn()) as load:
        shape = Shape.for_card(Device(), next(load).precision)
        started = time.monotonic()
        runs = list(islice(load, max(1, round(6 * given.round_s))))
        wall_s = time.monotonic() - started
    share = sum(run.products * shape.flop / run.tflops / 1e12 for run in runs) / wall_s
    seen = f"the burn's time by CUDA events is {share:.1%} of its time by the host's clock"
    return holds_on_hardware(0.95 <= share <= 1.05, seen, share=share)


def launch_length(_: StepInput) -> StepCheck:
    """Check that the longest kernels take at most a quarter of a display watchdog's timeout."""
    with Device() as device:
        region = Region.claim(device, min(CHUNK_BYTES, usable_bytes(device) // 2))
        multiplier, pattern = Multiplier.random(device, "fp32"), Pattern(kernels.RANDOM)
        out, watches = multiplier.new_product(), [device.stopwatch(), device.stopwatch()]
        for _turn in range(2):  # the first also compiles
            region.fill(pattern)
            with watches[0].running():
                region.verify(pattern, invert=True)
            with watches[1].running():
                multiplier.queue(out)
        longest_s = max(watch.seconds() for watch in watches)
    seen = f"the longest takes {1e3 * longest_s:.3g} ms"
    return holds_on_hardware(longest_s <= _WATCHDOG_S / 4, seen, seconds=longest_s)


def compare_cost(_: StepInput) -> StepCheck:
    """Check that verifying a matrix product takes a small share of the time of computing it."""
    shares = {}
    for precision in precisions_of(Device()):
        with Device() as device:
            multiplier, counter = Multiplier.random(device, precision), ErrorCounter(device)
            out, reference = (multiplier.new_product() for _ in range(2))
            multiplier.queue(reference)
            turns = [(device.stopwatch(), device.stopwatch()) for _ in range(10)]
            for making, comparing in turns:
                with making.running():
                    multiplier.queue(out)
                with comparing.running():
                    counter.compare(out, reference)
            share = np.median(
                [comparing.seconds() / making.seconds() for making, comparing in turns]
            )
        shares[f"{precision}_share"] = float(share)
    worst = max(shares.values())
    seen = f"at most {worst:.1%} of a product's time"
    return holds_on_hardware(worst < _MOST_COMPARE_SHARE, seen, **shares)


def power_steps(given: StepInput) -> StepCheck:
    """Check that the pulsed burn's highest power is at least 1.8 times its lowest.

    The pulses are long, because NVML's reading is an average over a second.
    """
    period_s = 6 * given.round_s
    watts = watts_under(pulse_burn(period_s), given.cards[0], 1.5 * period_s)
    if not watts:
        return not_measured("the card has no power sensor")
    low_w, high_w = min(watts), max(watts)
    seen = f"from {low_w:.0f} to {high_w:.0f} W"
    return holds_on_hardware(high_w >= 1.8 * low_w, seen, low_w=low_w, high_w=high_w)
