"""Which RDMA ports serve the cards, and whether their links and firmware are as they should be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_gpuaccept.limits.floors import pcie_gbps
from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, show
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.network import NEAREST_FIRST, Adapter, Port
from pytest_gpuaccept.record.reading import known, known_or

_LEAST_ROCE_GBPS = 100  # slower Ethernet ports offer RDMA too, but serve as ordinary ones


@dataclass(frozen=True)
class AdapterPort:
    """A port with the adapter that it is on."""

    adapter: Adapter
    port: Port

    @property
    def name(self) -> str:
        return self.port.name

    @property
    def kind(self) -> tuple[str, str, str]:
        """What like ports share: the chip, the board and the link layer."""
        return self.adapter.chip, self.adapter.board, self.port.link_layer

    @property
    def gbps(self) -> float:
        """Its rate, or 0 without a link, when the kernel gives a placeholder."""
        return known_or(self.port.gbps, 0.0) if self.port.has_link else 0.0


def all_ports(host: Host) -> list[AdapterPort]:
    return [AdapterPort(x, port) for x in known_or(host.adapters, ()) for port in x.ports]


def fabric_ports(host: Host, order: Order | None = None) -> list[AdapterPort]:
    """Return the ports meant for RDMA, cabled or not. The rest are for management.

    Those are InfiniBand ports; Ethernet ports that the order names; and the fastest Ethernet
    ports, if they beat any InfiniBand and are more than the machine's uplink.
    """
    ports = [x for x in all_ports(host) if not x.adapter.manages_nvswitch]
    infiniband = [x for x in ports if x.port.link_layer == "InfiniBand"]
    ethernet = [x for x in ports if x.port.link_layer == "Ethernet" and x.gbps]
    spare = [x for x in ethernet if not x.port.has_default_route]
    least_gbps = max(_fastest(spare), _LEAST_ROCE_GBPS)
    kinds = {x.kind for x in spare if x.gbps >= least_gbps > _fastest(infiniband)}
    if order and (order.roce_ports or order.roce_gbps):
        kinds |= {x.kind for x in ethernet if x.gbps >= (order.roce_gbps or _fastest(ethernet))}
    return [x for x in ports if x in infiniband or x.kind in kinds]


def nearest(card: Card, ports: Sequence[AdapterPort]) -> list[AdapterPort]:
    """Return the ports with the shortest route to the card; all where no route is known."""

    def distance(each: AdapterPort) -> int:
        route = each.adapter.routes.get(known_or(card.pci, ""))
        return NEAREST_FIRST.index(route) if route else len(NEAREST_FIRST)

    shortest = min(map(distance, ports), default=0)
    return [each for each in ports if distance(each) == shortest]


def gpudirect(card: Card, host: Host) -> str:
    """Name the way in which an adapter can reach this card's memory. Empty if it cannot."""
    return "" if "GeForce" in known_or(card.name, "") else host.gpudirect


def link(each: AdapterPort, ports: Sequence[AdapterPort], order: Order) -> Check:
    """Judge a cabled port's state, its rate beside like ports, and its adapter's PCIe link."""
    port, pcie = each.port, each.adapter.link
    troubles = [*_slow_port(each, ports, order), *_slow_slot(each)]
    if not port.is_active:
        state = port.state or "unknown"
        troubles.insert(0, f"It has a link, but its state is {state}: is a subnet manager running?")
    rate = f" at {show(each.gbps)} Gb/s" if each.gbps else ""
    healthy = f"Active{rate}" + (f", on PCIe {pcie}" if pcie else "")
    return Check(
        name="network.link",
        part=each.name,
        outcome="warn" if troubles else "pass",
        seen=" ".join(troubles) or healthy,
    )


def firmware(ports: Sequence[AdapterPort]) -> Iterator[Check]:
    """Warn of each adapter whose firmware differs from most like ones'; with no majority, all."""
    name = "network.firmware"
    read = {x.adapter.name: x for x in ports if x.adapter.firmware}
    odd = []
    for adapter, each in read.items():
        versions = Counter(x.adapter.firmware for x in read.values() if x.kind == each.kind)
        own = versions.pop(each.adapter.firmware)
        if own <= max(versions.values(), default=0):
            seen = f"It has firmware {each.adapter.firmware}; like adapters have "
            odd.append(Check(name=name, part=adapter, outcome="warn", seen=seen + _list(versions)))
    if read:
        found = _list(x.adapter.firmware for x in read.values())
        yield from odd or [Check(name=name, outcome="pass", seen=found)]
    else:
        yield Check(name=name, outcome="not-available", seen="The adapters do not report it")


def _slow_port(each: AdapterPort, ports: Sequence[AdapterPort], order: Order) -> Iterator[str]:
    """Report a port slower than like ones, unless the ordered ports are all up to speed."""
    count, gbps = (order.infiniband_ports, order.infiniband_gbps)
    if each.port.link_layer == "Ethernet":
        count, gbps = order.roce_ports, order.roce_gbps
    up = [x for x in ports if x.port.is_active and x.port.link_layer == each.port.link_layer]
    if count and gbps and sum(x.gbps >= gbps for x in up) >= count:
        return
    if 0 < each.gbps < (best := _fastest(x for x in ports if x.kind == each.kind)):
        yield f"It runs at {show(each.gbps)} Gb/s; like ports run at {show(best)}."


def _slow_slot(each: AdapterPort) -> Iterator[str]:
    """Report a PCIe link that trained under what both ends offer, or holds the port back."""
    now, best, slot = each.adapter.link, each.adapter.best_link, each.adapter.slot_link
    if not now or not best or now == best:
        return
    carries_gbps = 8 * pcie_gbps(now.generation, now.lanes)
    if slot and (
        now.generation < min(best.generation, slot.generation)
        or now.lanes < min(best.lanes, slot.lanes)
    ):
        yield f"Its adapter is on PCIe {now}, though it offers {best} and its slot {slot}."
    elif carries_gbps < (known(each.port.gbps) or 0):
        yield (
            f"Its adapter offers PCIe {best}, and is on {now}, which carries "
            f"{carries_gbps:.0f} of the port's {show(each.gbps)} Gb/s."
        )


def _fastest(ports: Iterable[AdapterPort]) -> float:
    return max((each.gbps for each in ports), default=0.0)


def _list(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words)))
