"""Judges all the nodes together, and holds the fleet's report that is saved as fleet.json."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, field

from pytest_gpuaccept import __version__
from pytest_gpuaccept.fleet.network.report import NetworkReport, add_to_nodes, coverage
from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.record.check import Check, Outcome
from pytest_gpuaccept.record.result import EXIT_CODES, OUTCOME_OF, Verdict, verdict_of
from pytest_gpuaccept.reports.words import CARD_SPEEDS, NO_SPEED_FLOOR

from .agreement import hold_votes
from .card_counts import compare_card_counts
from .node_report import WORST_FIRST, NodeReport, NodeVerdict
from .retests import judge_retests
from .serials import Delivery, reconcile_fleet
from .spread import Spread, compare_like_cards

NOT_TESTED = "The network between nodes was not tested: each node was tested by itself."
MARKS = {
    "SIMULATED": "A simulated run tests no real card. Its figures come from a simulator.",
    "GATE ONLY": "The gate takes seconds and applies no load: it is not a burn-in.",
    "BURN ONLY": "A burn loads the cards for minutes, and trains nothing: it is not a soak.",
    "SPEED NOT JUDGED": NO_SPEED_FLOOR,
    "CUSTOM": "A custom run has only the tests that were named: it is not a full acceptance test.",
    "SAMPLE": "These jobs ran wherever the engine put them, and say nothing of other cards.",
    "NETWORK ONLY": "Only the network between these nodes was tested, not the nodes themselves.",
    "CPU NETWORK": "The network was tested between CPUs: no card and no RDMA carried its traffic.",
}


class Variation(Struct, frozen=True):
    """Which nodes have each value of a property that should be uniform, such as the driver.

    The commonest value comes first.
    """

    what: str
    nodes: dict[str, list[str]]


class FleetReport(Struct, frozen=True, kw_only=True):
    """The contents of fleet.json: the fleet's verdict, and each node's report."""

    format: Literal[1] = 1
    version: str = __version__  # of the release whose rules judged it
    judged_at: float = 0.0  # seconds since 1970: a run that is dated later was not believed
    verdict: Verdict
    marks: tuple[str, ...]
    counts: dict[NodeVerdict, int]
    scopes: tuple[str, ...]
    load_s: float  # of the least loaded node that reported
    cards_tested: int
    cards_present: int
    dates: tuple[str, ...]  # of the first and the last run, or the one day
    not_tested: tuple[str, ...] = (NOT_TESTED,)
    nodes: tuple[NodeReport, ...]  # worst first
    spreads: tuple[Spread, ...]
    variations: tuple[Variation, ...] = field(name="drift")
    packing_list: Delivery | None
    networks: tuple[NetworkReport, ...] = ()

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]


def judge_fleet(
    reports: Sequence[NodeReport],
    packing_list: PackingList | None = None,
    networks: Sequence[NetworkReport] = (),
    *,
    terms: Mapping[str, str] = {},
    first_list: PackingList | None = None,
    now: float | None = None,
) -> FleetReport:
    """Add the fleet's own checks to the nodes' reports, and return the whole fleet's report."""
    now = now or time.time()
    _make_names_unique(reports)
    _check_cards_are_distinct(reports)
    hold_votes(reports, terms)
    spreads = compare_like_cards(reports, terms)
    judge_retests(reports, terms, excused_by(packing_list), now)
    for report in reports:
        report.earlier = tuple(run.verdict for run in report.history)
    reconciled = None
    if packing_list:
        reconciled = reconcile_fleet(packing_list, reports, first_list)
    compare_card_counts(reports)
    reports = list(reports)
    for network in networks:
        add_to_nodes(network, reports)
    reporting = [report for report in reports if report.source]
    counts = Counter(report.verdict for report in reports)
    days = sorted(
        {report.started[:10] for report in reporting} | {x.date for x in networks if x.date}
    )
    marks = {mark for report in reports for mark in node_marks(report)}
    marks.update("CPU NETWORK" for network in networks if network.device == "cpu")
    not_tested = tuple(coverage(reports)) if networks else (NOT_TESTED,)
    return FleetReport(
        verdict=_verdict(reports, reconciled, networks),
        judged_at=now,
        marks=tuple(mark for mark in MARKS if mark in marks),
        counts={verdict: counts[verdict] for verdict in WORST_FIRST},
        scopes=tuple(sorted({report.scope for report in reporting if report.scope})),
        load_s=min((report.load_s for report in reporting), default=0.0),
        cards_tested=sum(report.cards_tested for report in reports),
        cards_present=sum(report.cards_present for report in reports),
        dates=tuple(dict.fromkeys(days[:1] + days[-1:])),
        nodes=tuple(sorted(reports, key=lambda x: (WORST_FIRST.index(x.verdict), not x.remarks))),
        spreads=tuple(spreads),
        variations=tuple(_variations(reporting)),
        packing_list=reconciled,
        networks=tuple(networks),
        not_tested=not_tested,
    )


def excused_by(packing_list: PackingList | Delivery | None) -> list[str]:
    """Return the names of the checks whose failures in earlier runs need no retest.

    That is `order.serials` if the fleet has a packing list. The fleet compares the serials itself,
    and its list may have been corrected since those runs.
    """
    if packing_list:
        return ["order.serials"]
    return []


def node_marks(report: NodeReport) -> list[str]:
    """Return the caveats, such as SIMULATED or GATE ONLY, shown with the node's verdict."""
    applies = {
        "SIMULATED": report.source == "simulation",
        "GATE ONLY": report.scope == "gate",
        "BURN ONLY": report.scope == "burn",
        "SPEED NOT JUDGED": any(name in report.without_floor for name in CARD_SPEEDS),
        "CUSTOM": report.scope == "custom",
        "SAMPLE": not report.pinned,
        "NETWORK ONLY": report.network_only,
    }
    return [mark for mark, is_true in applies.items() if is_true]


def _verdict(
    reports: Sequence[NodeReport], delivery: Delivery | None, networks: Sequence[NetworkReport]
) -> Verdict:
    """Combine the nodes, the packing list and the network tests into the fleet's verdict."""
    outcomes: set[Outcome] = {report.outcome for report in reports}
    if not reports:
        outcomes.add("not-run")
    if delivery:
        outcomes.add(delivery.outcome)
    outcomes.update(OUTCOME_OF[network.verdict] for network in networks)
    return verdict_of(outcomes)


def _make_names_unique(reports: Sequence[NodeReport]) -> None:
    """Add a number to each repeated node name. Machines made from one image share a host name."""
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    for report in reports:
        name = report.name
        while report.name in taken:
            repeats[name] += 1
            report.name = f"{name} ({repeats[name] + 1})"
        taken.add(report.name)


def _check_cards_are_distinct(reports: Sequence[NodeReport]) -> None:
    """Add `fleet.distinct`, which finds a card that two nodes both report.

    Simulated machines are left out, since they all have the same cards.
    """
    real = [report for report in reports if report.source == "hardware"]
    holders = defaultdict(list)
    for report in real:
        for uuid in _uuids(report):
            holders[uuid].append(report.name)
    for report in real:
        others = sorted(
            {name for uuid in _uuids(report) for name in holders[uuid][:4]} - {report.name}
        )
        if others:
            seen = f"Its cards were also reported by {', '.join(others)}"
            outcome: Literal["not-run", "warn"] = "not-run" if report.pinned else "warn"
            report.add(Check(name="fleet.distinct", outcome=outcome, seen=seen))
        else:
            report.add(Check(name="fleet.distinct", outcome="pass"))


def _uuids(report: NodeReport) -> set[str]:
    return {gpu.uuid for gpu in report.gpus if gpu.uuid and gpu.selected}


def _variations(reports: Sequence[NodeReport]) -> Iterator[Variation]:
    """Yield which nodes have each set of cards, each driver, each spec and each VBIOS."""
    facts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for report in reports:
        cards = Counter(gpu.name or "unknown model" for gpu in report.gpus)
        fitted = ", ".join(f"{count} x {model}" for model, count in sorted(cards.items()))
        facts["Cards"][fitted or "none"].append(report.name)
        facts["Driver"][report.driver or "unknown"].append(report.name)
        facts["Spec"][", ".join(report.specs) or "none"].append(report.name)
        for model, vbios in dict.fromkeys((gpu.name, gpu.vbios) for gpu in report.gpus):
            if model:
                facts[f"VBIOS of {model}"][vbios or "unknown"].append(report.name)
    for what, nodes in facts.items():
        yield Variation(what, dict(sorted(nodes.items(), key=lambda item: -len(item[1]))))
