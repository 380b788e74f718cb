"""Inspects a node's cards and adapters before it joins the network test."""

import fcntl
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pytest_gpuaccept.probes.adapters import read_adapters
from pytest_gpuaccept.probes.nvml import read_driver, read_state
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.rules.adapters import fabric_ports
from pytest_gpuaccept.rules.occupancy import idle

from .journal import Arrival
from .settings import NetworkSettings
from .software import lacks_code_for
from .workers import Forked, watch

_SIOCGIFADDR = 0x8915


def inspect_node(node: str, settings: NetworkSettings) -> Arrival:
    """Return what this node reports as it joins the test: its cards, or why it cannot take part.

    A busy card keeps it out. A child process inspects the cards, since a faulty one can hang it.
    """
    if settings.device == "cpu":
        return Arrival(node=node, rails=1)
    child = Forked(lambda: _inspect_cards(node))
    watch([child], silence_s=settings.timeout_s, total_s=settings.timeout_s)
    problem = f"its cards could not be counted: {child.error or 'the process died'}"
    arrival: Arrival = child.last or Arrival(node=node, rails=0, problem=problem)
    return arrival


def _inspect_cards(node: str) -> Iterator[Arrival]:
    import torch

    driver = read_driver()
    checks = {index: idle(read_state(index)) for index in range(driver.card_count)}
    busy = [f"GPU {index} is busy. {x.seen}" for index, x in checks.items() if x.outcome == "warn"]
    if busy:
        yield Arrival(node=node, rails=0, problem=busy[0])
    elif not (torch.cuda.is_available() and torch.distributed.is_nccl_available()):
        why = driver.detail or f"PyTorch {torch.__version__} cannot use them"
        yield Arrival(node=node, rails=0, problem=f"it has no cards for NCCL: {why}")
    else:
        yield arrival_with_cards(node)


def arrival_with_cards(node: str) -> Arrival:
    """Return what a node with visible cards reports as it joins the network test.

    That is its counts of cards and active RDMA ports, and its hardware models. If a card is too old
    for the installed PyTorch, it is that problem instead.
    """
    import torch

    cards = range(torch.cuda.device_count())
    oldest = min(torch.cuda.get_device_capability(card) for card in cards)
    problem = lacks_code_for(oldest, torch.cuda.get_arch_list())
    if problem:
        return Arrival(node=node, rails=0, problem=problem)
    ports = fabric_ports(Host(adapters=read_adapters()))
    models = {*map(torch.cuda.get_device_name, cards), *(each.adapter.chip for each in ports)}
    return Arrival(
        node=node,
        rails=len(cards),
        rdma_ports=sum(each.port.is_active and not _wants_sockets() for each in ports),
        hardware=", ".join(sorted(models)),
    )


def _wants_sockets() -> bool:
    """Say whether the site has told NCCL to do without RDMA."""
    is_disabled = os.environ.get("NCCL_IB_DISABLE", "0") not in ("", "0")
    return is_disabled or os.environ.get("NCCL_NET", "").lower() == "socket"


def interface_towards(hosts: Sequence[str]) -> str:
    """Return the name of the interface that routes to these hosts by IPv4, or "". Sends nothing."""
    own = []
    for host in hosts:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))
            own.append(ipaddress.ip_address(probe.getsockname()[0]))
    if not own:
        return ""
    own.sort(key=lambda address: address.is_loopback)  # a host's own name often leads there
    for _, name in socket.if_nameindex():
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
            if answer[20:24] == own[0].packed:
                return name
    return ""
