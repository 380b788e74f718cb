"""How many NVLinks a card should have up, from its model and how it is wired."""

import re
from typing import NamedTuple

from pytest_gpuaccept.record.card import Card, NvLinks
from pytest_gpuaccept.record.reading import known, known_or

from .models import model_of, short_name

_MODULE = re.compile(r"SXM|HBM3$|^G?[HB]\d00\b(?!.*(PCI|NVL))|^H20$")
_EXPORT_MODEL = re.compile(r"[AH]800\b")
_EXPORT_LINKS = 8  # 400 GB/s both ways; the chip's other links stay off
_UNVERIFIED_MODULE = re.compile(r"[AH]800\b|H20$")  # like every PCIe card's count in cards.csv
_NOMINAL_STEP_GBPS = 25
_LARGE_BOARD, _SMALL_BOARD = 8, 4  # cards
# Before Hopper, a guest that is passed some of a board's NVSwitches has only the links to those:
# (the model's links, the guest's cards) -> links. See "Full Passthrough Virtualization Model" in
# NVIDIA's Fabric Manager guide.
_GUEST_LINKS = {(6, 4): 3, (6, 2): 1, (12, 4): 6, (12, 2): 2}


class Expected(NamedTuple):
    """How many NVLinks should be up. Unless it is `certain`, a shortfall cannot fail a card."""

    links: int
    certain: bool


def is_module(card: Card) -> bool:
    """Whether the card sits on a board that wires it to the others, and so needs no bridge."""
    return bool(known(card.c2c) or _MODULE.search(short_name(known_or(card.name, ""))))


def model_links(card: Card) -> int:
    """Return the most NVLinks that this model uses: 0 if it has none, or is not in the table."""
    if _EXPORT_MODEL.match(short_name(known_or(card.name, ""))):
        return _EXPORT_LINKS
    model = model_of(card)
    return model.nvlink_links if model else 0


def capability_of(card: Card) -> tuple[int, int]:
    """Return the compute capability: the driver's, or else the card table's, or else (0, 0)."""
    reported = known(card.capability)
    if reported:
        return reported
    model = model_of(card)
    return model.capability if model else (0, 0)


def expected_links(card: Card, links: NvLinks, like_cards: int) -> Expected:
    """Return how many of the card's NVLinks should be up, and whether that number is certain.

    `like_cards` is the number of cards of this model in the machine. If no link is up, none is
    expected: the card may have no bridge, or be the only one in a virtual machine.
    """
    most = model_links(card)
    if not links.active or not most:
        return Expected(0, certain=False)
    name = short_name(known_or(card.name, ""))
    verified = is_module(card) and not _UNVERIFIED_MODULE.match(name)
    # The driver must bear the table out, by listing as many links.
    certain = verified and links.active + links.down >= most
    if links.switched:
        # A container in such a guest may be given only some of its cards.
        may_be_guest = any(
            (of_model, up) == (most, links.active) and like_cards <= cards
            for (of_model, cards), up in _GUEST_LINKS.items()
        )
        return Expected(most, certain and not may_be_guest)
    if not is_module(card):
        if len(set(links.peers) - {""}) > 1:  # a bridge for over two cards may have empty places
            return Expected(0, certain=False)
        return Expected(min(most, links.active + links.down), certain=False)
    if like_cards >= _LARGE_BOARD:
        return Expected(most, certain)
    if capability_of(card) >= (8, 0):
        # From Ampere on, a board without switches has four cards, with equal links to each other.
        others = min(like_cards, _SMALL_BOARD) - 1
        return Expected(most * others // (_SMALL_BOARD - 1), certain)
    return Expected(0, certain=False)  # part of a mesh of eight, whose pairs differ


def nominal_gbps(reported_gbps: float) -> float:
    """Round a link's reported speed down to NVIDIA's rated speed, on which floors are based.

    Drivers give the signalling rate: 25.781 or 26.562 GB/s for a link of 25, and 53.125 for one of
    50. The slower links of the P100 and of bridged desktop cards are reported as rated.
    """
    return reported_gbps // _NOMINAL_STEP_GBPS * _NOMINAL_STEP_GBPS or reported_gbps
