"""Puts a fleet's report into sentences, for both its page and the terminal."""

from collections.abc import Iterator

from pytest_gpuaccept.fleet.network.report import finding_lines
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport, node_marks
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport, NodeVerdict, Swap
from pytest_gpuaccept.reports.words import clip, counted, duration, printable

VERDICT_WORDS: dict[NodeVerdict, str] = {
    "pass": "passed",
    "fail": "failed",
    "incomplete": "incomplete",
    "no-report": "never reported",
    "broken": "sent a broken result",
    "pending": "not finished",
}
_MOST_LINES = 40


def counts(fleet_report: FleetReport) -> str:
    """Return the number of nodes with each verdict, as in "3 nodes: 2 passed, 1 failed"."""
    found = [
        f"{fleet_report.counts[x]:,} {word}"
        for x, word in VERDICT_WORDS.items()
        if fleet_report.counts[x]
    ]
    total = len(fleet_report.nodes)
    return f"{counted(total, 'node')}: {', '.join(found)}"


def headline(fleet_report: FleetReport) -> str:
    """Return the fleet's verdict, counts, scope and dates as one line."""
    verdict = " ".join(
        [*(f"[{mark}]" for mark in fleet_report.marks), fleet_report.verdict.upper()]
    )
    circumstances = (
        f"scope {' and '.join(fleet_report.scopes) or 'unknown'}, "
        f"at least {duration(fleet_report.load_s)} under load, "
        f"{fleet_report.cards_tested:,} of {fleet_report.cards_present:,} known cards tested, "
        f"{' to '.join(fleet_report.dates) or 'no run yet'}"
    )
    if all(report.network_only for report in fleet_report.nodes):
        circumstances = " to ".join(fleet_report.dates) or "no run yet"
    return printable(f"FLEET {verdict}: {counts(fleet_report)}; {circumstances}")


def node_verdict(report: NodeReport) -> str:
    marks = (f"[{mark}]" for mark in node_marks(report))
    return " ".join([*marks, VERDICT_WORDS[report.verdict]])


def node_line(report: NodeReport) -> str:
    return printable(
        clip(": ".join(filter(None, (report.name, node_verdict(report), report.reason))))
    )


def earlier(report: NodeReport) -> str:
    """Return the verdicts of a node's other runs, as in "failed, then incomplete"."""
    return ", then ".join(VERDICT_WORDS[run.verdict] for run in report.history)


def swap_line(swap: Swap) -> str:
    where = f"GPU {swap.gpu}"
    if swap.pci:
        where += f" (PCI {swap.pci})"
    if swap.removed and swap.fitted:
        return f"{where}: card {swap.removed} was replaced by card {swap.fitted}."
    if swap.fitted:
        return f"{where}: card {swap.fitted} is there now, where no card was found before."
    return f"{where}: card {swap.removed} is no longer found."


def summary_lines(fleet_report: FleetReport) -> Iterator[str]:
    """Yield the terminal's summary of a fleet: the nodes with findings, and then the verdict."""
    shown = [report for report in fleet_report.nodes if report.verdict != "pass" or report.remarks]
    shown = [report for report in shown if not report.network_only]  # the network's lines say it
    for report in shown[:_MOST_LINES]:
        warned = dict.fromkeys(x.check for x in report.remarks if x.outcome == "warn")
        line = node_line(report)
        if warned:
            line += printable(f" (warnings: {', '.join(warned)})")
        yield line
        if report.suggestion:
            yield printable(f"    An administrator could drain it: {report.suggestion}")
    if len(shown) > _MOST_LINES:
        yield f"... and {len(shown) - _MOST_LINES:,} more, which the page lists."
    retested = [report for report in fleet_report.nodes if "fail" in report.earlier or report.swaps]
    for report in retested[:_MOST_LINES]:
        before = earlier(report)
        story = f"{report.name} was tested again. Before: {before}. Now: {node_verdict(report)}."
        yield printable(clip(" ".join([story, *map(swap_line, report.swaps)])))
    if fleet_report.packing_list:
        yield printable(f"Packing list: {fleet_report.packing_list.summary}")
    for network in fleet_report.networks:
        yield from map(printable, finding_lines(network))
    yield from map(printable, fleet_report.not_tested)
    yield headline(fleet_report)
