"""Checks the machine's serial numbers against a packing list."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.orders import DeliveredMachine, PackingList, reconcile
from pytest_gpuaccept.orders.listing import node_key
from pytest_gpuaccept.orders.parts import ListedParts, describe_matches, shown_parts
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import WORST_LAST, Check, Outcome
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import known, known_or

_PROBLEMS_SHOWN = 4


def judge_serials(
    listing: PackingList, count: int | None, host: Host, cards: Sequence[Card]
) -> Check:
    """Check the serials of the machine's cards, drives and adapters against the packing list."""
    serials = tuple(known(card.serial) for card in cards)
    machine = DeliveredMachine(known_or(host.name, ""), serials, known(host.serial))
    whole = reconcile(listing, [machine])
    (node,) = whole.nodes
    names_nodes = bool(listing.cards[0].node)
    # A list that names no nodes is of this machine alone, unless it has cards for two or more.
    may_be_shared = not names_nodes and len(listing.cards) >= 2 * len(cards)
    if not names_nodes and not may_be_shared:
        node = replace(node, missing=whole.missing)
    problems = list(node.problems)
    outcome: Outcome = "warn" if problems else "pass"
    if node.is_wrong:
        outcome = "fail"
    elif node.unreadable or not cards or (node.blanks and not may_be_shared):
        # Every card here has its row, so a row with no serial is one card more than was found.
        outcome = "not-run"
    elif may_be_shared:
        outcome = "warn" if count == len(cards) else "not-run"
        problems.append(
            f"{len(whole.missing)} listed cards are not here, and the list names no nodes: "
            "add a Node column to the packing list, or set the card count in the spec and "
            "check the whole delivery as a fleet"
        )
    listed = ListedParts(listing.parts)
    own = listed.of(node.listed_as) if node.listed_as else []
    if not may_be_shared and len({node_key(card.node) for card in listing.cards}) == 1:
        own = [*own, *listed.of("")]
    parts = listed.compare(own, shown_parts(host), node.listed_as or "")
    outcome = max(outcome, parts.outcome, key=WORST_LAST.index)
    problems += parts.problems
    match = "card matches" if len(cards) == 1 else "cards match"
    headline = f"{len(node.confirmed)} of {len(cards)} {match} {listing.name}"
    if node.listed_as:
        headline += f" as {node.listed_as} (by {node.matched_by})"
    seen = [headline]
    if own:
        seen.append(describe_matches([parts], len(own)))
    seen += problems[:_PROBLEMS_SHOWN]
    evidence: tuple[str, ...] = ()
    if len(problems) > _PROBLEMS_SHOWN:
        seen.append(f"and {len(problems) - _PROBLEMS_SHOWN} more")
        evidence = tuple(problems)
    seen += listing.remarks
    return Check(name="order.serials", outcome=outcome, seen="; ".join(seen), evidence=evidence)
