"""Compares a card's speed, temperature and firmware with the machine's others of its model."""

import math
from collections.abc import Iterable, Mapping
from statistics import median

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, known

from .history import CardHistory
from .lowered_limit import not_run_if_power_limited
from .warmth import WarmPeriod

_LIMIT = Limit(at_least=0.9, origin="comparable cards")
_ALONE = Absent("unsupported", "There is no comparable card to check it against")
_NOT_LOADED_ALIKE = Absent("unsupported", "No comparable card was seen at a similar load and power")
# In 19 healthy machines, the hottest card was up to 13 °C over the median of the others.
_WARMER = Limit(warn_above=15, origin="comparable cards")
_LIKE_POWER_SHARE = 0.9
_LIKE_LIMIT_TOLERANCE = 0.03


def firmware(card: Card, cards: Iterable[Card]) -> Check:
    """Warn if the card's VBIOS differs from that of most cards of the same board.

    Where no version has a majority, all of them warn.
    """
    name = "gpu.firmware"
    if isinstance(card.vbios, Absent):
        return unmeasured(name, card.vbios)
    like = (x for x in cards if _can_share_firmware(card, x))
    versions = [x.vbios for x in like if not isinstance(x.vbios, Absent)]
    others = sorted(set(versions) - {card.vbios})
    if any(versions.count(other) >= versions.count(card.vbios) for other in others):
        seen = f"Comparable cards have VBIOS {', '.join(others)}"
        return Check(name=name, outcome="warn", value=card.vbios, seen=seen)
    return Check(name=name, outcome="pass", value=card.vbios)


def _can_share_firmware(card: Card, other: Card) -> bool:
    """Say whether two cards have the same name and PCI ids, and so should have the same VBIOS."""
    ids = (
        (known(card.pci_device_id), known(other.pci_device_id)),
        (known(card.pci_subsystem_id), known(other.pci_subsystem_id)),
    )
    differ = any(ours and theirs and ours != theirs for ours, theirs in ids)
    return card.name == other.name and not differ


def spread(
    history: CardHistory,
    what: str,
    speeds: Mapping[CardHistory, float],
    *,
    same_link: bool = True,
) -> Check:
    """Check that a card's speed is at least 90% of the median of the other cards of its model.

    `speeds` holds the speed of each card that was measured, and `what` names that speed. Cards with
    about the same power limit are preferred as peers, and the speed of a peer with a higher limit
    is scaled down in proportion. Peers must have the same PCIe generation and width: pass
    `same_link=False` if the link does not affect this speed.
    """
    like = [
        other
        for other, speed in speeds.items()
        if other is not history and 0 < speed < math.inf and _chip(other) == _chip(history)
    ]
    if same_link:
        like = [other for other in like if _link(other) == _link(history)]
    is_shared = known(history.card.mig_enabled) or known(history.card.vgpu)
    if history not in speeds or not like or is_shared:
        return unmeasured("peers.spread", _ALONE)
    peers = [other for other in like if _have_like_limits(history, other)] or like
    expected = median(speeds[other] * min(1, _limit_ratio(history, other)) for other in peers)
    share = speeds[history] / expected
    check = judge("peers.spread", share, _LIMIT, unit="of peers", seen=what)
    return not_run_if_power_limited(check, history)


def temperature(history: CardHistory, everyone: Iterable[CardHistory]) -> Check:
    """Warn if a card runs over 15 °C hotter than the other cards of its model.

    Each pair is compared after the same time under load, and only if the other card drew about as
    much power or more.
    """
    name = "thermal.peers"
    others = [x for x in everyone if x is not history and _board(x) == _board(history)]
    if not others:
        return unmeasured(name, _ALONE)
    gaps_c, others_c = [], []
    for other in others:
        periods = history.warm_up.beside(other.warm_up)
        if periods is not None and _drew_alike(history, other, *periods):
            own, theirs = periods
            gaps_c.append(own.temperature_c - theirs.temperature_c)
            others_c.append(theirs.temperature_c)
    if not gaps_c:
        return unmeasured(name, _NOT_LOADED_ALIKE)
    seen = f"Comparable cards were at {median(others_c):.0f} °C under the same load"
    return judge(name, round(median(gaps_c)), _WARMER, unit="°C over peers", seen=seen)


def are_alike(history: CardHistory, other: CardHistory) -> bool:
    """Say whether two cards have the same known model, ECC mode, PCIe link and power limit.

    The power limits may differ by 3%. Such cards should run at the same speed.
    """
    if isinstance(history.card.name, Absent):
        return False
    is_same = _chip(history) == _chip(other) and _link(history) == _link(other)
    return is_same and _have_like_limits(history, other)


def _drew_alike(
    history: CardHistory, other: CardHistory, own: WarmPeriod, theirs: WarmPeriod
) -> bool:
    """Say whether the other card drew at least 90% of this one's power, so it should be as hot.

    Without power readings, two cards of a live run count as alike if their power limits are equal.
    A card of unknown model must also have drawn 90% of the other's power.
    """
    if own.power_w is None or theirs.power_w is None:
        is_same_load = not history.is_logged
        return is_same_load and history.state.power_limit_w == other.state.power_limit_w
    if isinstance(history.card.name, Absent) and own.power_w < _LIKE_POWER_SHARE * theirs.power_w:
        return False  # it may be a larger card
    return theirs.power_w >= _LIKE_POWER_SHARE * own.power_w


def _board(history: CardHistory) -> tuple[object, ...]:
    card = history.card
    return (card.name, card.pci_device_id, card.bus_bits, card.mig_enabled)


def _chip(history: CardHistory) -> tuple[object, ...]:
    return (*_board(history), history.card.sm_count, history.first.ecc_enabled)


def _link(history: CardHistory) -> tuple[object, ...]:
    return (history.card.pcie_max_gen, history.first.pcie_width)


def _limit_ratio(history: CardHistory, other: CardHistory) -> float:
    """Return this card's lowest power limit divided by the other's; 1 if either is unknown."""
    own_w, other_w = _lowest_limit_w(history), _lowest_limit_w(other)
    if not own_w or not other_w:
        return 1.0
    return own_w / other_w


def _lowest_limit_w(history: CardHistory) -> float | None:
    limits_w = (known(history.first.power_limit_w), known(history.state.power_limit_w))
    return min(filter(None, limits_w), default=None)


def _have_like_limits(history: CardHistory, other: CardHistory) -> bool:
    return math.isclose(_limit_ratio(history, other), 1, rel_tol=_LIKE_LIMIT_TOLERANCE)
