"""Chooses the RDMA ports for the loopback all-reduce, and judges its route and its speed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.floors import pcie_gbps
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent, Reading, known, known_or
from pytest_gpuaccept.rules.adapters import AdapterPort, gpudirect, nearest

from . import NAME

PortCounters = Mapping[str, Reading[tuple[int, int]]]  # each port's bytes sent and received

# Azure's floor, with a port behind each card's switch, is 0.72 of the port's rate.
_DIRECT_SHARE, _THROUGH_HOST_SHARE = 0.6, 0.25
_FAILS_UNDER = 1 / 3  # of that share; a healthy port that loses GPUDirect still keeps over half
_COUNTED = 0.9  # of the bytes that must have crossed
_IN_USE = 0.1  # of one card's bytes: less is other programs' traffic
_OTHER_WAY = (
    "Install libibverbs, and give a container /dev/infiniband and IPC_LOCK. "
    "NCCL_DEBUG=INFO says which way NCCL chose."
)
_SHOW_COUNTERS = (
    "The kernel shows a container the counters only on the host's network: "
    "use hostNetwork: true in a pod, or docker run --network=host."
)


def ports_for(cards: Sequence[Card], fabric: Sequence[AdapterPort]) -> list[AdapterPort]:
    """Return the active ports nearest these cards, all of one link layer: NCCL cannot mix two."""
    active = [each for each in fabric if each.port.is_active]
    layers = Counter(each.port.link_layer for each in active)
    alike = [each for each in active if each.port.link_layer == layers.most_common(1)[0][0]]
    return [each for each in alike if any(each in nearest(card, alike) for card in cards)]


def bytes_crossed(before: PortCounters, after: PortCounters) -> dict[str, int]:
    """Return, for each port with readable counters, the lesser of its bytes sent and received."""
    crossed = {}
    for name in before:
        first, last = known(before[name]), known(after[name])
        if first and last:
            crossed[name] = max(0, min(last[0] - first[0], last[1] - first[1]))
    return crossed


def bytes_by_log(
    uncounted: Sequence[str], senders: Sequence[str], card_bytes: int
) -> dict[str, int]:
    """Estimate the bytes carried by the `uncounted` RDMA ports, which have no byte counters.

    Each that NCCL's log names among the `senders` is credited with `card_bytes`, the amount that
    one card sends in the all-reduce. The others are left out.
    """
    named = {name for sender in senders for name in sender.split("+")}
    return {
        port: card_bytes for port in uncounted if port in named or port.rpartition(":")[0] in named
    }


def check_traffic(crossed: Mapping[str, int], card_bytes: int) -> Check | None:
    """Return None if the all-reduce went through the RDMA ports, and otherwise a "not-run" check.

    `crossed` is the bytes that each port carried. Each card sends `card_bytes` to the next in a
    ring, so a ring over two or more adapters must put at least twice that on the network.
    """
    if not crossed:
        seen = "The ports show no byte counters, and NCCL's log does not show RDMA through them"
        advice = f"{_OTHER_WAY} {_SHOW_COUNTERS}"
        return Check(name=NAME, outcome="not-run", seen=seen, advice=advice, cause="set-up")
    total, needed = sum(crossed.values()), 2 * card_bytes
    if total >= _COUNTED * needed and len(used(crossed, card_bytes)) > 1:
        return None
    seen = (
        f"The all-reduce did not go through the adapters: their ports carried {total / 1e6:,.0f} "
        f"MB, where two or more ports should have carried at least {needed / 1e6:,.0f} MB in all"
    )
    return Check(name=NAME, outcome="not-run", seen=seen, advice=_OTHER_WAY, cause="set-up")


def speed(
    bus_gbps: float,
    crossed: Mapping[str, int],
    card_bytes: int,
    cards: Sequence[Card],
    ports: Sequence[AdapterPort],
    host: Host,
) -> Check:
    """Return the check of the loopback all-reduce's bus bandwidth.

    It is "not-run" if, for some card, none of the RDMA ports nearest to it carried the traffic.
    """
    busy = [each for each in ports if each.name in used(crossed, card_bytes)]
    seen = f"Through {', '.join(each.name for each in busy)}"
    check = judge(NAME, bus_gbps, _floor(cards, busy, host), unit="GB/s", seen=seen)
    by_card = (nearest(card, ports) for card in cards)
    idle = [near for near in by_card if not any(each in busy for each in near)]
    names = ", ".join(dict.fromkeys(each.name for near in idle for each in near))
    if names:
        seen = f"{seen}, but not through {names}, a card's nearest RDMA port, so it was not judged"
        return replace(check, outcome="not-run", seen=seen, advice=_OTHER_WAY, cause="set-up")
    return check


def why_impossible(cards: Sequence[Card], ports: Sequence[AdapterPort]) -> Absent | None:
    if len(cards) > 1 and len({each.adapter.name for each in ports}) > 1:
        return None
    return Absent(
        "unsupported",
        "This check needs two cards, "
        "and two active RDMA adapters that are each the nearest to a card",
    )


def used(crossed: Mapping[str, int], card_bytes: int) -> set[str]:
    """Return the names of the ports that carried a part of the all-reduce."""
    return {name for name, count in crossed.items() if count >= _IN_USE * card_bytes}


def _floor(cards: Sequence[Card], busy: Sequence[AdapterPort], host: Host) -> Limit:
    """Return the loopback all-reduce's floor in GB/s, a fraction of the bandwidth per card.

    That bandwidth is the lesser of a card's share of the `busy` RDMA ports and the slowest card's
    PCIe link. The fraction depends on whether the data can go by GPUDirect RDMA.
    """
    ports_gbps = min(each.gbps for each in busy) / 8 * min(1, len(busy) / len(cards))
    links = (pcie_gbps(known_or(x.pcie_max_gen, 0), known_or(x.pcie_max_width, 0)) for x in cards)
    offered = min([ports_gbps, *filter(None, links)])
    is_direct = all(
        gpudirect(card, host)
        and any("switch" in x.adapter.routes.get(known_or(card.pci, ""), "") for x in busy)
        for card in cards
    )
    if is_direct:
        share, way = _DIRECT_SHARE, "with GPUDirect RDMA"
    else:
        share, way = _THROUGH_HOST_SHARE, "through the host"
    origin = f"{share} of the {offered:.3g} GB/s available to each card, {way}"
    expected = share * offered
    return Limit(
        at_least=round(_FAILS_UNDER * expected, 2) or None,
        warn_below=round(expected, 2) or None,
        origin=origin,
    )
