"""Compares the cards found with those listed, for one machine or a whole delivery."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from .listing import ListedCard, PackingList, node_key
from .serials import serial_key

MatchedBy = Literal["host name", "chassis serial", "card serials"]
_Node = tuple[str, ...]
_Claims = dict[int, tuple[_Node, MatchedBy]]


class DeliveredMachine(Struct, frozen=True):
    """A machine as it was found: its host name, and its cards' and chassis's serials."""

    name: str
    serials: tuple[str | None, ...]  # one for each card; None where it could not be read
    chassis_serial: str | None = None


class NodeMatch(Struct, frozen=True, kw_only=True):
    """The result of comparing one machine's cards with the packing list."""

    name: str
    listed_as: str | None  # None where the list has no such node, or names none
    matched_by: MatchedBy | None
    confirmed: tuple[str, ...]
    missing: tuple[ListedCard, ...]  # listed for this node, and not seen in it
    extra: tuple[str, ...]  # not on the list at all
    misplaced: tuple[ListedCard, ...]  # here, but listed for another node
    unreadable: int
    blanks: tuple[ListedCard, ...]  # this node's rows that give no serial

    @property
    def is_wrong(self) -> bool:
        """Whether a card is certainly extra, misplaced or missing.

        A listed card is not certainly missing while a card with an unreadable serial could be it.
        """
        return bool(self.extra or self.misplaced) or len(self.missing) > self.unreadable

    @property
    def problems(self) -> tuple[str, ...]:
        problems = [self._describe_missing(card) for card in self.missing]
        for serial in self.extra:
            problems.append(f"{serial} is extra: it is not on the list")
        for card in self.misplaced:
            problems.append(f"{card.serial} is listed in another node, {card.node} ({card.place})")
        if self.unreadable:
            problems.append(f"cards that give no serial number: {self.unreadable}")
        for blank in self.blanks:
            problems.append(f"the list has {blank.serial} in place of a serial ({blank.place})")
        return tuple(problems)

    def _describe_missing(self, card: ListedCard) -> str:
        if serial_key(card.serial) in map(serial_key, self.confirmed):
            return f"{card.serial} is listed more often than it is found ({card.place})"
        if len(self.missing) > self.unreadable:
            return f"{card.serial} is missing ({card.place})"
        return f"{card.serial} is not confirmed ({card.place})"


class Reconciliation(Struct, frozen=True):
    """The result of comparing a whole delivery with its packing list."""

    nodes: tuple[NodeMatch, ...]  # in the order of the machines
    missing: tuple[ListedCard, ...]  # seen in no machine
    absent_nodes: tuple[str, ...]  # listed, and matched by no machine


def reconcile(packing_list: PackingList, machines: Sequence[DeliveredMachine]) -> Reconciliation:
    """Match each machine to a node of the packing list, and compare their cards' serials."""
    by_serial = {serial_key(card.serial): card for card in packing_list.cards}
    by_node: dict[_Node, list[ListedCard]] = defaultdict(list)
    for card in packing_list.cards:
        if card.node:
            by_node[node_key(card.node)].append(card)
    blanks: dict[_Node, list[ListedCard]] = defaultdict(list)
    for blank in packing_list.blanks:
        blanks[node_key(blank.node)].append(blank)
    claims = _claims_by_identity(machines, by_node)
    claims |= _claims_by_cards(machines, by_serial, claims)
    nodes = []
    for place, machine in enumerate(machines):
        node, matched_by = claims.get(place, ((), None))
        nodes.append(_compare(machine, by_node.get(node, []), by_serial, matched_by, blanks[node]))
    claimed = {node for node, _ in claims.values()}
    return Reconciliation(
        nodes=tuple(nodes),
        missing=_not_found(
            packing_list.cards, [x for machine in machines for x in machine.serials]
        ),
        absent_nodes=tuple(cards[0].node for node, cards in by_node.items() if node not in claimed),
    )


def _claims_by_identity(
    machines: Sequence[DeliveredMachine], by_node: dict[_Node, list[ListedCard]]
) -> _Claims:
    """Match machines to the packing list's nodes by host name or chassis serial.

    A name or serial is used only if exactly one machine and one node have it.
    """
    listed: dict[object, list[_Node]] = defaultdict(list)
    for node, cards in by_node.items():
        for mark, _ in _identifiers(cards[0].node, cards[-1].node_serial or cards[0].node):
            listed[mark].append(node)
    marks = [list(_identifiers(machine.name, machine.chassis_serial)) for machine in machines]
    bearers = Counter(mark for each in marks for mark, _ in each)
    claims: _Claims = {}
    for place, each in enumerate(marks):
        for mark, matched_by in each:
            if len(listed[mark]) == bearers[mark] == 1:
                claims.setdefault(place, (listed[mark][0], matched_by))
    return claims


def _identifiers(name: str, chassis_serial: str | None) -> Iterator[tuple[object, MatchedBy]]:
    yield ("full", node_key(name)), "host name"
    if not name.replace(".", "").isdigit():  # an address has no short form
        yield ("short", node_key(name.partition(".")[0])), "host name"
    key = serial_key(chassis_serial)
    if key:
        yield ("chassis", key), "chassis serial"


def _claims_by_cards(
    machines: Sequence[DeliveredMachine], by_serial: dict[str, ListedCard], earlier: _Claims
) -> _Claims:
    """Match machines to the packing list's nodes by how many card serials they share.

    The pairs that share most are matched first. Machines and nodes in `earlier` are left out.
    """
    votes: Counter[tuple[int, _Node]] = Counter()
    for place, machine in enumerate(machines):
        if place in earlier:
            continue
        for serial in machine.serials:
            card = by_serial.get(serial_key(serial))
            if card and card.node:
                votes[place, node_key(card.node)] += 1
    taken = {node for node, _ in earlier.values()}
    claims: _Claims = {}
    for (place, node), _ in votes.most_common():
        if place not in claims and node not in taken:
            claims[place] = node, "card serials"
            taken.add(node)
    return claims


def _compare(
    machine: DeliveredMachine,
    own: Sequence[ListedCard],
    by_serial: dict[str, ListedCard],
    matched_by: MatchedBy | None,
    blanks: Sequence[ListedCard],
) -> NodeMatch:
    read = [serial for serial in machine.serials if serial and serial_key(serial)]
    own_keys = {serial_key(card.serial) for card in own}
    confirmed, extra, misplaced = [], [], []
    for serial in read:
        card = by_serial.get(serial_key(serial))
        if card is None:
            extra.append(serial)
        elif card.node and serial_key(serial) not in own_keys:
            misplaced.append(card)
        else:
            confirmed.append(serial)
    listed_as = own[0].node if own else None
    return NodeMatch(
        name=machine.name,
        listed_as=listed_as,
        matched_by=matched_by,
        confirmed=tuple(confirmed),
        missing=_not_found(own, read),
        extra=tuple(dict.fromkeys(extra)),
        misplaced=tuple(dict.fromkeys(misplaced)),
        unreadable=len(machine.serials) - len(read),
        blanks=tuple(blanks),
    )


def _not_found(listed: Sequence[ListedCard], found: Sequence[str | None]) -> tuple[ListedCard, ...]:
    """Return the listed cards that were not found. Repeats count: GB200 GPUs share a serial."""
    left = Counter(map(serial_key, found))
    unseen = []
    for card in listed:
        left[serial_key(card.serial)] -= 1
        if left[serial_key(card.serial)] < 0:
            unseen.append(card)
    return tuple(unseen)
