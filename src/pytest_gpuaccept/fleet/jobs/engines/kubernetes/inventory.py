"""Reads a node's cards from what NVIDIA's device plugin and GPU Feature Discovery publish."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_gpuaccept.fleet.jobs.state import Node

from .manifest import GPU_RESOURCE, TOLERATED_TAINTS
from .objects import Resource

# The GPU Operator and Node Feature Discovery set these from the PCI bus, with or without a driver.
_PRESENCE_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
)


def has_gpus(node: Resource) -> bool:
    """Say whether a node has cards, even if it offers none because its driver is dead."""
    labels = node.metadata.labels
    return bool(_cards(node)) or any(labels.get(name) == "true" for name in _PRESENCE_LABELS)


def describe(node: Resource) -> Node:
    labels = node.metadata.labels
    capability = (labels.get(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    return Node(
        name=node.metadata.name,
        gpus=_cards(node) or None,
        slot_gpus=_count(node.status.allocatable, GPU_RESOURCE) or None,
        model=labels.get("nvidia.com/gpu.product", ""),
        capability=".".join(filter(None, capability)),
        status=", ".join(obstacles(node) + _shortfall(node)) or "ready",
    )


def _cards(node: Resource) -> int:
    """Count the node's physical cards. Under time-slicing it offers each several times."""
    labels = node.metadata.labels
    replicas = _count(labels, "nvidia.com/gpu.replicas") or 1
    offered = _count(node.status.capacity, GPU_RESOURCE) // replicas
    return max(offered, _count(labels, "nvidia.com/gpu.count"))


def obstacles(node: Resource, tolerations: Sequence[Mapping[str, Any]] = ()) -> list[str]:
    """Return the reasons why our pod, given these extra tolerations, cannot run on the node."""
    keys = {toleration.get("key") for toleration in tolerations}
    taints = [x["key"] for x in node.spec.taints if x["effect"] != "PreferNoSchedule"]
    barriers = {key: f"tainted {key}" for key in taints if key not in TOLERATED_TAINTS}
    if node.spec.unschedulable:
        barriers["node.kubernetes.io/unschedulable"] = "cordoned"
    faults = {
        "not ready": not node.condition("Ready"),
        f"offers no {GPU_RESOURCE}": not _count(node.status.allocatable, GPU_RESOURCE),
    }
    return [
        *(text for text, applies in faults.items() if applies),
        # A toleration with no key is for every taint.
        *(text for key, text in barriers.items() if keys.isdisjoint({key, None, ""})),
    ]


def _shortfall(node: Resource) -> list[str]:
    fitted = _count(node.status.capacity, GPU_RESOURCE)
    healthy = _count(node.status.allocatable, GPU_RESOURCE)
    if 0 < healthy < fitted:
        return [f"offers only {healthy} of {fitted} GPUs"]
    return []


def _count(values: dict[str, str], name: str) -> int:
    text = values.get(name, "")
    return int(text) if text.isdecimal() else 0
