"""The certificate's tables of RDMA adapters, as they were when the run began."""

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import show
from pytest_gpuaccept.record.entries import Inventory
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.rules.adapters import AdapterPort, all_ports, fabric_ports, gpudirect, nearest

from .tables import Cell, Table
from .words import clip

_PORTS_HEAD = ("Port", "Model", "Board", "Firmware", "PCI", "Link", "Use")
_CARDS_HEAD = ("GPU", "Nearest ports", "Route", "GPUDirect RDMA")
_ROUTES = {
    "one switch": "one PCIe switch",
    "switches": "several PCIe switches",
    "host bridge": "one host bridge",
    "NUMA node": "within a NUMA node",
    "other NUMA node": "between NUMA nodes",
}


def adapter_tables(result: Result, inventory: Inventory) -> list[Table]:
    """Return a table of the RDMA ports, and one of the ports nearest to each card.

    A table that would be empty is left out.
    """
    host = inventory.host
    judged = {check.subject for check in result.checks if check.name == "network.errors"}
    fabric = {each.name for each in fabric_ports(host)} | judged
    ports = [_port_row(each, each.name in fabric) for each in all_ports(host)]
    active = [each for each in all_ports(host) if each.name in fabric and each.port.is_active]
    cards = []
    if active:
        cards = [_card_row(card, host, active) for card in inventory.cards]
    tables = (Table(_PORTS_HEAD, ports, "facts"), Table(_CARDS_HEAD, cards, "facts"))
    return [table for table in tables if table.rows]


def _card_row(card: Card, host: Host, active: list[AdapterPort]) -> list[Cell]:
    near, method = nearest(card, active), gpudirect(card, host)
    route = near[0].adapter.routes.get(known_or(card.pci, ""), "")
    names, support = "", "no support found"
    if route:
        names = ", ".join(each.name for each in near)
    if method:
        support = f"possible, by {method}"
    return [Cell(str(card.index)), _cell(names), _cell(_ROUTES.get(route, "")), _cell(support)]


def _port_row(each: AdapterPort, is_fabric: bool) -> list[Cell]:
    adapter, port = each.adapter, each.port
    if each.gbps:
        link = f"{show(each.gbps)} Gb/s"
    elif port.has_link:
        link = "up"
    else:
        link = "no link"
    if is_fabric:
        use = "InfiniBand" if port.link_layer == "InfiniBand" else "RoCE"
    elif adapter.manages_nvswitch:
        use = "NVSwitch management"
    else:
        use = "not tested"
    return [
        *map(_cell, (port.name, adapter.model, adapter.board, adapter.firmware)),
        _cell(adapter.pci, str(adapter.link or "")),
        _cell(link, port.link_layer),
        Cell(use),
    ]


def _cell(text: str, note: str = "") -> Cell:
    return Cell(clip(text or "unknown", 120), clip(note, 40))
