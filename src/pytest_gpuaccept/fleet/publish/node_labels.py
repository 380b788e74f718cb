"""Publishes each node's verdict as Kubernetes labels, for pods to select on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.fleet.jobs.engines import EngineError
from pytest_gpuaccept.fleet.jobs.engines.kubernetes.engine import Kubernetes
from pytest_gpuaccept.fleet.jobs.engines.kubernetes.kubectl import Kubectl
from pytest_gpuaccept.fleet.jobs.engines.kubernetes.objects import Metadata, Resource
from pytest_gpuaccept.fleet.jobs.state import Fleet, Node
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport, excused_by
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.fleet.verdict.retests import ledger_of
from pytest_gpuaccept.record.check import TIERS, Check, Tier
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.clearing.ledger import Standing
from pytest_gpuaccept.reports.clearing.own_limits import figure_name
from pytest_gpuaccept.reports.clearing.rule import covers
from pytest_gpuaccept.reports.clearing.runs import RunRecord
from pytest_gpuaccept.reports.words import clip

from .outputs import judge_folders

_PREFIX = "gpuaccept/"
_NAMES = ("verdict", "certified", "source", "scope", "date")
# An annotation with the runs that still stand against a node, for the next fleet to clear.
OPEN_RUNS = _PREFIX + "open-runs"


@dataclass(frozen=True)
class LabelChange:
    """A node's new labels (None removes a label), or the reason for keeping its old ones."""

    node: str
    labels: Mapping[str, str | None]
    refusal: str = ""
    open_runs: str | None = None

    def __str__(self) -> str:
        if self.refusal:
            return f"{self.node}: unchanged: {self.refusal}"
        words = []
        for name, text in self.labels.items():
            if text:
                words.append(f"{_PREFIX}{name}={text}")
            else:
                words.append(f"{_PREFIX}{name}-")  # as kubectl writes a removal
        return f"{self.node}: {' '.join(words)}"


class Labeller:
    """Works out the labels of a Kubernetes fleet's nodes, and applies them with kubectl."""

    def __init__(self, fleet: Fleet) -> None:
        if fleet.plan.site.engine != "kubernetes":
            raise InputError(
                f"Labels are for kubernetes, and this is a {fleet.plan.site.engine} fleet."
            )
        self.fleet = fleet
        self.engine = Kubernetes(fleet.plan.site)
        self._kubectl = Kubectl(fleet.plan.site)

    def changes(self, nodes: Sequence[Node], least_scope: Tier) -> Iterator[LabelChange]:
        present = self._present_nodes()
        dates = {x.node.name: x.attempt.started or x.attempt.submitted for x in self.fleet.jobs()}
        by_node = label_changes(judge_folders([self.fleet.folder]), present, dates, least_scope)
        for job in self.fleet.jobs():
            name = job.node.name
            if job.node not in nodes:
                continue
            if name not in present:
                yield LabelChange(name, {}, "the cluster has no such node")
            elif not job.has_ended:
                yield LabelChange(name, {}, "its job has not ended")
            elif job.attempt.started is None and not job.output.exists():
                yield LabelChange(name, {}, "its job never started")
            else:
                yield by_node[name]

    def removals(self, nodes: Sequence[Node]) -> list[LabelChange]:
        labelled = {name for name, node in self._present_nodes().items() if _labels_on(node)}
        return [LabelChange(x.name, dict.fromkeys(_NAMES)) for x in nodes if x.name in labelled]

    def apply(self, changes: Sequence[LabelChange]) -> list[str]:
        """Patch the nodes' labels. Return an error message for each change, or "" if it worked."""
        return self.engine.for_each(self._apply, changes)

    def _apply(self, change: LabelChange) -> str:
        if change.refusal:
            return ""
        labels = {_PREFIX + name: text for name, text in change.labels.items()}
        annotations = {OPEN_RUNS: change.open_runs}
        patch = json.dumps({"metadata": {"labels": labels, "annotations": annotations}})
        try:
            self._kubectl.run("patch", "node", change.node, f"--patch={patch}")
        except EngineError as error:
            return f"{change.node} could not be labelled: {error}"
        return ""

    def _present_nodes(self) -> dict[str, Metadata]:
        return {x.metadata.name: x.metadata for x in self._kubectl.get(Resource, "nodes")}


def label_changes(
    fleet_report: FleetReport,
    present: Mapping[str, Metadata],
    dates: Mapping[str, float | None],
    least_scope: Tier,
) -> dict[str, LabelChange]:
    """Return the change to each Kubernetes node's labels, by the node's name.

    The verdict comes from the node's runs in this fleet, and from earlier uncleared failures that
    are stored in an annotation on the node. `present` has the metadata of the cluster's nodes.
    """
    remembered = {name: _remembered(node) for name, node in present.items()}
    remembered = {name: runs for name, runs in remembered.items() if runs}
    ledger = ledger_of(
        fleet_report.nodes,
        fleet_report.judged_at,
        excused_by(fleet_report.packing_list),
        remembered,
    )
    changes = {}
    for report in (x for x in fleet_report.nodes if x.name in present):
        new = _labels(report, dates.get(report.name), least_scope)
        open_runs = None
        if report.name in remembered or any(x.record for x in (report, *report.history)):
            standing = ledger.standing(report.name)
            is_waived = any(x.check == "fleet.retest" and x.waived for x in report.remarks)
            if not is_waived:
                open_runs = _open_runs(standing)
                if standing.verdict != "pass" and new["verdict"] != "fail":
                    new |= {"verdict": standing.verdict, "certified": "false"}
        old = _labels_on(present[report.name])
        refusal = _reason_to_keep(old, new)
        if refusal:
            new = {}
        changes[report.name] = LabelChange(report.name, new, refusal, open_runs)
    return changes


def _reason_to_keep(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    if new["source"] == "simulation" and old.get("source", "simulation") != "simulation":
        return "its labels are from real cards, and this run was simulated"
    if new["verdict"] == "fail":
        return ""
    if old.get("date", "").isdecimal() and int(old["date"]) > int(new["date"]):
        return "its labels are from a later run"
    if old.get("certified") == "true" and new["verdict"] == "pass" and new["certified"] != "true":
        return "it is certified already, and this run passed at a scope too small to certify a node"
    return ""


def _labels_on(node: Metadata) -> dict[str, str]:
    return {name: node.labels[_PREFIX + name] for name in _NAMES if node.labels.get(_PREFIX + name)}


def _labels(report: NodeReport, date: float | None, least_scope: Tier) -> dict[str, str]:
    is_enough = report.source == "hardware" and covers(report.scope or "custom", least_scope)
    verdict = report.verdict if report.verdict in ("pass", "fail") else "incomplete"
    return {
        "verdict": verdict,
        "certified": str(report.verdict == "pass" and is_enough).lower(),
        "source": report.source or "unknown",
        "scope": report.scope or "unknown",
        "date": str(int(date or 0)),
    }


def _open_runs(standing: Standing) -> str | None:
    """Return a node's unfinished runs and uncleared failures as JSON, or None if it has neither.

    The JSON is stored in an annotation on the Kubernetes node, so each run is trimmed.
    """
    failures: dict[RunRecord, list[Check]] = {each.run: [] for each in standing.unfinished}
    for run, check in (each.failure for each in standing.failures):
        brief = replace(check, seen=clip(check.seen, 80), advice="", evidence=())
        failures.setdefault(run, []).append(brief)
    unfinished = {each.run for each in standing.unfinished}
    runs = []
    for run, checks in failures.items():
        names = {figure_name(check) for check in checks}
        figures = tuple(figure for figure in run.figures if figure.name in names)
        kept = replace(run, failures=checks, passed={}, figures=figures)
        if run not in unfinished:
            kept.unfinished = None
        runs.append(kept)
    if not runs:
        return None
    return msgspec.json.encode(runs, order="deterministic").decode()


def _remembered(node: Metadata) -> list[RunRecord]:
    """Return the failed and unfinished runs that are stored in a Kubernetes node's annotation.

    If it has no such annotation but is labelled as failed, build one failed run from its labels.
    """
    if OPEN_RUNS in node.annotations:
        try:
            return msgspec.json.decode(node.annotations[OPEN_RUNS], type=list[RunRecord])
        except msgspec.DecodeError as error:
            raise InputError(
                f"{OPEN_RUNS} on {node.name} cannot be read ({error}): "
                "take the node's labels off with --remove."
            ) from None
    labels = _labels_on(node)
    if labels.get("verdict") != "fail":
        return []
    # The labels alone say only in which scope it failed, and when.
    scope = next((tier for tier in TIERS if tier == labels.get("scope")), TIERS[0])
    run = RunRecord(
        key="labels",
        verdict="fail",
        source="hardware",
        scope=scope,
        hostname=node.name,
        failures=[Check(name="run.completed", outcome="fail", tier=scope)],
    )
    if labels.get("source") == "simulation":
        run.source = "simulation"
    if labels.get("date", "").isdecimal():
        run.at = float(labels["date"])
    return [run]
