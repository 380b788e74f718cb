"""Runs and judges peer copies between each pair of cards, and NCCL's all-reduce over all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.loads.base import Load, SoakPhase
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.protocols import DutView, SoakView
from pytest_gpuaccept.loads.shared import LinkFindings
from pytest_gpuaccept.loads.speeds import Speeds, no_work
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, unmeasured
from pytest_gpuaccept.record.entries import Software
from pytest_gpuaccept.record.reading import Absent

from . import AllReduce, PeerCopy, SumByCopies, peer_copies, rules, sum_over_cards
from .floor import best_link_floor
from .together import run_together

_COPY_SPEED, _SUM_SPEED = "p2p.bandwidth", "collective.allreduce"
_COPIES = Job[PeerCopy]("Peer copies", peer_copies, ("p2p.integrity", _COPY_SPEED))
_SUM = Job("All-reduce", sum_over_cards, (_SUM_SPEED, "collective.integrity"), start_s=60)

Pairs = Mapping[tuple[DutView, DutView], float]


class PeerCopies(Load):
    """Copies data between each pair of cards, and judges its integrity and speed."""

    checks = _COPIES.checks

    def fresh_copy(self) -> PeerCopies:
        """Return a new instance for measuring again, with a LinkFindings of its own.

        Its results therefore do not change which cards later train together.
        """
        return PeerCopies(self.runner, dataclasses.replace(self.shared, links=LinkFindings()))

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        yield _COPY_SPEED, best_link_floor(card, collective=False)

    def measure(self) -> None:
        duts, copies, first = self._copy()
        histories = [dut.history for dut in duts]
        speeds = Speeds(self.recorder.spec, first, lambda: self._copy()[2])

        def rule(ordinal: int, gbps: Pairs) -> Check:
            if gbps.keys() != first.keys():
                return no_work(_COPY_SPEED)
            timed = [replace(x, gbps=gbps[duts[x.source], duts[x.target]]) for x in copies]
            return rules.bandwidth(ordinal, timed, histories)

        if not copies:
            return
        for ordinal, dut in enumerate(duts):
            self.runner.record(speeds.confirmed(partial(rule, ordinal)), dut)

    def _copy(self) -> tuple[list[DutView], list[PeerCopy], Pairs]:
        links = self.shared.links
        duts, copies, _ = run_together(self.runner, self.recorder, _COPIES)
        histories = [dut.history for dut in duts]
        gbps = {(duts[x.source], duts[x.target]): x.gbps for x in copies}
        for (source, target), speed in gbps.items():
            self.recorder.measure_speed(_COPY_SPEED, speed, source.index, peer=target.index)
        if not copies:
            return duts, copies, gbps
        for ordinal, dut in enumerate(duts):
            check = self.runner.record(rules.integrity(ordinal, copies, histories), dut)
            if check.outcome == "fail":
                links.corrupting.add(dut)
        return duts, copies, gbps


class Collectives(Load):
    """Runs an all-reduce over all cards, and judges its sums and its speed."""

    checks = _SUM.checks
    soak_phase = SoakPhase(_SUM.name, 45, share=0)  # once a cycle, while the cards are hot

    _went_wrong = False  # wrong sums, or an error: then it is not tried again
    _direct = True  # every pair of cards has peer access

    def fresh_copy(self) -> Collectives:
        """Return a new instance for measuring again, with a LinkFindings of its own.

        Its results therefore do not change which cards later train together.
        """
        return Collectives(self.runner, dataclasses.replace(self.shared, links=LinkFindings()))

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        yield _SUM_SPEED, best_link_floor(card, collective=True)

    def measure(self) -> None:
        speeds = Speeds(self.recorder.spec, self._time(), self._time)

        def rule(cards: tuple[DutView, ...], gbps: Mapping[tuple[DutView, ...], float]) -> Check:
            if cards not in gbps:
                return no_work(_SUM_SPEED)
            histories = [dut.history for dut in cards]
            return rules.all_reduce(gbps[cards], histories, direct=self._direct)

        for cards in speeds.first:
            check = self.runner.record(speeds.confirmed(partial(rule, cards)), None)
            self.shared.links.sum_has_failed |= check.outcome == "fail"

    def soak(self, soak: SoakView) -> None:
        if not self._went_wrong:
            self._sum(soak.keep)

    def _time(self) -> dict[tuple[DutView, ...], float]:
        duts, results = self._sum(self.runner.record)
        gbps = {}
        for result in results:
            if isinstance(result, SumByCopies):
                self.runner.record(unmeasured(_SUM_SPEED, Absent("unsupported", result.why)), None)
            else:
                self.recorder.measure_speed(_SUM_SPEED, result.bus_gbps, None)
                gbps[tuple(duts)], self._direct = result.bus_gbps, result.direct
        return gbps

    def _sum(
        self, record: Callable[[Check, None], Check]
    ) -> tuple[list[DutView], list[AllReduce | SumByCopies]]:
        duts, results, trouble = run_together(self.runner, self.recorder, _SUM)
        for check in filter(None, (trouble, *(record(rules.sums(x), None) for x in results))):
            self._went_wrong |= check.outcome in ("fail", "not-run")
            self.shared.links.sum_has_failed |= check.outcome == "fail"
        for result in results:
            if isinstance(result, AllReduce):
                self.recorder.write(Software(versions={"NCCL": result.version}))
            else:
                self.shared.links.sum_went_by_copies = True
                self.recorder.not_tested(
                    f"NCCL: the all-reduce used plain copies instead. {result.why}."
                )
        return duts, results
