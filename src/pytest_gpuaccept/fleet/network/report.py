"""The network's part of fleet.json, and what it adds to each node's report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from pytest_gpuaccept.fleet.jobs.hosts import match_hosts, name_list
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport, Remark
from pytest_gpuaccept.record.check import WORST_LAST, Outcome, show
from pytest_gpuaccept.record.result import Verdict, verdict_of
from pytest_gpuaccept.reports.words import clip, counted, duration

from .diagnosis import diagnose
from .evidence import Evidence, Pair, Rail
from .findings import NetworkFinding, untested
from .journal import NetworkEntry, NetworkStart, PairResult, steps_of
from .settings import BANDWIDTH, INTEGRITY, DeviceKind, NetworkSettings

PairState = Literal["good", "slow", "cut", "wrong"]
_STATES_WORST_LAST: tuple[PairState, ...] = ("good", "slow", "cut", "wrong")


class PairFigure(Struct, frozen=True):
    """The all-reduce speed between two nodes: the best try on their worst rail."""

    nodes: Pair
    state: PairState
    gbps: float | None


class NetworkReport(Struct, frozen=True, kw_only=True):
    """The verdict, findings and speeds of one network test, as saved in fleet.json."""

    verdict: Verdict
    finished: bool
    date: str  # in UTC; empty if it never began
    device: DeviceKind
    nodes: tuple[str, ...]
    rails: int
    rounds: int
    transports: tuple[str, ...]
    findings: tuple[NetworkFinding, ...]  # worst first
    slowest_port_gbps: dict[str, float]  # of each node, with its best partner
    pairs: tuple[PairFigure, ...]
    together: PairResult | None
    together_s: float
    earlier: tuple[str, ...] = ()  # the verdicts of attempts that this one replaced
    repairs: tuple[str, ...] = ()  # that the user named before them

    @property
    def summary(self) -> str:
        """Say in a few sentences what was measured, and how."""
        if not self.pairs:
            return "The network between nodes was asked for, and not tested."
        library = "NCCL" if self.device == "cuda" else "Gloo on CPUs"
        over = " and ".join(self.transports) or "a transport that NCCL's log did not name"
        measured = {node for pair in self.pairs for node in pair.nodes}
        said = (
            f"Network {self.verdict}: {len(measured):,} of {len(self.nodes):,} nodes, "
            f"{counted(self.rails, 'rail')}, "
            f"{counted(self.rounds, 'round')}; {library}, over {over}."
        )
        if self.together and self.together.gbps:
            said += (
                f" {len(self.together.nodes):,} nodes together for {duration(self.together_s)}: "
                f"all-reduce at {show(self.together.gbps)} Gb/s."
            )
        return said + "".join(f" Repaired before a retest: {text}." for text in self.repairs)


def network_report(
    entries: Sequence[NetworkEntry],
    settings: NetworkSettings,
    cards: Mapping[str, int | None],
    why_unfinished: str = "",
) -> NetworkReport:
    """Judge a network test from its journal. `cards` maps each planned node to its card count."""
    evidence = Evidence(entries, settings.floor_gbps)
    findings = []
    if entries:
        findings = diagnose(evidence, settings, cards)
    if why_unfinished or not evidence.ended:
        findings.append(untested((), why_unfinished or "The test did not reach its end"))
    findings.sort(key=lambda x: (-WORST_LAST.index(x.outcome), not x.names_culprit))
    outcomes = {finding.outcome for finding in findings}
    rails = evidence.rails()
    slowest: dict[str, float] = {}
    for node, gbps in (item for rail in rails for item in rail.best_gbps.items()):
        slowest[node] = min(gbps, slowest.get(node, gbps))
    measured = (x for step in steps_of(entries) for x in step.measurements)
    together = evidence.together[-1] if evidence.together_is_current else None
    return NetworkReport(
        verdict=verdict_of(outcomes),
        finished=evidence.ended and not why_unfinished,
        date=next((_day(x.time) for x in reversed(entries) if isinstance(x, NetworkStart)), ""),
        device=settings.device,
        nodes=tuple(cards),
        rails=len(rails),
        rounds=evidence.rounds,
        transports=tuple(sorted({name for x in measured for name in x.transports})),
        findings=tuple(findings),
        slowest_port_gbps=slowest,
        pairs=_pair_figures(evidence),
        together=together,
        together_s=settings.together_s,
    )


def _day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def _pair_figures(evidence: Evidence) -> tuple[PairFigure, ...]:
    figures: dict[Pair, list[PairFigure]] = {}
    for rail in evidence.rails():
        for pair in ((x, y) for x, partners in rail.tries.items() for y in partners if x < y):
            tries = rail.partners(pair[0])[pair[1]]
            best = max(tries, key=lambda x: x.gbps or 0.0)
            state = _pair_state(rail, tries, best)
            figures.setdefault(pair, []).append(PairFigure(pair, state, best.gbps))
    return tuple(
        max(rails, key=lambda x: (_STATES_WORST_LAST.index(x.state), -(x.gbps or 0.0)))
        for rails in figures.values()
    )


def _pair_state(rail: Rail, tries: Sequence[PairResult], best: PairResult) -> PairState:
    if any(x.wrong for x in tries):
        return "wrong"
    if rail.is_good(best):
        return "good"
    if best.gbps:
        return "slow"
    return "cut"


def add_to_nodes(network: NetworkReport, reports: list[NodeReport]) -> None:
    """Add the network's integrity and bandwidth checks to each node's report.

    A node that has no report yet is given one, marked as network only.
    """
    by_name = {report.name: report for report in reports}
    matches = match_hosts(network.nodes, by_name)
    concerning: dict[str, list[NetworkFinding]] = {node: [] for node in network.nodes}
    for finding in network.findings:
        if finding.kind == "path":  # both of its nodes passed with others
            continue
        for node in finding.nodes:
            concerning.get(node, []).append(finding)
    for node in network.nodes:
        if len(matches[node]) == 1:
            report = by_name[matches[node][0]]
        else:
            verdict: Verdict = "pass" if network.finished else "incomplete"
            report = NodeReport(name=node, verdict=verdict, network_only=True)
            reports.append(report)
        outcome: Outcome = "not-run"
        if network.finished and network.slowest_port_gbps.get(node):
            outcome = "pass"
        for name in (INTEGRITY, BANDWIDTH):
            report.note_outcome(name, outcome)
        for finding in concerning[node]:
            _add_finding(report, finding)


def _add_finding(report: NodeReport, finding: NetworkFinding) -> None:
    """Add a network finding to the report of a node that it concerns.

    If the finding blames this node, its outcome is kept, whether a failure or a warning. If it
    blames no one node, a warning is dropped, and anything worse makes the node incomplete.
    """
    outcome: Outcome = finding.outcome
    if not finding.names_culprit:
        if outcome == "warn":
            return
        outcome = "not-run"
    report.add_remark(
        Remark(
            check=finding.check,
            outcome=outcome,
            text=clip(finding.text),
            advice=finding.advice,
            waived=bool(finding.waiver),
        )
    )


def coverage(reports: Sequence[NodeReport]) -> Iterator[str]:
    """Yield a sentence that names the nodes which no network test included, if there are any."""
    others = [x.name for x in reports if BANDWIDTH not in x.outcomes]
    if others:
        yield f"The network was not tested on {name_list(others)}."


def finding_lines(network: NetworkReport, most: int = 12) -> Iterator[str]:
    """Yield the terminal's lines for the network's first findings, and then its summary."""
    advised = set()
    for finding in network.findings[:most]:
        line = f"{finding.outcome} {finding.check}: {clip(finding.text).rstrip('.')}."
        if finding.waiver:
            line += f" Waived: {finding.waiver}"
        yield line
        if finding.advice not in advised:
            advised.add(finding.advice)
            yield f"    {finding.advice}"
    if len(network.findings) > most:
        yield f"... and {len(network.findings) - most:,} more, which the page lists."
    yield network.summary
