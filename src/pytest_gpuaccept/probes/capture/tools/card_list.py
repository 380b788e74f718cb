"""Parses the cards that `nvidia-smi -L` lists, and their links in `nvidia-smi nvlink -s`."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.limits.nvlinks import capability_of, is_module, model_links
from pytest_gpuaccept.record.card import Card, NvLinks, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading, known

from ..snapshots import CardSnapshot

_CARD = re.compile(r"GPU +(\d{1,4}): +(.{1,80}?) +\(UUID: *([^()\s]{1,60})\)")
_MIG_INSTANCE = re.compile(r"MIG .{1,60}\(UUID: .*")
_LINK = re.compile(
    r"Link (\d{1,3}): ?(?:(\d{1,4}(?:[.,]\d+)?) ?GB/s|<?(inactive|active|sleep\w*)>?)", re.I
)
_ALL_DOWN = re.compile(r"Unable to retrieve NVLink information as all links are inactive", re.I)
_NO_LINKS = re.compile(r"(?:NVML: )?(?:NVLink|Device) .{0,60}(?:not |un)(?:have|support).*", re.I)
_SMALL_BOARD = 4  # cards, which are wired to each other. Larger boards have NVSwitches.


def listed_card(line: str) -> Card | None:
    """Return the card that a line of `nvidia-smi -L` names."""
    found = _CARD.fullmatch(line)
    if not found:
        return None
    return Card(index=int(found[1]), name=found[2], uuid=found[3])


@dataclass
class _ListedCard:
    card: Card
    is_up: dict[int, bool] = field(default_factory=dict)  # by link
    link_gbps: Reading[float] = NOT_CAPTURED
    no_links: Reading[NvLinks] = NOT_CAPTURED  # what stood in place of the links

    @property
    def links(self) -> Reading[NvLinks]:
        if not self.is_up:
            return self.no_links
        up = sum(self.is_up.values())
        return NvLinks(active=up, down=len(self.is_up) - up, link_gbps=self.link_gbps)


class CardListReader:
    SIGNS = ("(UUID:",)

    def __init__(self) -> None:
        self._lists: list[list[_ListedCard]] = []
        self._entry: _ListedCard | None = None  # the card whose links may follow

    def take(self, raw: str) -> bool:
        line = " ".join(raw.split())
        card = listed_card(line)
        if card:
            if not self._lists or card.index <= self._lists[-1][-1].card.index:
                self._lists.append([])
            self._entry = _ListedCard(card)
            self._lists[-1].append(self._entry)
            return True
        if self._entry and (not line or self._take_detail(self._entry, line)):
            return True
        self._entry = None
        return False

    def listings(self) -> list[list[CardSnapshot]]:
        return [[_snapshot(entry, entries) for entry in entries] for entries in self._lists]

    def _take_detail(self, entry: _ListedCard, line: str) -> bool:
        link = _LINK.fullmatch(line)
        if link and link[2]:
            gbps = float(link[2].replace(",", "."))
            entry.is_up[int(link[1])] = gbps > 0
            entry.link_gbps = max(gbps, known(entry.link_gbps) or 0) or NOT_CAPTURED
        elif link:  # an idle link of NVLink 5 sleeps, and is not down
            entry.is_up[int(link[1])] = link[3].lower() != "inactive"
        elif _ALL_DOWN.search(line):
            entry.no_links = NvLinks(active=0, down=model_links(entry.card))
        elif _NO_LINKS.fullmatch(line):
            entry.no_links = Absent("unsupported", line)
            if "MIG" in line:
                entry.card = replace(entry.card, mig_enabled=True)
        else:
            return bool(_MIG_INSTANCE.fullmatch(line))
        return True


def _snapshot(entry: _ListedCard, entries: list[_ListedCard]) -> CardSnapshot:
    links = entry.links
    if not isinstance(links, Absent) and links.active:
        links = replace(links, switched=_has_switches(entry.card, entries))
    return CardSnapshot(entry.card, State(nvlinks=links))


def _has_switches(card: Card, entries: list[_ListedCard]) -> bool:
    """Infer from the cards' NVLink counts whether this card's board has NVSwitches.

    `nvidia-smi nvlink -s` does not say where links end. Only SXM modules from Ampere on are
    considered. A board without switches has four cards, linked to each other. So there are switches
    if more than four cards of this model are listed, or if only one to three of them have all their
    links up.
    """
    if not is_module(card) or capability_of(card) < (8, 0):
        return False
    like = [known(entry.links) for entry in entries if entry.card.name == card.name]
    whole = sum(1 for links in like if links and links.active >= model_links(card))
    return len(like) > _SMALL_BOARD or 0 < whole < _SMALL_BOARD
