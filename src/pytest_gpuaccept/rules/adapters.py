"""Which RDMA ports serve the cards, and whether their links and firmware are as they should be."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_gpuaccept.limits.floors import pcie_gbps
from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import WORST_LAST, Check, Outcome, show
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.network import NEAREST_FIRST, Adapter, Port
from pytest_gpuaccept.record.reading import known, known_or

_LEAST_ROCE_GBPS = 100  # slower Ethernet ports offer RDMA too, but serve as ordinary ones
_FALLBACK_GBPS = 10  # InfiniBand's first rate, SDR, at which a link stays when it cannot train
_LEAST_OF_SLOT = 0.45  # half, less the coding that differs between PCIe generations
_LOST = (
    "Reseat or replace the port's cable, and check its switch port. If it was unplugged on "
    "purpose, reboot, or clear its counters (perfquery -R) or switch its interface off."
)

Kind = tuple[str, str, str]
_Problem = tuple[Outcome, str]


@dataclass(frozen=True)
class AdapterPort:
    """A network port, together with the adapter that it is on."""

    adapter: Adapter
    port: Port

    @property
    def name(self) -> str:
        return self.port.name

    @property
    def kind(self) -> Kind:
        """The chip, board and link layer. Ports are compared only with those of their kind."""
        return self.adapter.chip, self.adapter.board, self.port.link_layer

    @property
    def number(self) -> str:
        """The port's number on its adapter, such as "1" for mlx5_0:1."""
        return self.name.rpartition(":")[2]

    @property
    def gbps(self) -> float:
        """The port's rate in Gb/s. It is 0 without a link, where the kernel gives a dummy rate."""
        if not self.port.has_link:
            return 0.0
        return known_or(self.port.gbps, 0.0)


def all_ports(host: Host) -> list[AdapterPort]:
    return [AdapterPort(x, port) for x in known_or(host.adapters, ()) for port in x.ports]


def fabric_ports(host: Host, order: Order | None = None) -> list[AdapterPort]:
    """Return the ports meant for RDMA traffic, cabled or not, and leave out management ports.

    Those are all InfiniBand ports, and Ethernet ports of three kinds: those with the speed that the
    spec orders for RoCE; the fastest that have no default route, if they reach 100 Gb/s and beat
    any InfiniBand; and those that have lost several links and have none left.
    """
    ports = [x for x in all_ports(host) if not x.adapter.manages_nvswitch]
    infiniband = [x for x in ports if x.port.link_layer == "InfiniBand"]
    ethernet = [x for x in ports if x.port.link_layer == "Ethernet" and x.gbps]
    spare = [x for x in ethernet if not x.port.has_default_route]
    least_gbps = max(_fastest(spare), _LEAST_ROCE_GBPS)
    kinds = {x.kind for x in spare if x.gbps >= least_gbps > _fastest(infiniband)}
    if order and (order.roce_ports or order.roce_gbps):
        kinds |= {x.kind for x in ethernet if x.gbps >= (order.roce_gbps or _fastest(ethernet))}
    kinds |= _kinds_with_all_links_lost(ports)
    wired = {(x.kind, x.number) for x in ports if x.port.has_link or x.port.lost_link}
    roce = [x for x in ports if x.kind in kinds and not _is_placeholder(x, wired)]
    return [x for x in ports if x in infiniband or x in roce]


def _kinds_with_all_links_lost(ports: Sequence[AdapterPort]) -> set[Kind]:
    """Return the kinds of port that have lost several links and have none left to show a rate."""
    lost = Counter(x.kind for x in ports if x.port.lost_link)
    linked = {x.kind for x in ports if x.port.has_link}
    return {kind for kind, count in lost.items() if count > 1} - linked


def _is_placeholder(each: AdapterPort, wired: Container[tuple[Kind, str]]) -> bool:
    """Say whether this is an unused port, which a multi-plane RoCE adapter always keeps disabled.

    A failed port reads as disabled too. To tell them apart, `wired` holds the adapter kind and port
    number of each port that has or has lost a link: a port that matches one is meant to be in use.
    """
    has_others = len(each.adapter.ports) > 1
    is_disabled = each.port.physical_state == "Disabled"
    return has_others and is_disabled and (each.kind, each.number) not in wired


def nearest(card: Card, ports: Sequence[AdapterPort]) -> list[AdapterPort]:
    """Return the ports with the shortest PCIe route to the card, or all if no route is known."""

    def distance(each: AdapterPort) -> int:
        route = each.adapter.routes.get(known_or(card.pci, ""))
        return NEAREST_FIRST.index(route) if route else len(NEAREST_FIRST)

    shortest = min(map(distance, ports), default=0)
    return [each for each in ports if distance(each) == shortest]


def gpudirect(card: Card, host: Host) -> str:
    """Name the GPUDirect RDMA method by which adapters reach the card's memory, or "" if none."""
    if "GeForce" in known_or(card.name, ""):
        return ""
    return host.gpudirect


def links(ports: Sequence[AdapterPort], order: Order) -> list[Check]:
    """Return a check for each port that has a link or has lost one.

    Any other port is taken to have no cable, and gets no check.
    """
    cabled = [each for each in ports if each.port.has_link]
    lost = [each for each in ports if each.port.lost_link]
    return [*(_link(each, cabled, order) for each in cabled), *map(_lost_link, lost)]


def _link(each: AdapterPort, ports: Sequence[AdapterPort], order: Order) -> Check:
    """Check a cabled port's state and rate, and the PCIe link of its adapter.

    The port should be active, and have the rate and number of planes of comparable ports. The PCIe
    link should be neither degraded nor too slow for the port.
    """
    pcie = each.adapter.link
    problems = [
        *_inactive(each.port),
        *_slow_port(each, ports, order),
        *_missing_planes(each, ports),
        *_slow_slot(each),
    ]
    healthy = "Active"
    if each.gbps:
        healthy += f" at {show(each.gbps)} Gb/s"
    if pcie:
        healthy += f", on PCIe {pcie}"
    return Check(
        name="network.link",
        part=each.name,
        outcome=max((outcome for outcome, _ in problems), key=WORST_LAST.index, default="pass"),
        seen=" ".join(text for _, text in problems) or healthy,
    )


def _lost_link(each: AdapterPort) -> Check:
    state = each.port.physical_state or "down"
    seen = f"It once had a link, and has none now: it is {state.lower()}"
    return Check(name="network.link", part=each.name, outcome="warn", seen=seen, advice=_LOST)


def firmware(ports: Sequence[AdapterPort]) -> Iterator[Check]:
    """Yield a warning for each adapter whose firmware is not the commonest among its kind.

    Where versions tie for commonest, all adapters of that kind warn. If none warns, yield one pass,
    or "not-available" if no adapter reports its firmware.
    """
    name = "network.firmware"
    read = {x.adapter.name: x for x in ports if x.adapter.firmware}
    odd = []
    for adapter, each in read.items():
        versions = Counter(x.adapter.firmware for x in read.values() if x.kind == each.kind)
        own = versions.pop(each.adapter.firmware)
        if own <= max(versions.values(), default=0):
            seen = f"It has firmware {each.adapter.firmware}; comparable adapters have "
            odd.append(Check(name=name, part=adapter, outcome="warn", seen=seen + _list(versions)))
    if read:
        found = _list(x.adapter.firmware for x in read.values())
        yield from odd or [Check(name=name, outcome="pass", seen=found)]
    else:
        yield Check(name=name, outcome="not-available", seen="The adapters do not report it")


def _inactive(port: Port) -> Iterator[_Problem]:
    if not port.is_active:
        state = port.state or "unknown"
        yield "warn", f"It has a link, but its state is {state}: is a subnet manager running?"


def _slow_port(each: AdapterPort, ports: Sequence[AdapterPort], order: Order) -> Iterator[_Problem]:
    """Yield an outcome and its description if the port is slower than the fastest of its kind.

    Yield nothing if the machine has as many ports at the ordered rate as the spec asks for.
    """
    count, gbps = (order.infiniband_ports, order.infiniband_gbps)
    if each.port.link_layer == "Ethernet":
        count, gbps = order.roce_ports, order.roce_gbps
    up = [x for x in ports if x.port.is_active and x.port.link_layer == each.port.link_layer]
    if count and gbps and sum(x.gbps >= gbps for x in up) >= count:
        return
    best = _fastest(x for x in ports if x.kind == each.kind)
    if not 0 < each.gbps < best:
        return
    seen = f"It runs at {show(each.gbps)} Gb/s; comparable ports run at {show(best)}."
    if each.port.link_layer == "InfiniBand" and each.gbps <= _FALLBACK_GBPS:
        yield "fail", seen
    else:
        yield "warn", seen  # it may serve a slower network, such as the storage's


def _missing_planes(each: AdapterPort, ports: Sequence[AdapterPort]) -> Iterator[_Problem]:
    most = max(x.adapter.planes_up for x in ports if x.kind == each.kind)
    if 0 < each.adapter.planes_up < most:
        yield (
            "warn",
            f"It has a link on {each.adapter.planes_up} planes; comparable ports have {most}.",
        )


def _slow_slot(each: AdapterPort) -> Iterator[_Problem]:
    """Yield a problem if the adapter's PCIe link is degraded, or too slow for the port's rate."""
    now, best, slot = each.adapter.link, each.adapter.best_link, each.adapter.slot_link
    if not now or not best or now == best:
        return
    carries_gbps = 8 * pcie_gbps(now.generation, now.lanes)
    if slot and (
        now.generation < min(best.generation, slot.generation)
        or now.lanes < min(best.lanes, slot.lanes)
    ):
        seen = (
            f"Its adapter is on PCIe {now}, though it supports {best} and its slot supports {slot}."
        )
        # A slot that is wired with half of its lanes explains half, and no more.
        offered = pcie_gbps(min(best.generation, slot.generation), min(best.lanes, slot.lanes))
        if carries_gbps < _LEAST_OF_SLOT * min(8 * offered, each.gbps):
            yield "fail", seen
        else:
            yield "warn", seen
    elif carries_gbps < (known(each.port.gbps) or 0):
        seen = (
            f"Its adapter supports PCIe {best}, but is on {now}, which carries only "
            f"{carries_gbps:.0f} of the port's {show(each.gbps)} Gb/s."
        )
        yield "warn", seen


def _fastest(ports: Iterable[AdapterPort]) -> float:
    return max((each.gbps for each in ports), default=0.0)


def _list(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words)))
