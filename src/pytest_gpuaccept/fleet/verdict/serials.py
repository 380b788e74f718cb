"""Compares the packing list with the serials of all nodes at once, which no single run can do."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.fleet.jobs.corrections import changes
from pytest_gpuaccept.orders import DeliveredMachine, NodeMatch, PackingList, reconcile
from pytest_gpuaccept.orders.parts import (
    ListedParts,
    PartsMatch,
    describe_matches,
    merge_shown,
    predates_parts,
    shown_parts,
)
from pytest_gpuaccept.record.check import WORST_LAST, Check, Outcome, worst
from pytest_gpuaccept.record.entries import Inventory
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.journal import read_journal

from .node_report import NodeReport


class Delivery(Struct, frozen=True, kw_only=True):
    """How the parts that the nodes reported compare with the packing list."""

    outcome: Outcome
    summary: str
    differences: tuple[str, ...]
    corrections: tuple[str, ...] = ()  # what changed since the list that the fleet first carried


def reconcile_fleet(
    packing_list: PackingList, reports: Sequence[NodeReport], first: PackingList | None = None
) -> Delivery:
    """Compare all nodes' cards, drives and adapters with the packing list, and return the result.

    Add `fleet.serials` to each node that reported cards. `first` is the list before any correction.
    """
    reporting = [report for report in reports if report.gpus]
    machines = [DeliveredMachine(x.name, tuple(gpu.serial for gpu in x.gpus)) for x in reporting]
    found = reconcile(packing_list, machines)
    all_seen = len(reporting) == len(reports) and all(x.pinned for x in reports)
    listed_parts = ListedParts(packing_list.parts)
    parts, loose = _compare_parts(listed_parts, found.nodes, reporting, all_seen=all_seen)
    checks = list(map(_check, found.nodes, parts, reporting))
    for report, check in zip(reporting, checks, strict=True):
        report.add(check)
    accounted = {card for match in found.nodes for card in match.missing}
    unseen = [card for card in found.missing if card not in accounted]
    # A card that nobody saw may be in a node that never reported, or may not give its serial.
    is_short = all_seen and len(unseen) > sum(match.unreadable for match in found.nodes)
    in_doubt = unseen or packing_list.blanks
    outcome: Outcome = "pass"
    if is_short:
        outcome = "fail"
    elif in_doubt:
        outcome = "not-run"
    told = {blank for match in found.nodes for blank in match.blanks}
    listed = len(packing_list.cards)
    skipped = "".join(f"{remark}; " for remark in packing_list.remarks)
    if listed_parts:
        skipped = f"{describe_matches([*parts, loose], len(listed_parts))}; {skipped}"
    absence = "missing" if is_short else "not confirmed"
    differences = (
        *(f"{name} is listed, and has not reported" for name in found.absent_nodes),
        *(f"{match.name}: {problem}" for match in found.nodes for problem in match.problems),
        *(
            f"{x.name}: {text}"
            for x, y in zip(reporting, parts, strict=True)
            for text in y.problems
        ),
        *(f"No node: {problem}" for problem in loose.problems),
        *(
            f"{card.node or 'No node'}: {card.serial} is {absence} ({card.place})"
            for card in unseen
        ),
        *(
            f"{x.node or 'No node'}: the list has {x.serial} in place of a serial ({x.place})"
            for x in packing_list.blanks
            if x not in told
        ),
    )
    outcome = max(outcome, loose.outcome, key=WORST_LAST.index)
    corrections = changes(first, packing_list) if first else ()
    corrected = ""
    if first and corrections:
        corrected = f" It replaces a first list of {len(first.cards):,}."
    return Delivery(
        outcome=worst(Check(name="fleet.serials", outcome=outcome), *checks).outcome,
        summary=f"{listed - len(found.missing):,} of the {listed:,} cards in {packing_list.name} "
        f"were found; {skipped}differences: {len(differences) or 'none'}.{corrected}",
        differences=differences,
        corrections=corrections,
    )


def _compare_parts(
    listed: ListedParts,
    matches: Sequence[NodeMatch],
    reporting: Sequence[NodeReport],
    *,
    all_seen: bool,
) -> tuple[list[PartsMatch], PartsMatch]:
    """Compare the packing list's drives and network adapters with those that the nodes report.

    Return a comparison for each node, and one for the parts that the list assigns to no node.
    """
    if not listed:
        return [PartsMatch()] * len(reporting), PartsMatch()
    hosts = list(map(_host_of, reporting))
    shown = list(map(shown_parts, hosts))
    by_node = []
    for match, host, own in zip(matches, hosts, shown, strict=True):
        node = match.listed_as or ""
        expected = listed.of(node) if node else []
        parts = listed.compare(expected, own, node)
        if predates_parts(host):  # a new check must not fail a run that has passed
            parts = _only_doubts(parts)
        by_node.append(parts)
    loose = listed.compare(listed.of(""), merge_shown(shown))
    if not all_seen or any(map(predates_parts, hosts)):
        loose = _only_doubts(loose)
    return by_node, loose


def _only_doubts(parts: PartsMatch) -> PartsMatch:
    """Turn the mismatches between drives or adapters and the packing list into mere warnings."""
    return replace(parts, wrong=(), doubts=parts.problems)


def _host_of(report: NodeReport) -> Host:
    if report.folder is None or not report.has_journal:
        return Host()
    inventories = (x for x in read_journal(report.folder) if isinstance(x, Inventory))
    return next((inventory.host for inventory in inventories), Host())


def _check(match: NodeMatch, parts: PartsMatch, report: NodeReport) -> Check:
    problems = (*match.problems, *parts.problems)
    softened = any(x.check == "order.serials" and x.waived for x in report.remarks)
    outcome: Outcome = "pass"
    if (match.is_wrong or parts.wrong) and not softened:
        outcome = "fail"
    elif match.unreadable or (match.blanks and match.listed_as):
        outcome = "not-run"
    elif problems:
        outcome = "warn"
    return Check(name="fleet.serials", outcome=outcome, seen="; ".join(problems))
