"""Chooses which nodes to pair in each round, so as to isolate a faulty port in few rounds.

First every node meets two partners. Then each suspect is paired with a port that has passed.
"""

import random
from collections.abc import Iterator, Sequence

from .evidence import Evidence, Pair, Rail

MOST_PAIR_ROUNDS = 5  # then one of all nodes together
_ALL_PAIRS_UP_TO = 4  # nodes, whose every pair fits in three rounds


def next_round(evidence: Evidence) -> dict[int, list[Pair]]:
    """Return the disjoint pairs to measure on each rail, or nothing once the search is over."""
    if evidence.rounds - evidence.rounds_before_start >= MOST_PAIR_ROUNDS:
        return {}
    pairs = {n: _pairs(evidence, x, evidence.members(n)) for n, x in enumerate(evidence.rails())}
    return {number: chosen for number, chosen in pairs.items() if chosen}


def fit_for_together(evidence: Evidence) -> list[str]:
    """Return the nodes for the all-node step: those still present, and with no suspect port.

    One bad port would slow the whole step, and hide every other fault.
    """
    rails = evidence.rails()
    return [
        node
        for node in evidence.arrivals
        if node not in evidence.lost
        and all(node in rail.cleared or not rail.partners(node) for rail in rails)
    ]


def _pairs(evidence: Evidence, rail: Rail, members: list[str]) -> list[Pair]:
    for done, pairing in enumerate(_first_pairings(members)):
        untried = [
            (one, other)
            for one, other in pairing
            if one not in evidence.lost
            and other not in evidence.lost
            and other not in rail.partners(one)
            and min(len(rail.partners(one)), len(rail.partners(other))) <= done
        ]
        if untried:
            return untried
    present = [node for node in members if node not in evidence.lost]
    if len(present) == 2:  # nothing can tell their ports apart, but a failure is tried again
        one, other = present
        tries = rail.partners(one).get(other, [])
        passed = any(rail.is_good(x) and (x.gbps or 0) >= evidence.floor_gbps for x in tries)
        if passed or len(tries) >= 2:
            return []
        return [(one, other)]
    return _follow_ups(rail, present, random.Random(evidence.rounds))


def _first_pairings(nodes: Sequence[str]) -> Iterator[list[Pair]]:
    """Yield the opening rounds' pairs: neighbours, then one half of the list with the other.

    Neighbours often share a switch, and the halves seldom do. Up to four nodes try every pair.
    """
    count = len(nodes)
    if count <= _ALL_PAIRS_UP_TO:
        for pairing in (((0, 1), (2, 3)), ((0, 2), (1, 3)), ((1, 2), (0, 3))):
            yield [(nodes[one], nodes[other]) for one, other in pairing if other < count]
        return
    yield list(zip(nodes[::2], nodes[1::2], strict=False))
    # Of an odd number the last node has rested, and now the first does.
    yield list(zip(nodes[count % 2 :], nodes[(count + 1) // 2 :], strict=False))


def _follow_ups(rail: Rail, present: list[str], chance: random.Random) -> list[Pair]:
    """Choose one rail's disjoint pairs of nodes for a round after the opening ones.

    First each port that has not been shown to be good gets a new partner that has. Then pairs of
    good ports that failed their only try are repeated. Last, good ports that have had only one
    partner get another.
    """
    paths = [pair for pair in rail.doubtful_paths() if len(rail.partners(pair[0])[pair[1]]) == 1]
    on_a_path = {node for pair in paths for node in pair}
    helpers = [node for node in present if node in rail.cleared]
    chance.shuffle(helpers)
    helpers.sort(key=on_a_path.__contains__)
    suspects = [
        node
        for node in present
        if node not in rail.cleared and len(rail.partners(node)) < MOST_PAIR_ROUNDS
    ]
    barely_tried = [node for node in helpers if len(rail.partners(node)) < 2]
    free, pairs = set(present), []

    def take(one: str, other: str) -> None:
        if one in free and other in free:
            free.difference_update((one, other))
            pairs.append((one, other))

    def give_partners(nodes: list[str]) -> None:
        for node in nodes:
            tried = rail.partners(node)
            take(node, next((x for x in helpers if x in free and x != node and x not in tried), ""))

    give_partners(suspects)
    for pair in paths:
        take(*pair)
    give_partners(barely_tried)
    return pairs
