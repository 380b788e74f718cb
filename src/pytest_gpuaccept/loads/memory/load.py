"""Runs and judges the pattern test and the bandwidth test of each card's memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.compute import Launch
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.protocols import DutView, RunView, SoakView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.speeds import Speeds, judge_speed, no_work
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge
from pytest_gpuaccept.rules import peers

from . import MemoryPass, driver_copy_gbps, memory_bandwidth, sweep_memory
from .floor import memory_floor

AS_WRITTEN = Limit(at_most=0, origin="what was written")
MEMORY_PHASE = "Memory patterns while hot"
_PATTERN, _SPEED = "memory.pattern", "memory.bandwidth"
_SWEEP = Job[MemoryPass]("Memory patterns", sweep_memory, (_PATTERN,))
_TIMING = Job("Memory bandwidth", memory_bandwidth, (_SPEED,))
_DRIVER_COPY = Job("The driver's own copy", driver_copy_gbps, (_SPEED,), optional=True)
_RETENTION_S = 2.0
# Half of what the test sets out to take: all of a card's own memory, and half of unified memory.
_LEAST_SHARE, _LEAST_UNIFIED_SHARE = 0.5, 0.25
_FREE_UNIFIED_MEMORY = (
    "This GPU shares the host's memory. End other programs, empty the page cache "
    "(sysctl vm.drop_caches=3, as root), and run again."
)


class MemoryPatterns(Load):
    """Writes patterns to nearly all of each card's memory, and verifies them."""

    checks = (_PATTERN,)
    soak_phase = SoakPhase(MEMORY_PHASE, 20, 0.12, least_s=3, fills_time=True)

    def __init__(self, runner: RunView, shared: Shared) -> None:
        super().__init__(runner, shared)
        self._seeds = itertools.count(1)

    def measure(self) -> None:
        for dut, passes in self.runner.each(_SWEEP, lambda _: (0, _RETENTION_S)).items():
            for result in passes[:1]:
                gib = result.tested_bytes / (1 << 30)
                self.recorder.measure("memory.tested", gib, dut.index)
            for result in passes:
                self.runner.record(self._take(dut, result), dut)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        rule = partial(self._take, dut)
        while soak.stream(dut, _SWEEP, (next(self._seeds), 0.0), rule):
            pass

    def _take(self, dut: DutView, result: MemoryPass) -> Check:
        """Add one pattern's bytes to the verified total, and judge its result."""
        self.recorder.count("memory.verified", result.checked_bytes, dut.index)
        return judge_pass(result, dut.launch)


class MemoryBandwidth(Load):
    """Times each card's memory, and compares its speed with a floor and with its peers."""

    checks = (_SPEED, "peers.spread")

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        yield _SPEED, memory_floor(card)

    def measure(self) -> None:
        reference = ("the driver's own copy", self._time_driver_copy)
        speeds = Speeds(self.recorder.spec, self._time(), self._time, reference)
        for dut in speeds.first:
            for rule in (_against_floor, self._against_peers):
                self.runner.record(speeds.confirmed(partial(rule, dut)), dut)

    def _time(self) -> dict[DutView, float]:
        found = {x: results[0] for x, results in self.runner.each(_TIMING).items() if results}
        for dut, result in found.items():
            self.recorder.measure_speed(_SPEED, result.gbps, dut.index)
            if result.found.wrong_words:
                self.runner.record(judge_pass(result.found), dut)
        return {dut: result.gbps for dut, result in found.items()}

    def _time_driver_copy(self) -> dict[DutView, float]:
        return {x: results[0] for x, results in self.runner.each(_DRIVER_COPY).items() if results}

    def _against_peers(self, dut: DutView, gbps: Mapping[DutView, float]) -> Check:
        speeds = {x.history: gbps[x] for x in gbps}
        return peers.spread(dut.history, _TIMING.name, speeds, same_link=False)


def _against_floor(dut: DutView, gbps: Mapping[DutView, float]) -> Check:
    floor = memory_floor(dut.card)
    return judge_speed(_SPEED, gbps.get(dut), floor, dut.history)


def judge_pass(result: MemoryPass, launch: Launch | None = None) -> Check:
    """Return the check that a card's memory read back one test pattern correctly.

    Given `launch`, which has the memory's size, a result without errors is "not-run" if it covered
    too little of the memory.
    """
    if not result.tested_bytes:
        return no_work(_PATTERN)
    check = judge(_PATTERN, result.wrong_words, AS_WRITTEN, unit="wrong words")
    if result.wrong_words:
        bits = [str(bit) for bit in range(64) if result.wrong_bits >> bit & 1]
        if len(bits) <= 8:
            which = f"bit {', '.join(bits)}"
        else:
            which = f"bits {result.wrong_bits:#018x}"
        where = f"first at offset {result.first_offset or 0:#x}"
        seen = f"The {result.pattern} pattern read back wrong in {which}, {where}"
        return replace(check, seen=seen)
    if launch is None:
        return check
    share = result.tested_bytes / (launch.total_mib << 20)
    if launch.integrated:
        least_share, advice = _LEAST_UNIFIED_SHARE, _FREE_UNIFIED_MEMORY
    else:
        least_share = _LEAST_SHARE
        advice = "End the process that holds the rest of the card's memory, and run again."
    if share >= least_share:
        return check
    seen = f"Only {share:.0%} of the card's memory was free to be tested"
    return Check(name=_PATTERN, outcome="not-run", seen=seen, advice=advice, cause="set-up")
