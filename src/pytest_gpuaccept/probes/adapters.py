"""RDMA adapters and their counters, from sysfs (the kernel's ABI: sysfs-class-infiniband)."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_gpuaccept.record.network import Adapter, Port
from pytest_gpuaccept.record.reading import UNSUPPORTED, Reading, known_or

from . import pci
from .sysfs import entries, read_integer, read_value
from .system import system_path

# Mellanox's chips, whose numbers are their PCI device ids in decimal.
_MODELS = {
    "MT4115": "ConnectX-4",
    "MT4117": "ConnectX-4 Lx",
    "MT4119": "ConnectX-5",
    "MT4121": "ConnectX-5 Ex",
    "MT4123": "ConnectX-6",
    "MT4124": "ConnectX-6 VF",
    "MT4125": "ConnectX-6 Dx",
    "MT4126": "ConnectX VF",
    "MT4127": "ConnectX-6 Lx",
    "MT4129": "ConnectX-7",
    "MT4131": "ConnectX-8",
    "MT41686": "BlueField-2",
    "MT41692": "BlueField-3",
}
# An Ethernet port counts these on its network interface.
_INTERFACE_COUNTERS = {
    "carrier_down_count": "carrier_down_count",
    "rx_crc_errors": "statistics/rx_crc_errors",
}
_BYTES_PER_COUNT = 4  # of port_xmit_data and port_rcv_data
_BRIDGE_FUNCTIONS, _BRIDGE_GBPS = 4, 100
_PEER_MEMORY_FILES = (  # those that NCCL looks for
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
)
_FIRST_DMA_BUF_KERNEL = (5, 12)


def read_adapters(gpu_addresses: Iterable[str] = ()) -> Reading[tuple[Adapter, ...]]:
    """List the adapters, less the virtual functions of those that are listed themselves."""
    if not os.path.lexists(system_path("/sys/class")):
        return UNSUPPORTED
    folders = sorted(
        entries(system_path("/sys/class/infiniband")), key=lambda x: (len(x.name), x.name)
    )
    addresses = {_address(folder / "device") for folder in folders} - {""}
    own = [x for x in folders if _address(x / "device/physfn") not in addresses]
    boards = [_address(folder / "device").partition(".")[0] for folder in own]
    gpus = tuple(gpu_addresses)
    return tuple(
        _adapter(folder, gpus, functions=boards.count(board) if board else 1)
        for folder, board in zip(own, boards, strict=True)
    )


def read_port(name: str) -> Port | None:
    """Read a port such as "mlx5_0:1" as it is now. None if its adapter is gone."""
    folder = _port_folder(name)
    if not os.path.lexists(folder):
        return None
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", read_value(folder / "rate"))  # "400 Gb/sec (4X NDR)"
    link_layer = read_value(folder / "link_layer")
    interface = read_value(folder / "gid_attrs/ndevs/0") if link_layer == "Ethernet" else ""
    return Port(
        name=name,
        link_layer=link_layer,
        state=read_value(folder / "state").rpartition(" ")[2],  # "4: ACTIVE"
        physical_state=read_value(folder / "phys_state").rpartition(" ")[2],
        gbps=float(rate[1]) if rate else UNSUPPORTED,
        interface=interface,
        has_default_route=bool(interface) and _has_default_route(interface),
    )


def read_counters(port: Port, names: Iterable[str]) -> dict[str, int]:
    """Read those of these counters that the port has. Each is a call to its firmware."""
    files = {}
    for name in names:
        if name not in _INTERFACE_COUNTERS:
            files[name] = _port_folder(port.name) / "counters" / name
        elif port.interface:
            files[name] = system_path("/sys/class/net") / port.interface / _INTERFACE_COUNTERS[name]
    return {name: count for name, x in files.items() if (count := read_integer(x)) is not None}


def read_traffic(name: str) -> Reading[tuple[int, int]]:
    """Return the bytes that a port has sent and received since its counters were cleared."""
    folder = _port_folder(name) / "counters"
    sent, received = (read_integer(folder / f"port_{way}_data") for way in ("xmit", "rcv"))
    if sent is None or received is None:
        return UNSUPPORTED
    return sent * _BYTES_PER_COUNT, received * _BYTES_PER_COUNT


def gpudirect_method(kernel: str) -> str:
    """Name the kernel's way to let an adapter reach a card's memory. Empty if it has none."""
    if any(os.path.lexists(system_path(path)) for path in _PEER_MEMORY_FILES):
        return "nvidia-peermem"
    is_open = "Open Kernel Module" in read_value(system_path("/proc/driver/nvidia/version"))
    release = tuple(map(int, re.findall(r"\d+", kernel)[:2]))
    return "DMA-BUF" if is_open and release >= _FIRST_DMA_BUF_KERNEL else ""


def _adapter(folder: Path, gpus: tuple[str, ...], functions: int) -> Adapter:
    address, chip = _address(folder / "device"), read_value(folder / "hca_type")
    found = (read_port(f"{folder.name}:{port.name}") for port in entries(folder / "ports"))
    ports = tuple(filter(None, found))
    link, best_link, slot_link = pci.links(address) if address else (None, None, None)
    return Adapter(
        name=folder.name,
        ports=ports,
        pci=address,
        model=_MODELS.get(chip, chip),
        chip=chip,
        board=read_value(folder / "board_id"),
        firmware=read_value(folder / "fw_ver"),
        link=link,
        best_link=best_link,
        slot_link=slot_link,
        manages_nvswitch=_manages_nvswitch(folder, ports, functions),
        routes={gpu: route for gpu in gpus if address and (route := pci.route(gpu, address))},
    )


def _manages_nvswitch(folder: Path, ports: tuple[Port, ...], functions: int) -> bool:
    """Recognise an HGX board's bridge by its four slow InfiniBand functions, or its product data.

    The fabric manager looks for SW_MNG in that data, which only root may read.
    """
    if not any(x.link_layer == "InfiniBand" and known_or(x.gbps, 0) <= _BRIDGE_GBPS for x in ports):
        return False
    if functions >= _BRIDGE_FUNCTIONS:
        return True
    with suppress(OSError), (folder / "device/vpd").open("rb") as data:
        return b"SW_MNG" in data.read(4096)
    return False


def _has_default_route(interface: str) -> bool:
    """Say whether the interface, or a VLAN on it, is the machine's way out."""
    routes = read_value(system_path("/proc/net/route"))
    return bool(re.search(rf"^{re.escape(interface)}(\.\d+)?\s+0{{8}}\s", routes, re.M))


def _address(link: Path) -> str:
    return pci.pci_address(Path(os.path.realpath(link)).name) or ""


def _port_folder(name: str) -> Path:
    adapter, _, number = name.rpartition(":")
    return system_path("/sys/class/infiniband") / adapter / "ports" / number
