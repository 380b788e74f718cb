"""The PCI bus as the kernel sees it, which needs neither NVIDIA's driver nor root."""

import os
import re
from pathlib import Path

from pytest_gpuaccept.record.host import PciGpu
from pytest_gpuaccept.record.network import PcieLink, Route
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from .sysfs import cpu_list, entries, read_integer, read_value
from .system import system_path

NVIDIA_VENDOR = 0x10DE
ADDRESS = r"(?P<pci>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?)"  # within a text
_GPU_CLASSES = (0x0300, 0x0302)  # VGA and 3D controllers; an NVSwitch is a bridge, 0x0680
_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}  # by GT/s
_WIDTHS = (1, 2, 4, 8, 12, 16)
_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", re.I)


def pci_address(text: str) -> str | None:
    """Normalise a PCI address to sysfs's form, 0000:41:00.0. Return None if it is not one.

    NVML pads the domain with zeros, and Xid lines omit the function.
    """
    match = _ADDRESS.fullmatch(text.strip())
    if not match:
        return None
    domain, bus, device, function = match.groups("0")
    return f"{int(domain, 16):04x}:{bus}:{device}.{function}".lower()


def gpus_on_bus() -> Reading[tuple[PciGpu, ...]]:
    devices = entries(system_path("/sys/bus/pci/devices"))
    if not devices:
        return Absent("unsupported", "this system does not show its PCI bus")
    return tuple(
        PciGpu(device.name, read_integer(device / "device", 16) or 0, _bound_driver(device))
        for device in devices
        if read_integer(device / "vendor", 16) == NVIDIA_VENDOR
        and (read_integer(device / "class", 16) or 0) >> 8 in _GPU_CLASSES
        and not os.path.lexists(device / "physfn")  # a virtual function is no card
    )


def gpu_on_link(address: str) -> str | None:
    """Return the PCI address of the GPU that `address` belongs to, or None.

    `address` may be the PCIe port directly above the GPU, or any function of the GPU's own device.
    """
    for gpu in known_or(gpus_on_bus(), ()):
        port_names = [port.name for port in _ports_above(gpu.pci)[:1]]
        if address in port_names or address.partition(".")[0] == gpu.pci.partition(".")[0]:
            return gpu.pci
    return None


def port_width(pci: str) -> Reading[int]:
    """Return how many lanes the PCIe port above the card offers.

    An impossible width, such as the 32 of QEMU's virtual ports, counts as unsupported.
    """
    for port in _ports_above(pci)[:1]:
        lanes = read_integer(port / "max_link_width")
        if lanes in _WIDTHS:
            return lanes
    return UNSUPPORTED


def links(pci: str) -> tuple[PcieLink | None, PcieLink | None, PcieLink | None]:
    """Return a device's link now, the best that it offers, and the best that its port offers."""
    offered = next((_link(port, "max") for port in _ports_above(pci)), None)
    return _link(_device(pci), "current"), _link(_device(pci), "max"), offered


def _link(device: Path, which: str) -> PcieLink | None:
    speed = read_value(device / f"{which}_link_speed").partition(" ")[0]  # "32.0 GT/s PCIe"
    return pcie_link(speed, read_integer(device / f"{which}_link_width") or 0)


def pcie_link(gigatransfers: str, lanes: int) -> PcieLink | None:
    """Return the link of this speed in GT/s and this width, or None if either is a placeholder."""
    generation = _GENERATIONS.get(gigatransfers.removesuffix(".0"))
    if generation is None or lanes not in _WIDTHS:
        return None
    return PcieLink(generation, lanes)


def route(first: str, second: str) -> Route | None:
    """Return the PCIe path between two devices, such as "one switch", or None if it is unknown."""
    above = _ports_above(first), _ports_above(second)
    shared = set(above[0]) & set(above[1])
    if shared and all(len(ports) - len(shared) <= 1 for ports in above):
        return "one switch"
    if shared:
        return "switches"
    devices = [Path(os.path.realpath(_device(pci))) for pci in (first, second)]
    bridges = [{x for x in end.parents if re.match(r"pci\w{4,}:", x.name)} for end in devices]
    if bridges[0] & bridges[1]:
        return "host bridge"
    nodes = {read_integer(device / "numa_node") for device in devices}
    if nodes & {None, -1}:
        return None
    return "NUMA node" if len(nodes) == 1 else "other NUMA node"


def slot_name(pci: str) -> Reading[str]:
    """Return the firmware's name for the PCIe slot that holds the card.

    For a card in no named slot, it is the slot of the nearest switch or port above the card.
    """
    slots = entries(system_path("/sys/bus/pci/slots"))
    names = {read_value(slot / "address"): slot.name for slot in slots}
    for address in (pci, *(port.name for port in _ports_above(pci))):
        name = names.get(address.partition(".")[0])
        if name:
            return name
    return UNSUPPORTED


def local_cpus(pci: str) -> Reading[tuple[int, ...]]:
    return cpu_list(read_value(_device(pci) / "local_cpulist")) or UNSUPPORTED


def aer_errors(pci: str) -> tuple[Reading[int], Reading[int]]:
    """Correctable and uncorrectable bus errors since boot, at both ends of the card's link."""
    ends = [_device(pci), *_ports_above(pci)[:1]]
    return (
        _aer_total([end / "aer_dev_correctable" for end in ends]),
        _aer_total([end / f"aer_dev_{kind}" for end in ends for kind in ("fatal", "nonfatal")]),
    )


def _aer_total(files: list[Path]) -> Reading[int]:
    totals = re.findall(r"^TOTAL_ERR_\w+ (\d+)$", "\n".join(map(read_value, files)), re.M)
    if not totals:
        return UNSUPPORTED
    return sum(map(int, totals))


def _device(pci: str) -> Path:
    # The bus is taken whole, so that a simulated card never borrows a real device's files.
    return system_path("/sys/bus/pci/devices") / pci


def _ports_above(pci: str) -> list[Path]:
    """List the PCIe ports above a device, nearest first, as /sys/devices nests them."""
    parents = Path(os.path.realpath(_device(pci))).parents
    return [parent for parent in parents if pci_address(parent.name) == parent.name]


def _bound_driver(device: Path) -> str:
    try:
        return (device / "driver").readlink().name
    except OSError:
        return ""
