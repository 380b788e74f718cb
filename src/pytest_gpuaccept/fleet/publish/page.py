"""Renders fleet.html. Like a certificate, it has no scripts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from urllib.parse import quote

from pytest_gpuaccept import __version__
from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.fleet.network.picture import picture
from pytest_gpuaccept.fleet.network.settings import BANDWIDTH, INTEGRITY
from pytest_gpuaccept.fleet.verdict.fleet_report import MARKS, FleetReport, node_marks
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport, Remark, check_title
from pytest_gpuaccept.fleet.verdict.readiness import Readiness
from pytest_gpuaccept.record.catalogue import CATALOGUE, FLEET_CHECKS
from pytest_gpuaccept.record.check import WORST_LAST
from pytest_gpuaccept.reports.pages import environment

from . import wording

_ROWS_IN_FULL = 64  # beyond this many nodes, those with the same outcomes share a row of the map
_MOST_COLUMNS = 120
_SLOWEST_SHOWN = 16
_SIGNS = {"pass": "", "warn": "!", "fail": "\u2715", "not-run": "?", "not-available": "\u00b7"}


@dataclass(frozen=True)
class ReadinessBar:
    """One bar of the time-to-ready plot."""

    label: str
    times: Readiness

    @property
    def spans_s(self) -> dict[str, float]:
        """The length in seconds of each segment of the bar, or 0 where its end is unknown."""
        times = self.times
        kernel_s = times.first_kernel_s
        step_s = times.first_training_step_s or kernel_s
        early_s = 0.0
        if step_s and kernel_s is not None:
            early_s = max(0.0, step_s - kernel_s)
        return {
            "queued": times.queued_s or 0.0,
            "set-up": kernel_s or 0.0,
            "early": early_s,
            "rest": max(0.0, (times.paid_s or 0.0) - (step_s or 0.0)),
        }


def fleet_page(fleet_report: FleetReport) -> str:
    """Return the fleet's report as one HTML page."""
    columns = _columns(fleet_report.nodes)
    timelines = _timelines(fleet_report.nodes)
    template = environment(Path(__file__).with_name("templates")).get_template("fleet.html")
    return template.render(
        fleet_report=fleet_report,
        wording=wording,
        name_list=name_list,
        network_picture=picture,
        marks=MARKS,
        node_marks=node_marks,
        title_of=check_title,
        quote=quote,
        anchors={report.name: f"node-{place}" for place, report in enumerate(fleet_report.nodes)},
        labels=fleet_labels(fleet_report),
        causes=_causes(fleet_report.nodes),
        retested=[report for report in fleet_report.nodes if report.history],
        columns=columns,
        rows=_rows(fleet_report.nodes, columns),
        signs=_SIGNS,
        timelines=timelines,
        longest_s=max((sum(line.spans_s.values()) for line in timelines), default=0.0) or 1.0,
        version=__version__,
    )


def fleet_labels(fleet_report: FleetReport) -> dict[str, str]:
    """Return the specs' labels, such as the order's number, with every value that a node has."""
    values: dict[str, set[str]] = defaultdict(set)
    for report in fleet_report.nodes:
        for name, text in report.labels.items():
            values[name].add(text)
    return {name: name_list(sorted(texts)) for name, texts in values.items()}


def _causes(reports: Sequence[NodeReport]) -> list[list[tuple[NodeReport, Remark]]]:
    """Group the nodes' remarks by check, outcome and cause: the worst first, then the commonest.

    The network's remarks are left out, since the page has a section for them.
    """
    groups = defaultdict(list)
    for report in reports:
        for remark in report.remarks:
            if remark.check in (INTEGRITY, BANDWIDTH):
                continue  # the network's own section has it
            key = (remark.check, remark.outcome, remark.cause, remark.title, remark.waived)
            groups[key].append((report, remark))
    return sorted(groups.values(), key=lambda x: (-WORST_LAST.index(x[0][1].outcome), -len(x)))


def _columns(reports: Sequence[NodeReport]) -> list[str]:
    names = {name for report in reports for name in report.outcomes}
    known = [name for name in (*FLEET_CHECKS, *CATALOGUE) if name in names]
    return [*known, *sorted(names.difference(known))][:_MOST_COLUMNS]


def _rows(reports: Sequence[NodeReport], columns: list[str]) -> list[list[NodeReport]]:
    """Group the nodes into the rows of the node-by-check table.

    In a large fleet, nodes with the same outcomes share a row.
    """
    alike = defaultdict(list)
    for report in reports:
        apart = report.name if len(reports) <= _ROWS_IN_FULL else report.verdict
        alike[apart, tuple(map(report.outcomes.get, columns))].append(report)
    return list(alike.values())


def _timelines(reports: Sequence[NodeReport]) -> list[ReadinessBar]:
    lines = [ReadinessBar(report.name, report.readiness) for report in reports if report.readiness]
    if len(lines) <= _SLOWEST_SHOWN:
        return lines

    def middle(field: str) -> float | None:
        times = (getattr(line.times, field) for line in lines)
        values: list[float] = [value for value in times if value is not None]
        if not values:
            return None
        return median(values)

    typical = Readiness(**{field: middle(field) for field in Readiness.__struct_fields__})
    slowest = sorted(lines, key=lambda line: -(line.times.ready_s or 0.0))[:_SLOWEST_SHOWN]
    return [ReadinessBar(f"Median of {len(lines):,}", typical), *slowest]
