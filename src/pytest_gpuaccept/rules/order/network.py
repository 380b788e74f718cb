"""Checks the InfiniBand and RoCE ports and their adapters against the order."""

import re
from collections.abc import Iterator

from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.check import Check, Limit, judge, show
from pytest_gpuaccept.record.host import Host, InfinibandPort
from pytest_gpuaccept.record.network import Adapter
from pytest_gpuaccept.record.reading import Absent, Reading, known_or
from pytest_gpuaccept.rules.adapters import all_ports, fabric_ports

from .compare import Found, shown, unread

_Ports = tuple[InfinibandPort, ...]


def infiniband(order: Order, origin: str, found: Found) -> Iterator[Check]:
    yield _ports(found.host.infiniband, order.infiniband_ports, order.infiniband_gbps, origin)


def roce(order: Order, origin: str, found: Found) -> Iterator[Check]:
    yield _ports(roce_ports(order, found.host), order.roce_ports, order.roce_gbps, origin)


def roce_ports(order: Order, host: Host) -> Reading[_Ports]:
    if isinstance(host.adapters, Absent):
        return host.adapters
    ports = (x for x in fabric_ports(host, order) if x.port.link_layer == "Ethernet")
    return tuple(InfinibandPort(x.name, x.port.is_active, x.gbps) for x in ports)


def _ports(ports: Reading[_Ports], count: int | None, gbps: float | None, origin: str) -> Check:
    """Check that `count` ports are active at the ordered rate, or all if there is no count."""
    if isinstance(ports, Absent):
        return unread(ports)
    bad = []
    for port in ports:
        if not port.active:
            bad.append(f"{port.name} is down")
        elif known_or(port.gbps, 0) < (gbps or 0):
            bad.append(f"{port.name} is {shown(port.gbps, 'at {} Gb/s')}")
    unit = "ports active"
    if gbps:
        unit += f" at {show(gbps)} Gb/s"
    limit = Limit(at_least=count or max(len(ports), 1), origin=origin)
    return judge("", len(ports) - len(bad), limit, unit=unit, seen=", ".join(bad))


def adapters(order: Order, origin: str, found: Found) -> Iterator[Check]:
    """Check that enough adapters have the ordered model and firmware.

    If no count is ordered, every adapter of that model must have that firmware.
    """
    host = found.host
    if isinstance(host.adapters, Absent):
        yield unread(host.adapters)
        return
    boards = ordered_adapters(order, host)
    odd = [x for x in boards if order.adapter_firmware not in (None, x.firmware)]
    if odd and not any(x.firmware for x in odd):
        yield unread(Absent("error", f"{odd[0].name} does not report its firmware"))
        return
    seen = [f"{x.name} has firmware {x.firmware or 'unknown'}" for x in odd]
    if not boards and host.adapters:
        seen = [f"Found {', '.join(dict.fromkeys(x.model or x.name for x in host.adapters))}"]
    limit = Limit(at_least=order.adapters or max(len(boards), 1), origin=origin)
    yield judge("", len(boards) - len(odd), limit, unit="as ordered", seen=", ".join(seen))


def ordered_adapters(order: Order, host: Host) -> list[Adapter]:
    """Return the adapters of the ordered model, one for each physical board.

    If no model is ordered, return those that carry RDMA traffic.
    """
    ports = [x for x in all_ports(host) if not x.adapter.manages_nvswitch]
    if order.adapter_model:
        wanted = {_squeezed(order.adapter_model)} - {""}
        ports = [x for x in ports if wanted & set(map(_squeezed, (x.adapter.model, *x.kind[:2])))]
    else:
        ports = fabric_ports(host, order) or ports
    boards = {x.adapter.pci.partition(".")[0] or x.adapter.name: x.adapter for x in ports}
    return [*boards.values()]


def _squeezed(name: str) -> str:
    return re.sub(r"^(nvidia|mellanox)+", "", re.sub(r"[^a-z0-9]", "", name.lower()))
