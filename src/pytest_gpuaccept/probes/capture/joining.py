"""Tells which of a capture's cards each log is about.

Logs name cards in different ways: by UUID, by PCI address, or only by nvidia-smi's number.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import short_name
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .roster import real_uuid
from .snapshots import UNNUMBERED, CardSnapshot, merged, why_lost

_MOST_CARDS = 128  # each is compared with every other


class JoinedCards:
    """Merges the cards that several logs name into one list, with each card in it once."""

    def __init__(self, snapshots: Sequence[CardSnapshot]) -> None:
        """Start from the cards known so far. Each `index` is nvidia-smi's, or UNNUMBERED."""
        self.snapshots = list(snapshots)
        self.may_repeat_a_card = False

    def join(self, listing: Sequence[CardSnapshot], *, adds: bool = True) -> list[int | None]:
        """Merge a log's cards into the known ones, and return the position of each.

        With `adds=False`, a card that matches none is left out, unless it is lost, and its position
        is None.
        """
        before = len(self.snapshots)
        if listing and max(before, len(listing)) > _MOST_CARDS:
            raise InputError(
                f"the captures name over {_MOST_CARDS} cards, which is the limit with a series or "
                "another tool's output. Give the files of one machine."
            )
        places: list[int | None] = []
        for card, _ in listing:
            places.append(self._find(card, set(places)))
        if len(listing) == before and not any(place is not None for place in places):
            places = self._in_order(listing)
        for at, snapshot in enumerate(listing):
            place = places[at]
            if place is not None:
                self._merge(place, snapshot)
            elif adds or why_lost(snapshot.state) is not None:
                earlier = (seen.card for seen in self.snapshots[:before])
                self.may_repeat_a_card |= any(not _differ(snapshot.card, x) for x in earlier)
                places[at] = len(self.snapshots)
                self.snapshots.append(snapshot)
        return places

    def numbered(self) -> list[CardSnapshot]:
        """Return the cards in order, with a free index given to each that lacks a unique one."""
        given = {card.index for card, _ in self.snapshots}
        free = (number for number in count() if number not in given)
        used, result = {UNNUMBERED}, []
        for card, state in self.snapshots:
            index = next(free) if card.index in used else card.index
            used.add(index)
            result.append(CardSnapshot(replace(card, index=index), state))
        return result

    def _find(self, card: Card, taken: set[int | None]) -> int | None:
        seen = [(at, x.card) for at, x in enumerate(self.snapshots) if at not in taken]
        uuid = real_uuid(card)
        for place, other in seen:
            if uuid and uuid == real_uuid(other):
                return place
        possible = [(place, other) for place, other in seen if not _conflict(card, other)]
        for mark, own in _identifiers(card).items():
            same = [place for place, other in possible if _identifiers(other).get(mark) == own]
            if len(same) == 1:
                return same[0]
        return None

    def _in_order(self, listing: Sequence[CardSnapshot]) -> list[int | None]:
        """Match a full list of cards to the known ones by order, when they share no identifier.

        This works because nvidia-smi always counts in the order of the PCI bus.
        """
        places = sorted(range(len(listing)), key=lambda at: self.snapshots[at].card.index)
        pairs = zip(listing, places, strict=True)
        if any(_differ(own.card, self.snapshots[place].card) for own, place in pairs):
            return [None] * len(listing)
        return list(places)

    def _merge(self, place: int, snapshot: CardSnapshot) -> None:
        seen = self.snapshots[place]
        card, state = merged(seen, snapshot)
        index = seen.card.index
        if index == UNNUMBERED:
            index = snapshot.card.index
        self.snapshots[place] = CardSnapshot(replace(card, index=index), state)


def identifier_count(listing: Sequence[CardSnapshot]) -> int:
    """Count the identifiers (PCI address, UUID, serial, index) of a log's best-identified card."""
    return max((len(_identifiers(card)) for card, _ in listing), default=0)


def _identifiers(card: Card) -> dict[str, object]:
    """Return the identifiers that a card has, the most reliable first."""
    index = None if card.index == UNNUMBERED else card.index
    marks = {"pci": card.pci, "uuid": card.uuid, "serial": card.serial, "index": index}
    return {name: x for name, x in marks.items() if x is not None and not isinstance(x, Absent)}


def _conflict(one: Card, other: Card) -> bool:
    """Whether UUID, PCI address or model prove these to be different cards.

    The index is not compared, since it can change between boots.
    """
    return any(x and y and x != y for x, y in _shared(one, other))


def _differ(one: Card, other: Card) -> bool:
    are_numbered = UNNUMBERED not in (one.index, other.index)
    return _conflict(one, other) or (are_numbered and one.index != other.index)


def _shared(one: Card, other: Card) -> Iterator[tuple[object, object]]:
    yield real_uuid(one), real_uuid(other)
    yield known(one.pci), known(other.pci)
    yield known(one.pci_device_id), known(other.pci_device_id)
    yield short_name(known_or(one.name, "")), short_name(known_or(other.name, ""))
