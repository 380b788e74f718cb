"""RDMA adapters and their counters, from sysfs (the kernel's ABI: sysfs-class-infiniband)."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.record.network import Adapter, Port
from pytest_gpuaccept.record.reading import UNSUPPORTED, Reading, known_or

from . import pci
from .product_data import pci_serial, product_data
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
_IFF_UP = 0x1  # of an interface's flags: its owner has switched it on
_BYTES_PER_COUNT = 4  # of port_xmit_data and port_rcv_data
_BRIDGE_FUNCTIONS, _BRIDGE_GBPS = 4, 100
_PEER_MEMORY_FILES = (  # those that NCCL looks for
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
)
_FIRST_DMA_BUF_KERNEL = (5, 12)


def read_adapters(gpu_addresses: Iterable[str] = ()) -> Reading[tuple[Adapter, ...]]:
    """List the RDMA adapters, leaving out their sub-devices.

    A virtual function is left out too, unless its physical function is not visible.
    """
    if not os.path.lexists(system_path("/sys/class")):
        return UNSUPPORTED
    by_function: defaultdict[str, list[Path]] = defaultdict(list)
    for folder in _in_number_order(system_path("/sys/class/infiniband")):
        by_function[_address(folder / "device") or folder.name].append(folder)
    gpus = tuple(gpu_addresses)
    adapters = [
        _adapter(folders, gpus)
        for folders in by_function.values()
        if _address(folders[0] / "device/physfn") not in by_function
    ]
    return tuple(replace(x, manages_nvswitch=_manages_nvswitch(x, adapters)) for x in adapters)


def read_port(name: str) -> Port | None:
    """Read a port such as "mlx5_0:1" as it is now. None if its adapter is gone."""
    folder = _port_folder(name)
    if not os.path.lexists(folder):
        return None
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", read_value(folder / "rate"))  # "400 Gb/sec (4X NDR)"
    gbps = float(rate[1]) if rate else UNSUPPORTED
    link_layer = read_value(folder / "link_layer")
    interface = _interface(folder) if link_layer == "Ethernet" else ""
    port = Port(
        name=name,
        link_layer=link_layer,
        state=read_value(folder / "state").rpartition(" ")[2],  # "4: ACTIVE"
        physical_state=read_value(folder / "phys_state").rpartition(" ")[2],
        gbps=gbps,
        interface=interface,
        has_default_route=bool(interface) and _has_default_route(interface),
    )
    return replace(port, lost_link=not port.has_link and _has_had_link(port))


def read_counters(port: Port, names: Iterable[str]) -> dict[str, int]:
    """Read the named counters, skipping any that the port lacks. Each read queries firmware."""
    files = {}
    for name in names:
        if name not in _INTERFACE_COUNTERS:
            files[name] = _port_folder(port.name) / "counters" / name
        elif port.interface:
            files[name] = system_path("/sys/class/net") / port.interface / _INTERFACE_COUNTERS[name]
    counts = {name: read_integer(file) for name, file in files.items()}
    return {name: count for name, count in counts.items() if count is not None}


def read_traffic(name: str) -> Reading[tuple[int, int]]:
    """Return the bytes that a port has sent and received since its counters were cleared."""
    folder = _port_folder(name) / "counters"
    sent, received = (read_integer(folder / f"port_{way}_data") for way in ("xmit", "rcv"))
    if sent is None or received is None:
        return UNSUPPORTED
    return sent * _BYTES_PER_COUNT, received * _BYTES_PER_COUNT


def gpudirect_method(kernel: str) -> str:
    """Return how GPUDirect RDMA is provided: "nvidia-peermem", "DMA-BUF", or "" for not at all."""
    if any(os.path.lexists(system_path(path)) for path in _PEER_MEMORY_FILES):
        return "nvidia-peermem"
    is_open = "Open Kernel Module" in read_value(system_path("/proc/driver/nvidia/version"))
    release = tuple(map(int, re.findall(r"\d+", kernel)[:2]))
    if is_open and release >= _FIRST_DMA_BUF_KERNEL:
        return "DMA-BUF"
    return ""


def _adapter(devices: Sequence[Path], gpus: tuple[str, ...]) -> Adapter:
    """Describe one PCI function, from the RDMA devices that it has.

    An InfiniBand port that is split into planes, as on a ConnectX-8, has a second device with a
    port for each plane. That one serves the subnet manager and carries no data.
    """
    folder, *sub_devices = sorted(devices, key=lambda device: len(entries(device / "ports")))
    address, chip = _address(folder / "device"), read_value(folder / "hca_type")
    link = best_link = slot_link = None
    if address:
        link, best_link, slot_link = pci.links(address)
    routes = {gpu: pci.route(gpu, address) for gpu in gpus if address}
    return Adapter(
        name=folder.name,
        ports=_ports(folder),
        pci=address,
        model=model_name(chip),
        chip=chip,
        board=read_value(folder / "board_id"),
        firmware=read_value(folder / "fw_ver"),
        serial=pci_serial(product_data(folder / "device/vpd")),
        link=link,
        best_link=best_link,
        slot_link=slot_link,
        planes_up=sum(plane.has_link for device in sub_devices for plane in _ports(device)),
        routes={gpu: route for gpu, route in routes.items() if route},
    )


def _ports(device: Path) -> tuple[Port, ...]:
    found = (read_port(f"{device.name}:{x.name}") for x in _in_number_order(device / "ports"))
    return tuple(filter(None, found))


def model_name(chip: str) -> str:
    """Return the name that an adapter with this chip is sold under, or else the chip's."""
    return _MODELS.get(chip, chip)


def is_nvswitch_bridge(functions: Sequence[Adapter]) -> bool:
    """Whether one board's PCI functions look like the adapter that manages HGX's NVSwitches."""
    return len(functions) >= _BRIDGE_FUNCTIONS and all(map(_is_slow_infiniband, functions))


def _manages_nvswitch(adapter: Adapter, adapters: Sequence[Adapter]) -> bool:
    """Whether the adapter is the internal one through which an HGX board's NVSwitches are run.

    It has four slow InfiniBand functions. Its vital product data also says SW_MNG, as the fabric
    manager expects, but only root may read that.
    """
    if not _is_slow_infiniband(adapter):
        return False
    board = adapter.pci.partition(".")[0]
    functions = [x for x in adapters if board and x.pci.partition(".")[0] == board]
    if is_nvswitch_bridge(functions):
        return True
    vpd = system_path("/sys/class/infiniband") / adapter.name / "device/vpd"
    return b"SW_MNG" in product_data(vpd)


def _is_slow_infiniband(adapter: Adapter) -> bool:
    return any(
        port.link_layer == "InfiniBand" and known_or(port.gbps, 0) <= _BRIDGE_GBPS
        for port in adapter.ports
    )


def _interface(port_folder: Path) -> str:
    """Return the name of an Ethernet port's network interface, or "" if it is unknown.

    A port that is down does not name it, so it is then looked up under the PCI device.
    """
    named = read_value(port_folder / "gid_attrs/ndevs/0")
    if named:
        return named
    interfaces = entries(port_folder.parent.parent / "device/net")
    if len(interfaces) == len(entries(port_folder.parent)) == 1:
        return interfaces[0].name
    return ""


def _has_had_link(port: Port) -> bool:
    """Say whether the port's counters show that it had a link earlier.

    An Ethernet port whose interface is switched off (administratively down) does not count.
    """
    if port.link_layer != "Ethernet":
        return bool(read_integer(_port_folder(port.name) / "counters/link_downed"))
    if not port.interface:
        return False
    interface = system_path("/sys/class/net") / port.interface
    flags = read_integer(interface / "flags", 16) or 0
    return bool(flags & _IFF_UP and read_integer(interface / "carrier_up_count"))


def _in_number_order(folder: Path) -> list[Path]:
    return sorted(entries(folder), key=lambda entry: (len(entry.name), entry.name))


def _has_default_route(interface: str) -> bool:
    """Say whether the machine's IPv4 default route uses the interface, or a VLAN on it."""
    routes = read_value(system_path("/proc/net/route"))
    return bool(re.search(rf"^{re.escape(interface)}(\.\d+)?\s+0{{8}}\s", routes, re.M))


def _address(link: Path) -> str:
    return pci.pci_address(Path(os.path.realpath(link)).name) or ""


def _port_folder(name: str) -> Path:
    adapter, _, number = name.rpartition(":")
    return system_path("/sys/class/infiniband") / adapter / "ports" / number
