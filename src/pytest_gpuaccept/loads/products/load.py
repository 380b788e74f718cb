"""Runs matrix products on the cards, and judges their results and their speed."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.limits.tensor_cores import has_tensor_cores
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.compute.load import none_wrong
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.protocols import DutView, RecorderView, RunView, SoakView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.speeds import Speeds, judge_speed, no_work
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, worst
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.rules import peers

from . import Gemm, Precision, burn, check_gemm, pulse_burn, unchecked_tflops
from .floor import flops_floor
from .hot_speeds import HotSpeed, against_hot_peers
from .precisions import EXTRA_PRECISIONS, burn_turns, is_slow_fp64, precisions_for

_RIGHT, _SPEED = "compute.gemm", "compute.flops"
_GEMM = Job[Gemm]("Matrix products", check_gemm, (_RIGHT, _SPEED), timeout_s=180)
_UNCHECKED = Job[tuple[Precision, float]](
    "Unchecked cuBLAS", unchecked_tflops, (_SPEED,), timeout_s=180, optional=True
)
TENSOR_PHASE = "Tensor burn"
_BURN = Job[Gemm](TENSOR_PHASE, burn, (_RIGHT,), kind="burn")
_STEPS = Job[Gemm]("Power steps", pulse_burn, (_RIGHT,))
STEP_PERIODS_S = (5.0, 2.5, 1.0, 0.5, 0.2)
_SLOW_FP64_TURN_S = 3.0  # it draws little power, so the card would cool

Tflops = Mapping[tuple[DutView, Precision], float]


class MatrixProducts(Load):
    """Verifies and times matrix products in each precision, and runs the soak's burn."""

    checks = (_RIGHT, _SPEED, "peers.spread")
    soak_phase = SoakPhase(_BURN.name, 10, 0.25, least_s=8, fills_time=True, with_host_load=True)

    def __init__(self, runner: RunView, shared: Shared) -> None:
        super().__init__(runner, shared)
        self._burn_works = shared.burn_works
        self._hot_speeds: dict[DutView, HotSpeed] = {}  # of the latest burn
        self._worst_when_hot: dict[DutView, Check] = {}

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        yield _SPEED, flops_floor(card, training.precision or "fp16")

    def measure(self) -> None:
        reference = ("unchecked cuBLAS", self._time_unchecked)
        speeds = Speeds(self.recorder.spec, self._multiply(), self._multiply, reference)
        for dut in dict.fromkeys(dut for dut, _ in speeds.first):
            judged = precisions_to_judge(dut.card, _of_card(dut, speeds.first))
            for precision in judged:
                bounded = precision == judged[-1]  # a spec's own floor is for the fastest
                rule = partial(_against_floor, dut, precision)
                check = speeds.confirmed(rule, bounded=bounded)
                self.runner.record(check, dut, bounded=bounded)
            self.runner.record(speeds.confirmed(partial(_against_peers, dut)), dut)

    def soak(self, soak: SoakView) -> None:
        """Burn on all cards, and then compare their speeds."""
        self._hot_speeds = {}
        soak.each_card(self)
        for dut in self.runner.ready:  # a power limit may have been lowered meanwhile
            self.machine.read_state(dut, anew=True)
        duts = [dut for dut in self.runner.ready if dut in self._hot_speeds]
        burns = {dut.history: self._hot_speeds[dut] for dut in duts}
        for dut in duts:
            check = against_hot_peers(dut.history, burns)
            soak.keep(check, dut)
            self._worst_when_hot[dut] = worst(check, self._worst_when_hot.get(dut, check))
            soak.hold_back(self._worst_when_hot[dut], dut)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        """Run the burn on one card, in each of its precisions in turn."""
        began, others = time.monotonic(), _precisions(dut)[1:]
        for precision, ends_s in burn_turns(others, soak.left_s):
            if not self._burn(soak, dut, precision, began + ends_s):
                break
        if not soak.is_over(dut):  # it ended with an error, which would only come again
            self._burn_works.discard(dut)

    def burn_for_test(self, dut: DutView, is_over: Callable[[], bool]) -> list[float]:
        """Run the burn on one card for a user's test, and record whether its products were right.

        Return the speeds, or none if the burn ended early or computed wrongly.
        """
        tflops: list[float] = []
        latest, has_lasted = no_work(_RIGHT), False

        def take(result: Gemm) -> bool:
            nonlocal latest, has_lasted
            check = count_and_judge(self.recorder, dut, result)
            if check is not None and latest.outcome != "fail":
                latest = check
                tflops.append(result.tflops)
            has_lasted = is_over()
            return has_lasted or latest.outcome == "fail"

        trouble = self.runner.run([dut], _BURN, (None,), take)
        if trouble is None or latest.outcome == "fail":
            self.runner.record(latest, dut)
        if has_lasted and trouble is None and latest.outcome == "pass":
            return tflops
        return []

    def _burn(
        self, soak: SoakView, dut: DutView, precision: Precision | None, ends_at: float
    ) -> bool:
        """Run the burn in one precision until `ends_at`, and say whether it ended without an error.

        A `precision` of None stands for the one that heats the card most. Only that one's speed is
        plotted, so that a dip in the plot means a fault.
        """
        began, sm_count = time.monotonic(), known_or(dut.card.sm_count, 0)

        def rule(result: Gemm) -> Check | None:
            if precision is None:
                self._burn_works.add(dut)
                soak.rate(_SPEED, result.tflops, dut.index)
                if result.tflops:
                    speed = self._hot_speeds.setdefault(dut, HotSpeed())
                    speed.add(time.monotonic(), result.tflops)
            return count_and_judge(self.recorder, dut, result)

        def is_enough(result: Gemm) -> bool:
            now = time.monotonic()
            if precision == "fp64" and is_slow_fp64(result.tflops, sm_count):
                return now >= min(ends_at, began + _SLOW_FP64_TURN_S)
            return now >= ends_at

        job = dataclasses.replace(_BURN, variant=precision or "")
        return soak.stream(dut, job, (precision,), rule, is_enough)

    def _multiply(self) -> Tflops:
        tflops = {}
        for dut, gemms in self.runner.each(_GEMM).items():
            for gemm in gemms:
                check = count_and_judge(self.recorder, dut, gemm)
                if check or not gemm.refusal:
                    self.runner.record(check or no_work(_RIGHT), dut)
                if not gemm.refusal:
                    self.recorder.measure_speed(_SPEED, gemm.tflops, dut.index, gemm.precision)
                    tflops[dut, gemm.precision] = gemm.tflops
        return tflops

    def _time_unchecked(self) -> Tflops:
        found = self.runner.each(_UNCHECKED)
        return {(x, precision): tflops for x in found for precision, tflops in found[x]}


class PowerSteps(Load):
    """Switches all cards between idle and full power together, which trips a weak supply."""

    soak_phase = SoakPhase(_STEPS.name, 30, 0.06, least_s=5, swings_power=True)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        rule = partial(count_and_judge, self.recorder, dut)
        soak.stream(dut, _STEPS, STEP_PERIODS_S, rule)


def count_and_judge(recorder: RecorderView, dut: DutView, result: Gemm) -> Check | None:
    """Add a report's products to the count of those verified, and return their check.

    Return None if the report holds no products. If cuBLAS refused the precision, that goes on the
    certificate's list of what was not tested.
    """
    if result.refusal:
        recorder.not_tested(f"{result.precision.upper()} products: {result.refusal}", dut.index)
    recorder.count("compute.verified", result.products, dut.index, result.precision)
    if result.products or result.wrong:
        return judge_products(result)
    return None


def judge_products(result: Gemm) -> Check:
    if not result.products and not result.wrong:
        return no_work(_RIGHT)
    seen = f"Wrong {result.precision} matrix products. {result.detail}"
    return none_wrong(_RIGHT, result.wrong, seen)


def precisions_to_judge(card: Card, tflops: Mapping[Precision, float]) -> list[Precision]:
    """Return the precisions whose measured TFLOPS are judged, in the order of judging.

    They are those with a built-in floor, EXTRA_PRECISIONS first, and each group slowest first. If
    no ordinary precision has a floor, the fastest ordinary one is added. A spec's floor applies to
    the last in the list.
    """
    rising = sorted(tflops, key=tflops.__getitem__)
    usual = [x for x in rising if x not in EXTRA_PRECISIONS]
    extra = [x for x in rising if x not in usual and flops_floor(card, x).has_bounds]
    return extra + ([x for x in usual if flops_floor(card, x).has_bounds] or usual[-1:])


def _precisions(dut: DutView) -> list[Precision]:
    capability = known_or(dut.card.capability, (0, 0))
    # Only its name tells whether a Turing card has tensor cores, and NVML may withhold that.
    tensor_cores = has_tensor_cores(capability, known_or(dut.card.name, "GTX"))
    return precisions_for(capability, tensor_cores=tensor_cores)


def _of_card(dut: DutView, tflops: Tflops) -> dict[Precision, float]:
    return {precision: x for (its, precision), x in tflops.items() if its is dut}


def _against_floor(dut: DutView, precision: Precision, tflops: Tflops) -> Check:
    speed, floor = tflops.get((dut, precision)), flops_floor(dut.card, precision)
    return judge_speed(_SPEED, speed, floor, dut.history, precision)


def _against_peers(dut: DutView, tflops: Tflops) -> Check:
    usual = {key: x for key, x in tflops.items() if key[1] not in EXTRA_PRECISIONS}
    fastest = {x.history: max(_of_card(x, usual).values()) for x, _ in usual}
    return peers.spread(dut.history, _GEMM.name, fastest, same_link=False)
