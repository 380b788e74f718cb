"""The cards of a capture, each counted once however many dumps, tables and logs name it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .snapshots import CardSnapshot, merged


class Roster:
    """Collects a capture's cards in order of first mention. A repeat keeps its worst readings."""

    def __init__(self) -> None:
        self.snapshots: list[CardSnapshot] = []
        self.saw_a_card_again = False
        self._by_uuid: dict[str, int] = {}
        self._by_address: defaultdict[str | None, list[int]] = defaultdict(list)

    @property
    def addresses(self) -> set[str]:
        return {address for address, places in self._by_address.items() if address and places}

    def count_at(self, address: str) -> int:
        return len(self._by_address[address])

    def add_listing(self, snapshots: Iterable[CardSnapshot]) -> None:
        """Add the cards from one run of nvidia-smi.

        They are taken for different cards, even if their UUIDs and addresses are masked alike.
        """
        taken: set[int] = set()
        for snapshot in snapshots:
            place = self._find(snapshot.card, taken)
            if place is None:
                place = self._append(snapshot)
            else:
                self._merge(place, snapshot)
                self.saw_a_card_again = True
            taken.add(place)

    def add_at(self, address: str | None, card: Card, state: State) -> None:
        """Merge readings into the only card at this PCI address, or else add a new card."""
        snapshot = CardSnapshot(replace(card, pci=address or card.pci), state)
        if address and self.count_at(address) == 1:
            self._merge(self._by_address[address][0], snapshot)
        else:
            self._append(snapshot)

    def _find(self, card: Card, taken: set[int]) -> int | None:
        uuid = real_uuid(card)
        if uuid in self._by_uuid:
            return self._by_uuid[uuid]
        for place in self._by_address[known(card.pci)]:
            if place not in taken and _could_be_one(card, self.snapshots[place].card):
                return place
        return None

    def _append(self, snapshot: CardSnapshot) -> int:
        place = len(self.snapshots)
        self.snapshots.append(snapshot)
        self._by_address[known(snapshot.card.pci)].append(place)
        self._note_uuid(place)
        return place

    def _merge(self, place: int, snapshot: CardSnapshot) -> None:
        self.snapshots[place] = merged(self.snapshots[place], snapshot)
        self._note_uuid(place)

    def _note_uuid(self, place: int) -> None:
        uuid = real_uuid(self.snapshots[place].card)
        if uuid:
            self._by_uuid[uuid] = place


def real_uuid(card: Card) -> str:
    """Return the card's UUID in lower case, or "" if it is absent or masked, as with zeros."""
    uuid = known_or(card.uuid, "").lower()
    if re.fullmatch(r"gpu-[0-9a-f-]{36}", uuid) and len(re.findall(r"(\w)\1{3}", uuid)) < 2:
        return uuid
    return ""


def _could_be_one(one: Card, other: Card) -> bool:
    """Whether two entries could be one card: UUID, serial and name agree where both have them."""
    pairs = ((one.uuid, other.uuid), (one.serial, other.serial), (one.name, other.name))
    return all(x == y or isinstance(x, Absent) or isinstance(y, Absent) for x, y in pairs)
