"""Finds nodes with fewer cards than similar nodes: a node alone cannot notice a dead card."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_gpuaccept.record.check import Check

from .node_report import NodeReport

_ADVICE = (
    "Look for a card that is unpowered, badly seated or dead. If the node is built with this "
    "many, test it again with --gpu-count, or give a packing list."
)


def compare_card_counts(reports: Sequence[NodeReport]) -> None:
    """Mark as incomplete each node that has fewer cards than is usual for nodes with its models.

    Its `cards_present` is set to the usual count. A node whose count an order or a packing list
    states is left alone.
    """
    by_model: defaultdict[object, list[NodeReport]] = defaultdict(list)
    for report in reports:
        models = frozenset(gpu.name for gpu in report.gpus if gpu.name)
        if models and report.pinned:
            by_model[report.source, models].append(report)
    for like_nodes in by_model.values():
        nodes_with = Counter(map(_count, like_nodes))
        for report in like_nodes:
            count = _count(report)
            usual = _usual_count(count, nodes_with)
            if usual > count and not _has_stated_count(report):
                seen = f"It has only {count} of the {usual} cards that comparable nodes have"
                check = Check(name="fleet.cards", outcome="not-run", seen=seen, advice=_ADVICE)
                report.add(check, "A card may be missing")
                report.cards_present = usual


def _count(report: NodeReport) -> int:
    return max(len(report.gpus), report.cards_present)


def _usual_count(count: int, nodes_with: Counter[int]) -> int:
    """Return how many cards a node with `count` cards was probably built with.

    `nodes_with` maps each card count to the number of comparable nodes that have it.
    """
    fuller = (x for x, _ in nodes_with.most_common() if _falls_short(count, x, nodes_with))
    return next(fuller, count)


def _falls_short(count: int, other: int, nodes_with: Counter[int]) -> bool:
    """Say whether a node with `count` cards probably lacks some, and was built with `other` cards.

    `nodes_with` maps each card count to the number of comparable nodes that have it.
    """
    if count >= other:
        return False
    if count > 1 and count % 2 == 1 and other == count + 1:  # few machines are built so
        return True
    is_a_smaller_design = nodes_with[count] > 1 and other % count == 0
    return nodes_with[other] > nodes_with[count] and not is_a_smaller_design


def _has_stated_count(report: NodeReport) -> bool:
    """Say whether an order or a packing list has said how many cards the node should have."""
    return report.count_is_ordered or report.outcomes.get("fleet.serials") == "pass"
