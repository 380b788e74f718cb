"""Tests the host's memory for errors, and judges each NUMA node's bandwidth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.loads.base import Load
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.on_host import run_on_host
from pytest_gpuaccept.loads.protocols import SoakView
from pytest_gpuaccept.loads.speeds import Speeds, no_work
from pytest_gpuaccept.probes.allowance import usable_cores
from pytest_gpuaccept.record.check import Check, Limit, judge, show, unmeasured
from pytest_gpuaccept.record.reading import Absent, known_or

from . import PAST_CACHES, MemoryPlan, MemoryRound, NodeShare, WrongByte
from .asked_floor import held_to
from .plan import MIB, plan_memory
from .work import pattern_rounds

_PATTERNS, _SPEED = "host.memory", "host.memory_bandwidth"
_TEST = Job[MemoryRound | None]("Host memory", pattern_rounds, (_PATTERNS, _SPEED), PAST_CACHES)
_ROUNDS, _ROUND_S, _HOLD_S = 3, 0.4, 2.0
_LEAST_TIMED_BYTES = 256 * MIB
_LEAST_TIMED_CORE_BYTES = 32 * MIB  # less would time the caches, and threads waiting for each other
_FLOOR_GBPS = 2.0  # a third of one channel of the slowest DDR3
_OF_LIKE_NODES = 0.90


class HostMemory(Load):
    """Tests the host's memory with patterns, and judges each NUMA node's bandwidth."""

    checks = _TEST.checks
    _soaked = False  # a round was finished, and none has ended badly since

    def obstacles(self) -> Iterator[Check]:
        try:
            plan_memory(large=False)
        except SoftwareError as error:
            yield Check(name=_PATTERNS, outcome="not-run", seen=str(error))

    def measure(self) -> None:
        if not self.machine.may_load_host:
            return
        plan, rounds = self._test_small_share(timed=True)
        if plan is None or len(rounds) < _ROUNDS or any(x.wrong for x in rounds):
            seen = "The test of the host's memory did not pass"
            self.runner.record(Check(name=_SPEED, outcome="not-run", seen=seen), None)
            return
        again = lambda: _best_gbps(self._run(plan, timed=True))  # noqa: E731
        speeds = Speeds(self.recorder.spec, _best_gbps(rounds), again)
        obstacles = {share: why_untimed(share, rounds[0]) for share in plan.shares}
        timed = [share for share, why in obstacles.items() if not why]
        quota_share = _quota_share(plan)
        # A neighbour's job or a CPU quota keeps nodes from being compared.
        is_ours = self.machine.is_all_ours and quota_share == 1
        comparable = timed if is_ours else []
        asked = self.recorder.spec.limit(_SPEED)

        def rule(share: NodeShare, gbps: Mapping[int, float]) -> Check:
            check = judge_node(share, comparable, gbps)
            if asked is None:
                return check
            return held_to(asked, check, share.node.core_share * quota_share, is_alone=is_ours)

        for share, why in obstacles.items():
            if why:
                check = unmeasured(_SPEED, Absent("unsupported", why))
            else:
                check = speeds.confirmed(partial(rule, share), bounded=False)
            if isinstance(check.value, float):
                variant = _from_cores(len(share.node.cores))
                if not is_ours:
                    variant += ", shared"
                self.recorder.measure(_SPEED, check.value, _part(share), variant, not is_ours)
            self.runner.record(replace(check, part=_part(share)), None, bounded=bool(why))

    @contextmanager
    def beside(self, soak: SoakView) -> Iterator[None]:
        def take(result: MemoryRound | None) -> None:
            if result:
                self._soaked = True
                soak.keep(judge_round(plan, result), None)

        try:
            plan = plan_memory(large=True)
        except SoftwareError:  # `conclude` tries again, and says why not
            yield
            return
        with soak.beside(_TEST, (plan, None, 0.0, _HOLD_S), take) as errors:
            yield
        self._soaked &= not errors

    def conclude(self, soak: SoakView) -> None:
        """After the soak, test a little of the host's memory if none was tested during it."""
        if not self._soaked and not soak.must_stop and self.machine.may_load_host:
            self._test_small_share(timed=False)

    def _test_small_share(self, *, timed: bool) -> tuple[MemoryPlan | None, list[MemoryRound]]:
        try:
            plan = plan_memory(large=False)
        except SoftwareError as error:
            self._record_not_run(str(error))
            return None, []
        return plan, self._run(plan, timed=timed)

    def _run(self, plan: MemoryPlan, *, timed: bool) -> list[MemoryRound]:
        seconds = 0.0
        if timed and plan.size_bytes >= _LEAST_TIMED_BYTES:
            seconds = _ROUND_S
        results, why = run_on_host(self.runner, self.recorder, _TEST, (plan, _ROUNDS, seconds))
        rounds = [result for result in results if result]
        if rounds:
            self.runner.record(judge_round(plan, max(rounds, key=lambda x: len(x.wrong))), None)
        if why:
            self._record_not_run(why)
        return rounds

    def _record_not_run(self, why: str) -> None:
        self.runner.record(Check(name=_PATTERNS, outcome="not-run", seen=why, cause="set-up"), None)


def _quota_share(plan: MemoryPlan) -> float:
    """Return the share of the plan's cores that a CPU quota lets run."""
    cores = sum(len(share.node.cores) for share in plan.shares)
    return min(known_or(usable_cores(), cores) / cores, 1.0)


def judge_round(plan: MemoryPlan, result: MemoryRound) -> Check:
    if result.wrong:
        places = tuple(map(_place, result.wrong))
        return Check(name=_PATTERNS, outcome="fail", seen=places[0], evidence=places[1:9])
    cores = sum(len(share.node.cores) for share in plan.shares)
    seen = f"{plan.size_bytes // MIB:,} MiB held its patterns, {_from_cores(cores)}"
    return Check(name=_PATTERNS, outcome="pass", seen=seen)


def judge_node(share: NodeShare, shares: list[NodeShare], gbps: Mapping[int, float]) -> Check:
    """Return the check of one NUMA node's memory bandwidth, which warns if it is low.

    The floor is a fixed speed or, if higher, a fraction of the median speed of the other nodes that
    have the same number of cores.
    """
    node = share.node
    if not gbps.get(node.number):
        return no_work(_SPEED)
    alike = [
        x.node
        for x in shares
        if x != share and len(x.node.cores) == len(node.cores) and x.node.number in gbps
    ]
    floor, seen = Limit(warn_below=_FLOOR_GBPS, origin="this suite"), ""
    least = 0.0
    if alike:
        least = _OF_LIKE_NODES * median(gbps[x.number] for x in alike)
    if least > _FLOOR_GBPS:
        floor = Limit(warn_below=round(least, 1), origin="the other NUMA nodes")
        own, most = node.total_bytes or 0, max(x.total_bytes or 0 for x in alike)
        if 0 < own < 0.95 * most:
            seen = f"It has {show(own / 2**30)} GiB, and another node {show(most / 2**30)}"
    return judge(_SPEED, round(gbps[node.number], 1), floor, unit="GB/s", seen=seen)


def why_untimed(share: NodeShare, first: MemoryRound) -> str:
    if share.size_bytes < _LEAST_TIMED_BYTES or share.core_bytes < _LEAST_TIMED_CORE_BYTES:
        return f"Only {share.size_bytes // MIB} MiB could be spared, too little to time"
    if share.node.number in first.remote:
        return "The kernel allocated the test's memory on another NUMA node"
    return ""


def _best_gbps(rounds: list[MemoryRound]) -> dict[int, float]:
    """Return each node's best GB/s. The first round is left out, since it includes page faults."""
    timed = rounds[1:]
    if not timed:
        return {}
    return {node: max(x.gbps[node] for x in timed) for node in timed[0].gbps}


def _from_cores(count: int) -> str:
    return "from 1 core" if count == 1 else f"from {count} cores"


def _part(share: NodeShare) -> str:
    return f"NUMA node {share.node.number}"


def _place(wrong: WrongByte) -> str:
    where = f"NUMA node {wrong.node}, from core {wrong.core}"
    if wrong.offset is None:
        return f"Memory read back wrongly once, and then rightly, on {where}"
    byte = f"byte {wrong.offset:#x} of the memory tested on {where}"
    return f"Bits {wrong.bits:#04x} read back wrongly at {byte}"
