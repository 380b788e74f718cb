"""Groups the runs of each node, and fails a node whose earlier failure no retest has cleared."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.fleet.jobs.hosts import match_hosts
from pytest_gpuaccept.record.catalogue import CATALOGUE, fault_of
from pytest_gpuaccept.record.check import Check, worst
from pytest_gpuaccept.record.result import GpuResult
from pytest_gpuaccept.reports.clearing.ledger import Ledger, Standing, leading_run
from pytest_gpuaccept.reports.clearing.runs import RunRecord, identity, in_order
from pytest_gpuaccept.reports.roots import cause_of

from .node_report import NodeReport
from .spec_terms import apply_terms
from .swaps import mark_of, swaps_of

_NAME = "fleet.retest"
_UNFINISHED = "An earlier run was not finished"
_SAME_CARD_ADVICE = (
    "A fault that comes and goes will come back. Unless its cause was found and fixed, "
    "ask the supplier to replace this card."
)


def latest_of_each(
    planned: Sequence[Sequence[NodeReport]],
    loose: Sequence[NodeReport],
    named: Collection[str],
    now: float | None = None,
) -> list[NodeReport]:
    """Return one report for each node: its deciding run, with its other runs as history.

    `planned` has the nodes of each fleet, and `loose` the runs that no fleet submitted. Machines
    made from one image share a host name. So runs with one name are of one node only if they
    share a card, or if a fleet or `named` (--nodes, the packing list) has a node of that name.
    """
    nodes: list[list[NodeReport]] = []
    unique = [*named, *(x.name for fleet in planned for x in fleet if x.pinned)]
    for fleet in planned:
        known = _NodesByName(nodes)  # two nodes of one fleet are never the same node
        for report in fleet:
            candidates = known.called(report.name) if report.pinned else []
            _add_to_its_node(report, candidates, nodes, name_is_unique=True)
    matches = match_hosts(unique, (report.name for report in loose))
    unique_names = {name for names in matches.values() for name in names}
    known = _NodesByName(nodes)
    node_of_run = {record.key: runs for runs in nodes for record in _records(runs)}
    for report in sorted(loose, key=_earlier_run_count):
        record = report.record
        if record is None:
            nodes.append([report])
            continue
        node_runs = node_of_run.get(record.key)
        if node_runs and _is_enclosed(record, loose):
            continue  # a retest's folder holds a copy of its first run
        node_runs = next(
            (node_of_run[key] for key in sorted(record.follows) if key in node_of_run), None
        )
        if node_runs:
            node_runs.append(report)
        else:
            node_runs = _add_to_its_node(
                report, known.called(report.name), nodes, report.name in unique_names
            )
            if node_runs[0] is report:
                known.add(node_runs)
        node_of_run[record.key] = node_runs
    return [_merged(runs, now or time.time()) for runs in nodes]


def _earlier_run_count(report: NodeReport) -> int:
    if report.record is None:
        return 0
    return len(report.record.follows)


def _records(reports: Sequence[NodeReport]) -> list[RunRecord]:
    return [run.record for report in reports for run in (*report.history, report) if run.record]


def _is_enclosed(record: RunRecord, reports: Sequence[NodeReport]) -> bool:
    """Say whether one of `reports` is a retest of `record`'s run.

    A retest's folder holds a copy of the earlier run, so the same run may be found twice.
    """
    return any(report.record and record.key in report.record.follows for report in reports)


class _NodesByName:
    """Looks up a node's runs by the node's name, or by a host name that its runs recorded."""

    def __init__(self, nodes: Sequence[list[NodeReport]]) -> None:
        self._by_host: dict[str, list[tuple[str, list[NodeReport]]]] = defaultdict(list)
        for runs in nodes:
            if runs[0].pinned:
                self.add(runs)

    def add(self, runs: list[NodeReport]) -> None:
        machines = (run.machine for run in (runs[0], *runs[0].history))
        for name in filter(None, {runs[0].name, *machines}):
            self._by_host[name.lower().partition(".")[0]].append((name, runs))

    def called(self, name: str) -> list[list[NodeReport]]:
        alike = self._by_host[name.lower().partition(".")[0]]
        names = match_hosts([name], {other for other, _ in alike})[name]
        return list({id(runs): runs for other, runs in alike if other in names}.values())


def _add_to_its_node(
    report: NodeReport,
    candidates: Sequence[list[NodeReport]],
    nodes: list[list[NodeReport]],
    name_is_unique: bool,
) -> list[NodeReport]:
    """Add a run to the runs of the node that it was made on, and return that node's runs.

    That is the one candidate that shares a card with it or else, if `name_is_unique`, the one that
    has its name. Without exactly one match, the run becomes a new node in `nodes`.
    """
    free = [runs for runs in candidates if all(_is_in_sequence(report, x) for x in runs)]
    own = _cards([report])
    fitting = [runs for runs in free if own & _cards(runs)]
    if name_is_unique and len(fitting) != 1:
        fitting = [runs for runs in free if _has_name(runs[0], report.name)]
    if len(fitting) == 1:
        fitting[0].append(report)
        return fitting[0]
    if free and report.source == "hardware":
        seen = "Another run has this host name and other cards, so it counts as another machine"
        advice = "If this is a retest of that node, add the node's name to --nodes."
        report.add(Check(name="fleet.distinct", outcome="warn", seen=seen, advice=advice))
    nodes.append([report])
    return nodes[-1]


def _has_name(report: NodeReport, name: str) -> bool:
    return bool(match_hosts([name], [report.name])[name])


def _cards(reports: Sequence[NodeReport]) -> set[str | None]:
    runs = (run for report in reports for run in (report, *report.history))
    return {identity(gpu) for run in runs for gpu in run.gpus} - {None}


def _is_in_sequence(one: NodeReport, other: NodeReport) -> bool:
    """Say whether two runs could have been made one after the other on the same node.

    They could not if they started at the same moment, or if either start time is unknown. The
    answer is always yes for a job that left no result.
    """
    if not (one.source and other.source):
        return True
    return one.begun_at != other.begun_at and None not in (one.begun_at, other.begun_at)


def _merged(reports: Sequence[NodeReport], now: float) -> NodeReport:
    """Merge one node's reports into that of a single run, with the other runs as its `history`.

    That run is the latest, except that a pass of a smaller test does not replace an earlier pass.
    """
    runs = _in_order(reports, now)
    latest = runs[-1]
    if latest.record:  # else its last job is pending, or sent nothing back
        leading = leading_run(_records_of(runs))
        latest = next(run for run in runs if run.record is leading)
    for order, run in enumerate(runs):
        run.name, run.history, run.order = reports[0].name, (), order
    latest.history = tuple(run for run in runs if run is not latest)
    latest.swaps = tuple(swaps_of([run for run in runs if run.source == latest.source] or runs))
    _inherit_figures(latest)
    return latest


def _records_of(runs: Sequence[NodeReport]) -> list[RunRecord]:
    return [run.record for run in runs if run.record]


def _in_order(reports: Sequence[NodeReport], now: float) -> list[NodeReport]:
    """Return a node's runs, oldest first. A job with no result is dated by its submission."""
    runs = [run for report in reports for run in (*report.history, report)]
    by_record = {run.record: run for run in runs if run.record}
    ordered = [by_record[record] for record in in_order(by_record, now)]
    for report in reports:
        attempts = (*report.history, report)
        for number, run in enumerate(attempts):
            if run.record is None:
                ordered.insert(
                    _position_of(run, attempts[:number], attempts[number:], ordered), run
                )
    return ordered


def _position_of(
    job: NodeReport,
    before: Sequence[NodeReport],
    after: Sequence[NodeReport],
    ordered: Sequence[NodeReport],
) -> int:
    """Return where to insert a job that left no result into `ordered`, a node's runs by time.

    Its date decides, but it stays after the jobs in `before` and ahead of those in `after`. A
    pending job goes last.
    """
    if job.verdict == "pending":
        return len(ordered)
    places = {id(run): place for place, run in enumerate(ordered)}
    least = max((places[id(run)] + 1 for run in before), default=0)
    most = min((places[id(run)] for run in after if id(run) in places), default=len(ordered))
    by_date = sum((run.begun_at or 0.0) <= (job.begun_at or 0.0) for run in ordered)
    return max(least, min(by_date, most))


def _inherit_figures(report: NodeReport) -> None:
    """If the run is a short retest, add the measurements of the runs before it to its own.

    Those of cards that the node no longer has are dropped, and a later value replaces an earlier.
    """
    record = report.record
    if record is None or record.certified_scope in (None, record.scope):
        return
    figures = {}
    for run in (*report.history, report):
        if run is report or (run.record and run.record.key in record.follows):
            here = {identity(gpu): gpu.index for gpu in report.gpus}
            places: dict[int | None, int | None] = {
                gpu.index: here.get(identity(gpu)) for gpu in run.gpus
            }
            for figure in run.measurements:
                if figure.gpu is None or places.get(figure.gpu) is not None:
                    figure = replace(figure, gpu=places.get(figure.gpu))
                    figures[figure.name, figure.subject, figure.variant] = figure
    report.measurements = tuple(figures.values())


def ledger_of(
    reports: Sequence[NodeReport],
    now: float,
    excused: Collection[str],
    remembered: Mapping[str, Sequence[RunRecord]] = {},
) -> Ledger:
    """Build a `Ledger` of these nodes' runs, which tells which failures no retest has cleared.

    `excused` names checks whose failures need no retest. `remembered` adds, by node name, runs that
    the reports lack, such as those stored in a Kubernetes node's annotation.
    """
    machines = {report.name: _records([report]) for report in reports}
    for name, runs in remembered.items():
        known = {run.key for run in machines.setdefault(name, [])}
        machines[name] += [run for run in runs if run.key not in known]
    return Ledger(dict(machines.items()), now, excused)


def judge_retests(
    reports: Sequence[NodeReport], terms: Mapping[str, str], excused: Collection[str], now: float
) -> None:
    """Judge each node against its earlier runs, and add the checks to its report.

    `fleet.retest` covers earlier failures of the node or its cards, and its unfinished runs.
    `fleet.cards` makes a passing node incomplete if fewer cards were tested than it once had.
    """
    ledger = ledger_of(reports, now, excused)
    for report in reports:
        if not _records([report]):
            continue
        standing = ledger.standing(report.name)
        checks = [*_open_checks(report, standing), *_cleared_checks(report, ledger)]
        if checks:
            check = apply_terms(worst(*checks), terms)
            faults = [(x.card.index, x.failure.check.name) for x in standing.failures if x.card]
            title = _UNFINISHED if check.outcome == "not-run" else ""
            report.add(check, title, [gpu for gpu, _ in faults])
            if check.outcome == "fail":
                for gpu, name in faults:
                    report.blame_card(gpu, name)
        # A simulated run says nothing of the real machine.
        earlier = [x for x in report.history if x.source in ("hardware", report.source)]
        had = max((run.cards_present for run in earlier), default=0)
        if report.verdict == "pass" and report.cards_tested < had:
            seen = f"Only {report.cards_tested} of the {had} cards that it had before were tested"
            report.add(Check(name="fleet.cards", outcome="not-run", seen=seen))


def _open_checks(report: NodeReport, standing: Standing) -> Iterator[Check]:
    """Yield `fleet.retest` checks for the problems that a node's other runs leave unresolved.

    One fails for the failures that no retest has cleared. For a node that otherwise passes, another
    is "not-run" for its unfinished runs.
    """
    failures = [x.text for x in standing.failures if x.why or x.failure.run is not report.record]
    if failures:
        yield Check(name=_NAME, outcome="fail", seen=". ".join(dict.fromkeys(failures)))
    unfinished = [x.text for x in standing.unfinished if x.run is not report.record]
    if unfinished and report.verdict == "pass":
        yield Check(name=_NAME, outcome="not-run", seen=". ".join(unfinished))


def _cleared_checks(report: NodeReport, ledger: Ledger) -> Iterator[Check]:
    """Yield the `fleet.retest` checks of a node that passes now.

    One passes if an earlier run of the node failed. One warns if a card that had a hardware
    failure, in this node or another, is still in use here.
    """
    if report.verdict != "pass":
        return
    if any(run.verdict == "fail" for run in report.history):
        yield Check(name=_NAME, outcome="pass")
    if report.source != "hardware":
        return
    suspects = [text for gpu in report.gpus for text in _own_faults(gpu, ledger)]
    if suspects:
        yield Check(name=_NAME, outcome="warn", seen="; ".join(suspects), advice=_SAME_CARD_ADVICE)


def _own_faults(gpu: GpuResult, ledger: Ledger) -> list[str]:
    """Return a list with a sentence on the card's latest hardware failure, or [] if it had none."""
    return [
        f"Card {mark_of(gpu)} failed in {run.hostname} on {run.day} ({fault_of(check.name)}), "
        "and is still in use"
        for run, check in ledger.failures_of(identity(gpu) or "")
        if cause_of(check) == "hardware" and check.name in CATALOGUE
    ][-1:]
