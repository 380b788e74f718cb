"""Publishes each node's verdict as Kubernetes labels, for pods to select on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_gpuaccept.record.check import TIERS, Tier
from pytest_gpuaccept.record.errors import InputError

from .engines import EngineError
from .engines.kubernetes.engine import Kubernetes
from .engines.kubernetes.objects import Resource
from .node_report import NodeReport
from .outputs import survey_folders
from .state import Fleet, Node, NodeJob

_PREFIX = "gpuaccept/"
_NAMES = ("verdict", "certified", "source", "scope", "date")


@dataclass(frozen=True)
class LabelChange:
    """A node's new labels, where None removes one, or the reason that it keeps its old ones."""

    node: str
    labels: Mapping[str, str | None]
    refusal: str = ""

    def __str__(self) -> str:
        words = (
            f"{_PREFIX}{name}{f'={text}' if text else '-'}" for name, text in self.labels.items()
        )
        return f"{self.node}: {f'unchanged: {self.refusal}' if self.refusal else ' '.join(words)}"


class Labeller:
    def __init__(self, fleet: Fleet) -> None:
        if fleet.plan.site.engine != "kubernetes":
            raise InputError(
                f"Labels are for kubernetes, and this is a {fleet.plan.site.engine} fleet."
            )
        self.fleet = fleet
        self.engine = Kubernetes(fleet.plan.site)

    def changes(self, nodes: Sequence[Node], least_scope: Tier) -> Iterator[LabelChange]:
        reports = {report.name: report for report in survey_folders([self.fleet.folder]).nodes}
        present = self._present_labels()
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
                yield weigh(name, present[name], _labels(reports[name], job, least_scope))

    def removals(self, nodes: Sequence[Node]) -> list[LabelChange]:
        present = self._present_labels()
        return [LabelChange(x.name, dict.fromkeys(_NAMES)) for x in nodes if present.get(x.name)]

    def apply(self, changes: Sequence[LabelChange]) -> list[str]:
        """Make the changes, and return for each why it could not be made, or nothing."""
        return self.engine.for_each(self._apply, changes)

    def _apply(self, change: LabelChange) -> str:
        if change.refusal:
            return ""
        labels = {_PREFIX + name: text for name, text in change.labels.items()}
        patch = json.dumps({"metadata": {"labels": labels}})
        try:
            self.engine.kubectl.run("patch", "node", change.node, f"--patch={patch}")
        except EngineError as error:
            return f"{change.node} could not be labelled: {error}"
        return ""

    def _present_labels(self) -> dict[str, dict[str, str]]:
        return {
            node.metadata.name: {
                name: text for name in _NAMES if (text := node.metadata.labels.get(_PREFIX + name))
            }
            for node in self.engine.kubectl.get(Resource, "nodes")
        }


def weigh(node: str, old: Mapping[str, str], new: Mapping[str, str]) -> LabelChange:
    """Decide between a node's labels and a run's. A lesser run clears nothing."""
    is_lesser = _depth(new) < _depth(old)
    if old.get("date", "").isdecimal() and int(old["date"]) > int(new["date"]):
        return LabelChange(node, {}, "its labels are from a later run")
    if new["source"] == "simulation" and old.get("source", "simulation") != "simulation":
        return LabelChange(node, {}, "its labels are from real cards, and this run was simulated")
    if old.get("source") == "simulation" and new["source"] != "simulation":
        return LabelChange(node, new)
    if old.get("verdict") == "fail":
        if new["verdict"] == "incomplete" or (new["verdict"] == "pass" and is_lesser):
            return LabelChange(node, {}, f"only a {old.get('scope')} run's pass clears its failure")
        if is_lesser:  # so that failing a gate does not make a soak's failure easier to clear
            return LabelChange(node, {**new, "scope": old["scope"]})
    if old.get("certified") == "true" and new["verdict"] == "pass" and new["certified"] != "true":
        return LabelChange(node, {}, "this run's pass is too slight to replace its certificate")
    return LabelChange(node, new)


def _labels(report: NodeReport, job: NodeJob, least_scope: Tier) -> dict[str, str]:
    is_enough = report.source == "hardware" and report.scope in TIERS[TIERS.index(least_scope) :]
    return {
        "verdict": report.verdict if report.verdict in ("pass", "fail") else "incomplete",
        "certified": str(report.verdict == "pass" and is_enough).lower(),
        "source": report.source or "unknown",
        "scope": report.scope or "unknown",
        "date": str(int(job.attempt.started or job.attempt.submitted or 0)),
    }


def _depth(labels: Mapping[str, str]) -> int:
    return next((place for place, tier in enumerate(TIERS) if tier == labels.get("scope")), -1)
