"""`gpuaccept hardware-check`: steps that time each CUDA load against the same work, unchecked."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from statistics import fmean, median

from pytest_gpuaccept.loads.cuda.device import Device
from pytest_gpuaccept.loads.host_copies import host_copies
from pytest_gpuaccept.loads.host_copies.work import copy_bytes, running_on
from pytest_gpuaccept.loads.memory import driver_copy_gbps, memory_bandwidth
from pytest_gpuaccept.loads.products import Gemm, Precision, burn
from pytest_gpuaccept.loads.products.gemm import precisions_of
from pytest_gpuaccept.loads.products.multiplier import Multiplier, Products, Shape
from pytest_gpuaccept.loads.products.unchecked import best_tflops
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.record.reading import known, known_or

from . import torch_peers
from .alternation import alternate
from .readings import watts_under
from .steps import StepCheck, StepInput, holds, holds_on_hardware, not_measured

_USUAL_SIDE = 8192
# In one hardware check of an H100, two steps timed the same copies at 53.4 and 54.2 GB/s.
_HOST_COPY_NOISE = 0.015


def gemm_ratio(given: StepInput) -> StepCheck:
    """Check the burn's speed against torch.matmul's best, on the burn's shape or a square one."""
    lack = torch_peers.lack_of_peer("torch", "cuda")
    if lack:
        return not_measured(lack)
    precision = precisions_of(Device())[0]
    shape = Shape.for_card(Device(), precision)
    sizes = [(shape.side, shape.depth), (_USUAL_SIDE, _USUAL_SIDE)]

    def ours() -> list[float]:
        with closing(burn()) as load:
            return [fmean(run.tflops for run in islice(load, 1, 2 + int(2 * given.round_s)))]

    def theirs() -> list[float]:
        measure = torch_peers.matmul_tflops
        return [max(measure("cuda", precision, *size, given.round_s) for size in sizes)]

    return alternate(ours, theirs, peer="torch.matmul", units=[f"{precision} TFLOPS"], target=0.98)


def fp8_ratio(given: StepInput) -> StepCheck:
    return _against_unchecked("fp8", given.round_s)


def fp64_ratio(given: StepInput) -> StepCheck:
    return _against_unchecked("fp64", given.round_s)


def int8_ratio(given: StepInput) -> StepCheck:
    return _against_unchecked("int8", given.round_s)


def _against_unchecked(precision: Precision, round_s: float) -> StepCheck:
    """Compare the speed of our checked matrix products with that of cuBLAS alone."""
    if precision not in precisions_of(Device()):
        return not_measured(f"the card has no {precision}")
    reports: list[Gemm] = []

    def ours() -> list[float]:
        for _turn in range(2):  # the first warms the card up, as the peer's early batches do
            products.run(round_s / 3)
            products.finish()
            reports.append(products.report())
        return [reports[-1].tflops]

    def theirs() -> list[float]:
        return [best_tflops(precision, round_s / 4)]

    with Device() as device:
        products = Products(Multiplier.random(device, precision))
        units = [f"{precision} TFLOPS"]
        check = alternate(ours, theirs, peer="unchecked cuBLAS", units=units, target=0.95)
    wrong = sum(report.wrong for report in reports)
    if wrong:
        return holds(False, f"{wrong} products were wrong")
    return check


def memory_ratio(_: StepInput) -> StepCheck:
    """Compare our memory bandwidth with that of the driver's own copy on the card."""
    return alternate(
        lambda: [memory_bandwidth().gbps],
        lambda: [driver_copy_gbps()],
        peer="a device-to-device copy",
        units=["GB/s"],
        target=0.90,
    )


def host_copy_ratio(given: StepInput) -> StepCheck:
    """Compare the speed of our checked host copies with that of PyTorch's plain ones."""
    lack = torch_peers.lack_of_peer("torch", "cuda")
    if lack:
        return not_measured(lack)
    cpus = known_or(given.cards[0].local_cpus, ())

    def ours() -> list[float]:
        runs = list(host_copies(cpus, given.round_s))
        return [median(x.to_card_gbps for x in runs), median(x.from_card_gbps for x in runs)]

    def theirs() -> Sequence[float]:
        with running_on(cpus):
            return torch_peers.pinned_copy_gbps("cuda", copy_bytes(Device()), given.round_s)

    units = ["GB/s to the card", "GB/s from it"]
    peer = "PyTorch's pinned copy"
    return alternate(
        ours, theirs, peer=peer, units=units, target=0.97, least_noise=_HOST_COPY_NOISE
    )


def burn_power_ratio(given: StepInput) -> StepCheck:
    """Check that the burn draws at least 95% of the card's power limit."""
    card = given.cards[0]
    limit_w = known(nvml.read_state(card.index).power_limit_w)
    watts = watts_under(burn(), card, 10 * given.round_s)
    if not (watts and limit_w):
        return not_measured("the card does not report its power draw or its power limit")
    power_w = median(watts[len(watts) // 2 :])
    ratio = power_w / limit_w
    seen = f"{ratio:.3f} = {power_w:.0f} / {limit_w:.0f} W, against the card's limit (target 0.95)"
    return holds_on_hardware(ratio >= 0.95, seen, ratio=ratio, power_w=power_w, limit_w=limit_w)
