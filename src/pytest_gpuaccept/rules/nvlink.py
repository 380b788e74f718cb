"""NVLinks. A card that could take a bridge and has none is healthy."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.card import NvLinks
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .history import History

_CRC_ERRORS_PER_S = 100  # NVIDIA DCGM's limit
_MODULE = re.compile(r"SXM|HBM3$|\b[HB]200$")  # these sit on a board that wires them together
_UNUSED = Absent("unsupported", "No NVLink is connected")


def active(history: History, everyone: Iterable[History]) -> Check:
    name, links = "nvlink.active", history.state.nvlinks
    if isinstance(links, Absent):
        return unmeasured(name, links)
    if known(history.card.mig_enabled):
        return unmeasured(name, Absent("unsupported", "MIG mode leaves NVLink unused"))
    own = known_or(history.first.nvlinks, links)
    like = [known(x.first.nvlinks) for x in everyone if x.card.name == history.card.name]
    peers = [own, *(peer for peer in like if peer and (links.active or _is_board(peer)))]
    best = max(peers, key=lambda peer: peer.active)
    if not best.active:
        if len(like) > 1 and _MODULE.search(known_or(history.card.name, "")):
            return Check(name=name, outcome="warn", seen="Its board has NVLinks, but none is up")
        return unmeasured(name, _UNUSED)
    # A guest with half of an eight-card mesh lacks the links to the other half: V100s then
    # have four or five of their six. So a peer that lacks some itself proves no fault.
    proven = links.active < own.active or not links.active or best.switched or not best.down
    limit = Limit(at_least=best.active, origin="like cards, and this one at the start")
    check = judge(name, links.active, limit, unit="links", severity="fail" if proven else "warn")
    if check.outcome == "pass" and links.switched and links.down:
        # All cards alike: a dead switch, or a part sold with links off, such as the H800.
        seen = f"{links.down} of {links.active + links.down} links are down on every card"
        return replace(check, outcome="warn", seen=seen)
    return check


def errors(history: History) -> Check:
    name, counters = "nvlink.errors", history.counters
    crc = counters["nvlink_crc_errors"]
    if retries := counters["nvlink_replays"].rise + counters["nvlink_recoveries"].rise:
        return Check(name=name, outcome="fail", value=retries, unit="replays and recoveries")
    if crc.rise:
        limit = Limit(at_most=_CRC_ERRORS_PER_S - 1, warn_above=0, origin="NVIDIA DCGM")
        per_s = int(crc.fastest_per_s) or crc.fastest_per_s
        return judge(name, per_s, limit, unit="CRC errors/s")
    if isinstance(links := history.state.nvlinks, Absent):
        return unmeasured(name, links)
    if not links.active:
        return unmeasured(name, _UNUSED)
    if isinstance(links.replays, Absent) and not crc.was_read:
        return unmeasured(name, links.replays)
    return Check(name=name, outcome="pass", value=0, unit="errors")


def speed_between(source: History, target: History) -> float | None:
    """GB/s in one direction over the pair's NVLinks; None where it has none."""
    links, far = known(source.state.nvlinks), known(target.state.nvlinks)
    if links is None or far is None or isinstance(links.link_gbps, Absent):
        return None
    if links.switched and far.switched:
        return min(links.active, far.active) * links.link_gbps or None
    return links.peers.count(str(target.card.pci)) * links.link_gbps or None


def _is_board(links: NvLinks) -> bool:
    """A board wires every card; a bridge joins only two, and may leave a third without."""
    return links.switched or len(set(links.peers) - {""}) > 1
