"""Judges peer copies and the all-reduce.

`histories` holds each card's readings, and is always in the order of CUDA's ordinals.
"""

from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from pytest_gpuaccept.limits.floors import no_floor, pcie_gbps
from pytest_gpuaccept.limits.models import is_beside_cpu
from pytest_gpuaccept.loads.speeds import judge_speed
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured, worst
from pytest_gpuaccept.record.reading import Absent, known, known_or
from pytest_gpuaccept.rules import nvlink
from pytest_gpuaccept.rules.history import CardHistory
from pytest_gpuaccept.rules.lowered_limit import power_share

from . import AllReduce, PeerCopy, SumByCopies
from .floor import link_floor

_NO_PEER_ACCESS = Absent("unsupported", "The cards have no direct path to each other")
NO_NCCL = Absent("unsupported", "NCCL is not installed")
_PEER_AT_FAULT = Absent("not-run", "This card's copies were slowed by the card at their other end")
_WHOLE_BOARD = 8  # the results behind the switched all-reduce floor; fewer cards reach less
_AS_SENT = Limit(at_most=0, origin="what was sent")
_CHECK_THE_HOST = (
    "These cards' all-reduce goes through the host, whose CPU and settings decide the speed. Unset "
    "NCCL_SHM_DISABLE, end other work, check the BIOS's NUMA settings, and run again."
)


def integrity(ordinal: int, copies: Sequence[PeerCopy], histories: Sequence[CardHistory]) -> Check:
    if not any(copy.target == ordinal for copy in copies):
        return unmeasured("p2p.integrity", Absent("not-run", "No copy was sent to this card"))
    bad = _blamed_on(ordinal, [copy for copy in copies if copy.wrong_words])
    seen = f"A copy {_route(bad[0], histories)} succeeded but was wrong" if bad else ""
    wrong = sum(copy.wrong_words for copy in bad)
    return judge("p2p.integrity", wrong, _AS_SENT, unit="wrong words", seen=seen)


def bandwidth(ordinal: int, copies: Sequence[PeerCopy], histories: Sequence[CardHistory]) -> Check:
    """Return the `p2p.bandwidth` check for the card with this CUDA ordinal.

    A slow copy involves two cards, and `_slowed_by` decides which of them it counts against.
    """
    checks = {copy: _copy_speed(copy, histories) for copy in copies if copy.direct}
    missed = [copy for copy, check in checks.items() if check.outcome != "pass"]
    slow = _slowed_by(ordinal, missed, histories)
    fast = [x for x in checks if ordinal in (x.source, x.target) and x not in missed]
    if not slow and not fast:
        failed = (copy for copy, check in checks.items() if check.outcome in ("fail", "not-run"))
        spared = any(ordinal in (copy.source, copy.target) for copy in failed)
        reason = _PEER_AT_FAULT if spared else _NO_PEER_ACCESS
        return unmeasured("p2p.bandwidth", reason)
    return worst(*(checks[copy] for copy in sorted(slow or fast, key=lambda copy: copy.gbps)))


def sums(result: AllReduce | SumByCopies) -> Check:
    """Judge whether the all-reduce's sums were right, and say whether NCCL or copies made them."""
    if isinstance(result, SumByCopies):
        seen = "Summed by copies from card to card, as the all-reduce ran without NCCL"
    else:
        seen = f"Summed by NCCL {result.version}"
    if result.wrong:
        seen += ". The all-reduce succeeded, but its sums were wrong"
    return judge("collective.integrity", result.wrong, _AS_SENT, unit="wrong words", seen=seen)


def all_reduce(bus_gbps: float, histories: Sequence[CardHistory], *, direct: bool = True) -> Check:
    """Judge the all-reduce's speed.

    If the cards have neither peer access (`direct`) nor NVLink, too low a speed is not-run, since
    the host may be the cause.
    """
    floor = _floor(histories, histories, collective=True, direct=direct)
    check = judge_speed("collective.allreduce", bus_gbps, floor, min(histories, key=power_share))
    if check.outcome == "fail" and not direct and not _nvlink_gbps(histories, histories):
        return replace(check, outcome="not-run", advice=_CHECK_THE_HOST, cause="set-up")
    return check


def _blamed_on(ordinal: int, bad: list[PeerCopy]) -> list[PeerCopy]:
    """Return the bad copies that count against this card.

    If exactly one card is in every bad copy, all count against it. Otherwise each counts against
    its receiver.
    """
    if not bad:
        return []
    common = set.intersection(*({copy.source, copy.target} for copy in bad))
    if len(common) == 1:
        return bad if ordinal in common else []
    return [copy for copy in bad if copy.target == ordinal]


def _slowed_by(
    ordinal: int, slow: list[PeerCopy], histories: Sequence[CardHistory]
) -> list[PeerCopy]:
    """Return the slow copies that count against this card.

    A copy counts against an end that has NVLinks missing, and otherwise as `_blamed_on` decides.
    """
    lacking = {at for at, card in enumerate(histories) if nvlink.lacks_links(card, histories)}
    unexplained = [copy for copy in slow if lacking.isdisjoint((copy.source, copy.target))]
    explained = [copy for copy in slow if ordinal in lacking & {copy.source, copy.target}]
    return explained + _blamed_on(ordinal, unexplained)


def _copy_speed(copy: PeerCopy, histories: Sequence[CardHistory]) -> Check:
    ends = [histories[copy.source], histories[copy.target]]
    floor, weaker = _floor(ends, histories, collective=False), min(ends, key=power_share)
    return judge_speed("p2p.bandwidth", copy.gbps, floor, weaker, _route(copy, histories))


def _floor(
    cards: Sequence[CardHistory],
    everyone: Sequence[CardHistory],
    *,
    collective: bool,
    direct: bool = True,
) -> Limit:
    """Return the GB/s floor of a peer copy or, if `collective`, an all-reduce among `cards`.

    It is based on NVLink's speed if every pair has NVLinks, and otherwise on the slowest PCIe link.
    `everyone` is all of the cards that took part.
    """
    nvlink_gbps = _nvlink_gbps(cards, everyone)
    if nvlink_gbps:
        links = [known(x.state.nvlinks) for x in cards]
        switched = len(cards) >= _WHOLE_BOARD and all(x.switched for x in links if x)
        return link_floor(nvlink_gbps, nvlink=True, switched=switched, collective=collective)
    if any(is_beside_cpu(x.card) for x in cards):
        return no_floor("these GPUs are joined by neither NVLink nor PCIe")
    slowest = min(
        pcie_gbps(known_or(x.card.pcie_max_gen, 0), known_or(x.state.pcie_width, 0)) for x in cards
    )
    return link_floor(slowest, nvlink=False, switched=False, collective=collective, direct=direct)


def _nvlink_gbps(cards: Sequence[CardHistory], everyone: Sequence[CardHistory]) -> float:
    """Return the slowest pair's speed over NVLink: 0 if any pair has none."""
    return min(nvlink.speed_between(*pair, everyone) or 0.0 for pair in combinations(cards, 2))


def _route(copy: PeerCopy, histories: Sequence[CardHistory]) -> str:
    return (
        f"from GPU {histories[copy.source].card.index} to GPU {histories[copy.target].card.index}"
    )
