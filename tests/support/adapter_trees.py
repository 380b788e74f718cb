"""Lays out RDMA adapters as sysfs shows them (the kernel's ABI: sysfs-class-infiniband)."""

import os
import re
from pathlib import Path

from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.rules import adapters

COUNTERS = """
    symbol_error link_error_recovery link_downed local_link_integrity_errors port_rcv_errors
    excessive_buffer_overrun_errors port_xmit_discards port_xmit_data port_rcv_data
""".split()  # noqa: SIM905
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
UP = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "400 Gb/sec (4X NDR)"}
ROCE = {"link_layer": "Ethernet"}
_STATES = {"Active": "4: ACTIVE", "Down": "1: DOWN"}
_PHYSICAL_STATES = {"LinkUp": "5: LinkUp", "Polling": "2: Polling", "Disabled": "3: Disabled"}


def put(folder, **files):
    """Replace each file whole, so that a run which is reading it sees one value or the other."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (folder / ".new").write_text(f"{value}\n")
        (folder / ".new").replace(folder / name)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(os.path.relpath(target, path.parent))


def pcie(speed=32, lanes=16, which=("current", "max")):
    files = {"link_speed": f"{speed}.0 GT/s PCIe", "link_width": lanes}
    return {f"{prefix}_{name}": value for prefix in which for name, value in files.items()}


class Tree:
    """A machine's files under `root`."""

    def __init__(self, root):
        self.root = Path(root)
        (self.root / "sys/class/infiniband").mkdir(parents=True, exist_ok=True)
        (self.root / "sys/class/net").mkdir(exist_ok=True)

    def port(self, adapter):
        return self.root / "sys/class/infiniband" / adapter / "ports/1"

    def device(self, adapter):
        return (self.root / "sys/class/infiniband" / adapter / "device").resolve()

    def count(self, adapter, **counters):
        put(self.port(adapter) / "counters", **counters)

    def add_device(self, path, **files):
        """Add a PCI device, by its path under /sys/devices, in a slot of Gen 5 x16."""
        device = self.root / "sys/devices" / path
        put(device, **pcie() | files)
        put(device.parent, **pcie(which=["max"]))
        link(self.root / "sys/bus/pci/devices" / device.name, device)
        return device

    def add_card(self, path, **files):
        self.add_device(path, vendor="0x10de", device="0x2330", **{"class": "0x030200"}, **files)

    def add(self, name, path=None, *, chip="MT4129", firmware="28.39.1002", node=0, **port):
        bus = 0xC0 + 2 * int(name.rpartition("_")[2])
        path = path or f"pci0000:{bus:02x}/0000:{bus:02x}:01.0/0000:{bus + 1:02x}:00.0"
        device = self.add_device(path, vendor="0x15b3", numa_node=node)
        folder = device / "infiniband" / name
        put(folder, hca_type=chip, fw_ver=firmware, board_id=f"MT_000000{chip[2:]}")
        (folder / "device").symlink_to("../..")
        link(self.root / "sys/class/infiniband" / name, folder)
        put(self.port(name), **{"link_layer": "InfiniBand", **UP, **port})
        self.count(name, **dict.fromkeys(COUNTERS, 0))
        if port.get("link_layer") == "Ethernet":
            put(self.port(name) / "gid_attrs/ndevs", **{"0": f"eth_{name}"})
            put(self.interface(name), carrier_down_count=1)
            put(self.interface(name) / "statistics", rx_crc_errors=0)

    def interface(self, adapter):
        return self.root / f"sys/class/net/eth_{adapter}"

    def add_ibstat(self, text, paths=()):
        """Add the adapters that a real machine's `ibstat` listed; at these paths, by number."""
        for name, block in re.findall(r"^CA '(\w+)'\n((?:\s.*\n?)+)", text, re.M):
            said = dict(re.findall(r"^\s+(.+?): (.+)", block, re.M))
            self.add(
                name,
                paths[int(name.rpartition("_")[2])] if paths else None,
                chip=said["CA type"],
                firmware=said["Firmware version"],
                state=_STATES[said["State"]],
                phys_state=_PHYSICAL_STATES[said["Physical state"]],
                rate=f"{said['Rate']} Gb/sec (4X)",
                link_layer=said["Link layer"],
            )

    def add_lspci(self, text):
        """Add the cards that `lspci -vvv` listed. Return the paths of its Mellanox devices."""
        blocks = re.findall(r"^(\w\w:\w\w\.\d) (.*)\n((?:\t.*\n)*)", text, re.M)
        leads_to = {
            bus[1]: address
            for address, _, body in blocks
            if (bus := re.search(r"secondary=(\w\w)", body))
        }

        def path(address):
            above = leads_to.get(address[:2])
            return f"{path(above) if above else f'pci0000:{address[:2]}'}/0000:{address}"

        for address, title, _ in blocks:
            if title.startswith("3D controller: NVIDIA"):
                self.add_card(path(address), numa_node=0)
        return [path(address) for address, title, _ in blocks if "Mellanox" in title]


def spec_of(tree, order):
    (tree.root / "order.toml").write_text("[order]\n" + order.replace("; ", "\n"))
    return load_spec([str(tree.root / "order.toml")])


def in_use(tree, spec=None):
    ports = adapters.fabric_ports(read_host(tree.root), spec and spec.order)
    return [each for each in ports if each.port.has_link]


def names(ports):
    return {each.name for each in ports}
