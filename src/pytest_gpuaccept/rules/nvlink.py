"""Judges each card's number of active NVLinks, and its NVLink error counters.

A PCIe card with no NVLink bridge fitted is not at fault.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.limits.nvlinks import capability_of, expected_links, is_module, nominal_gbps
from pytest_gpuaccept.record.card import NvLinks
from pytest_gpuaccept.record.check import Check, Limit, Severity, judge, unmeasured, worst
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .history import CardHistory

# DCGM 4.6, modules/health/DcgmHealthWatch.cpp. MonitorNVLink4Fields fails at 100 CRC errors a
# second and warns of fewer; MonitorNVLink5Fields fails on any rise of its counters.
_CRC_ERRORS = Limit(at_most=99, warn_above=0, origin="NVIDIA DCGM 4.6, up to NVLink 4")
_PACKET_ERRORS = Limit(at_most=0, origin="NVIDIA DCGM 4.6, NVLink 5")
_UNUSED = Absent("unsupported", "No NVLink is connected")
_WHOLE_BOARD = 8  # modules
_ONE_BRIDGE = 4  # links, on Ampere
_NO_LINKS = NvLinks(active=0, down=0)


def active(history: CardHistory, everyone: Iterable[CardHistory]) -> Check:
    """Check that the card has as many NVLinks up as it should.

    The count is compared with the number that its model has, with its own count when the run began,
    and with those of the other cards of its model.
    """
    name, reading = "nvlink.active", history.state.nvlinks
    if known(history.card.mig_enabled):
        return unmeasured(name, Absent("unsupported", "MIG mode leaves NVLink unused"))
    # A driver that has no link up may say that the card has no NVLink at all.
    if isinstance(reading, Absent) and reading.why != "unsupported":
        return unmeasured(name, reading)
    links, like = known_or(reading, _NO_LINKS), _like_cards(history, everyone)
    check = _against_peers(history, links, like)
    if check:
        return worst(check, *_against_model(history, links, len(like)))
    if isinstance(reading, Absent):
        return unmeasured(name, reading)
    if len(like) > 1 and is_module(history.card):
        check = Check(name=name, outcome="warn", seen="Its board has NVLinks, but none is up")
        # A guest may have part of a board without its switches, and V100s sit on PCIe adapters too.
        if len(like) >= _WHOLE_BOARD and capability_of(history.card) >= (8, 0):
            return replace(check, outcome="fail")
        return check
    return unmeasured(name, _UNUSED)


def required_links(history: CardHistory, everyone: Iterable[CardHistory]) -> int:
    """Return how many NVLinks the card should have up.

    That is the most seen up during the run, or its model's number if that is certain and higher.
    """
    first, now = (known_or(state.nvlinks, _NO_LINKS) for state in (history.first, history.state))
    model = expected_links(history.card, first, len(_like_cards(history, everyone)))
    most_seen = max(first.active, now.active)
    if model.certain:
        return max(most_seen, model.links)
    return most_seen


def required_links_between(
    source: CardHistory, target: CardHistory, everyone: Iterable[CardHistory]
) -> int:
    """Return how many NVLinks should join two cards, which is 0 if they are not linked."""
    everyone = list(everyone)
    near, far = (known_or(x.first.nvlinks, _NO_LINKS) for x in (source, target))
    if near.switched and far.switched:
        return min(required_links(source, everyone), required_links(target, everyone))
    direct = near.peers.count(str(target.card.pci))
    pair = expected_links(source.card, near, like_cards=2)
    if direct and pair.certain:
        return max(direct, pair.links)
    return direct


def errors(history: CardHistory) -> Check:
    """Check how far the card's NVLink error counters rose during the run."""
    name, counters = "nvlink.errors", history.counters
    crc = counters["nvlink_crc_errors"]
    retries = counters["nvlink_replays"].rise + counters["nvlink_recoveries"].rise
    if retries:
        return Check(name=name, outcome="fail", value=retries, unit="replays and recoveries")
    wrong = counters["nvlink_packet_errors"].rise
    if wrong:
        seen = "Receive, symbol or link-integrity errors rose"
        return judge(name, wrong, _PACKET_ERRORS, unit="errors", seen=seen)
    if crc.rise:
        per_s = int(crc.fastest_per_s) or crc.fastest_per_s
        return judge(name, per_s, _CRC_ERRORS, unit="CRC errors/s")
    links = history.state.nvlinks
    if isinstance(links, Absent):
        return unmeasured(name, links)
    if not links.active:
        return unmeasured(name, _UNUSED)
    if isinstance(links.replays, Absent) and not crc.was_read:
        return unmeasured(name, links.replays)
    return Check(name=name, outcome="pass", value=0, unit="errors")


def speed_between(
    source: CardHistory, target: CardHistory, everyone: Iterable[CardHistory]
) -> float | None:
    """Return the nominal GB/s, one way, of the NVLinks that a pair should have, or None."""
    reported = (known(known_or(end.first.nvlinks, _NO_LINKS).link_gbps) for end in (source, target))
    rates = [nominal_gbps(rate) for rate in reported if rate]
    # The faster end's, so that a link which came up slow does not lower its own floor.
    return required_links_between(source, target, everyone) * max(rates, default=0) or None


def lacks_links(history: CardHistory, everyone: Iterable[CardHistory]) -> bool:
    """Whether fewer of the card's links are up than should be."""
    links = known(history.state.nvlinks)
    return links is not None and links.active < required_links(history, everyone)


def _like_cards(history: CardHistory, everyone: Iterable[CardHistory]) -> list[CardHistory]:
    return [other for other in everyone if other.card.name == history.card.name]


def _against_peers(history: CardHistory, links: NvLinks, like: list[CardHistory]) -> Check | None:
    """Check a card's active NVLinks against the most that any card of its model had at the start.

    `like` holds the cards of that model. A card with no link up is compared only with its own first
    count and with cards on a baseboard, since a bridge is optional. Return None if none of those
    had a link up.
    """
    own = known_or(history.first.nvlinks, links)
    others = (known(other.first.nvlinks) for other in like)
    peers = [own, *(peer for peer in others if peer and (links.active or _is_board(peer)))]
    best = max(peers, key=lambda peer: peer.active)
    if not best.active:
        return None
    # A guest with half of an eight-card mesh lacks the links to the other half: V100s then
    # have four or five of their six. So a peer that lacks some itself proves no fault.
    proven = links.active < own.active or not links.active or best.switched or not best.down
    limit = Limit(
        at_least=best.active, origin="the most links up on any card of this model at the start"
    )
    return _judge_count(links, limit, certain=proven)


def _against_model(history: CardHistory, links: NvLinks, like_cards: int) -> Iterable[Check]:
    count, certain = expected_links(history.card, links, like_cards)
    if count:
        certain = certain or _has_broken_bridge(history, links)
        yield _judge_count(links, Limit(at_least=count, origin="the card table"), certain=certain)
    elif links.switched:  # a model that the table lacks may be sold with links off
        limit = Limit(at_least=links.active + links.down, origin="the links that the driver lists")
        yield _judge_count(links, limit, certain=False)


def _has_broken_bridge(history: CardHistory, links: NvLinks) -> bool:
    """Say whether an Ampere card has only some of a bridge's four links up."""
    if is_module(history.card) or capability_of(history.card) not in ((8, 0), (8, 6)):
        return False
    is_whole_bridges = (links.active + links.down) % _ONE_BRIDGE == 0
    return is_whole_bridges and links.active % _ONE_BRIDGE != 0


def _judge_count(links: NvLinks, limit: Limit, *, certain: bool) -> Check:
    severity: Severity = "fail" if certain else "warn"
    return judge("nvlink.active", links.active, limit, unit="links", severity=severity)


def _is_board(links: NvLinks) -> bool:
    """Say whether these links are a baseboard's, which joins every card, and not a bridge's."""
    return links.switched or len(set(links.peers) - {""}) > 1
