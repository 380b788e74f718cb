"""Checks copies between the host and each card: their data, their speed and the PCIe generation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from statistics import median

from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.memory.load import AS_WRITTEN
from pytest_gpuaccept.loads.products import Gemm, under_burn
from pytest_gpuaccept.loads.products.load import count_and_judge
from pytest_gpuaccept.loads.protocols import DutView, SoakView
from pytest_gpuaccept.loads.speeds import Speeds, judge_speed
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.rules import pcie

from . import Copies, host_copies
from .floor import host_copy_floor

_SPEED = "pcie.bandwidth"
_COPIES = Job[Copies]("Host copies", host_copies, (_SPEED, "pcie.integrity", "pcie.generation"))
_COPIES_UNDER_BURN = Job[tuple[Copies, Gemm]](
    _COPIES.name, under_burn, _COPIES.checks, timeout_s=_COPIES.timeout_s
)
_TIMED_S = 1.0


class HostCopies(Load):
    """Copies data between the host and each card, and judges its integrity and speed."""

    checks = _COPIES.checks
    soak_phase = SoakPhase(_COPIES.name, 40, 0.05, least_s=1)

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        yield _SPEED, host_copy_floor(card, card.pcie_max_gen, card.pcie_max_width)

    def measure(self) -> None:
        """Time the host copies on each card alone, and then on all cards at once.

        The speed of all at once has no floor, since cards may share a PCIe switch.
        """
        copied = [dut for dut in self.runner.ready if self._measure_alone(dut)]
        duts = [x for x in self.runner.ready if x in copied]
        if len(duts) > 1:
            for dut, copies in self.runner.each(_COPIES, _arguments, duts).items():
                for direction, gbps in _by_direction(copies).items():
                    variant = f"{direction}, all at once"
                    self.recorder.measure(_SPEED, gbps, dut.index, variant, contended=True)
                check = self._take(dut, *copies)
                if check.is_finding:
                    self.runner.record(check, dut)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        """Copy to and from the card until the phase is over.

        The burn runs at the same time, if it has already worked on this card.
        """
        args = _arguments(dut, math.inf, own_stream=True)
        if dut not in self.shared.burn_works:
            soak.stream(dut, _COPIES, args, partial(self._take, dut))
            return

        def judge_both(results: tuple[Copies, Gemm]) -> Check:
            copies, products = results
            check = count_and_judge(self.recorder, dut, products)
            if check:
                soak.keep(check, dut)
            return self._take(dut, copies)

        soak.stream(dut, _COPIES_UNDER_BURN, (_COPIES.work, *args), judge_both)

    def _take(self, dut: DutView, *results: Copies) -> Check:
        """Add these copies' bytes to `pcie.verified`, and return their integrity check."""
        self.recorder.count("pcie.verified", sum(x.checked_bytes for x in results), dut.index)
        return judge_copies(*results)

    def _measure_alone(self, dut: DutView) -> bool:
        """Time one card's copies, and judge their speed against that of its current PCIe link.

        Return False if they were not timed. A degraded link is reported by a check of its own.
        """
        generations: list[int] = []
        first = self._time(dut, generations)
        if not first:
            return False
        self.runner.record(pcie.generation_reached(dut.history, generations), dut)
        gen = max(generations, default=dut.card.pcie_max_gen)
        floor = host_copy_floor(dut.card, gen, self.machine.read_state(dut).pcie_width)
        speeds = Speeds(self.recorder.spec, first, lambda: self._time(dut, []))
        self.runner.record(speeds.confirmed(partial(_against_floor, dut, floor)), dut)
        return True

    def _time(self, dut: DutView, generations: list[int]) -> dict[str, float]:
        """Time and verify the card's copies, record the results, and return the GB/s each way.

        The PCIe generations that are seen meanwhile are appended to `generations`.
        """
        copies: list[Copies] = []

        def keep(result: Copies) -> None:
            copies.append(result)
            sample = self.machine.read_sample(dut)
            if sample is not None and sample.pcie_gen is not None:
                generations.append(sample.pcie_gen)

        self.recorder.step(_COPIES.name, (dut.index,))
        self.runner.run([dut], _COPIES, _arguments(dut), keep)
        for direction, gbps in _by_direction(copies).items():
            self.recorder.measure_speed(_SPEED, gbps, dut.index, direction)
        if copies:
            self.runner.record(self._take(dut, *copies), dut)
        return _by_direction(copies)


def judge_copies(*results: Copies) -> Check:
    wrong = sum(result.wrong_words for result in results)
    seen = "Data was changed on its way between the host and the card" if wrong else ""
    return judge("pcie.integrity", wrong, AS_WRITTEN, unit="wrong words", seen=seen)


def _against_floor(dut: DutView, floor: Limit, gbps: Mapping[str, float]) -> Check:
    slower = min(gbps, key=gbps.__getitem__)
    return judge_speed(_SPEED, gbps[slower], floor, dut.history, f"Copies {slower}")


def _by_direction(copies: list[Copies]) -> dict[str, float]:
    ways = {
        "to card": [x.to_card_gbps for x in copies],
        "from card": [x.from_card_gbps for x in copies],
    }
    return {direction: median(gbps) for direction, gbps in ways.items() if gbps}


def _arguments(
    dut: DutView, seconds: float = _TIMED_S, *, own_stream: bool = False
) -> tuple[object, ...]:
    return known_or(dut.card.local_cpus, ()), seconds, own_stream
