"""Parses the devices in saved `lspci` output. With -vv, run as root, it gives their links too."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import models_with_pci_id
from pytest_gpuaccept.probes.kernel_log import is_log_line
from pytest_gpuaccept.probes.pci import pci_address, pcie_link
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.network import PcieLink
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent

from ..snapshots import UNNUMBERED, CardSnapshot, lost_card

_DEVICE = re.compile(
    r"(?P<pci>(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) "
    r"(?P<kind>[A-Z0-9][^:]{1,60}): (?P<title>.+)"
)
_LINK = re.compile(r"Lnk(Cap|Sta):.*?Speed (\S+?)(?:GT/s)?[ ,].*?Width x(\d{1,2})")
_SECONDARY_BUS = re.compile(r"Bus: primary=\w\w, secondary=(\w\w)")
_DRIVER = re.compile(r"Kernel driver in use: (\S+)")
_DEVICE_ID = re.compile(r"(?:10de:|Device )([0-9a-f]{4})\b")
_MARKETING_NAME = re.compile(r"\[(?!10de:|VGA)([^]]{2,80})]")
_BYTES = re.compile(r"[0-9a-f]{2,3}:(?: [0-9a-f]{2}){16}")
# A device that does not answer reads as all ones.
_NO_ANSWER = re.compile(r"\(rev ff\)|Unknown header type 7f")
_GPU_CLASSES = ("VGA compatible controller", "3D controller", "0300", "0302")
_SILENT = Absent("lost", "lspci shows that it does not answer on the bus")


@dataclass
class PciDevice:
    address: str
    kind: str
    title: str
    driver: str | None = None
    is_silent: bool = False
    link: PcieLink | None = None
    best_link: PcieLink | None = None
    leads_to: str = ""  # a port's bus: "0000:41"
    links_seen: str = ""

    @property
    def is_nvidias(self) -> bool:
        return self.title.lower().startswith(("nvidia", "10de:"))

    @property
    def is_card(self) -> bool:
        """Whether the device is an NVIDIA GPU, and not one of its virtual functions."""
        is_gpu = self.kind.startswith(_GPU_CLASSES)
        return self.is_nvidias and is_gpu and self.address.endswith(".0")

    @property
    def is_nvswitch(self) -> bool:
        return self.is_nvidias and self.kind.startswith(("Bridge", "0680"))

    @property
    def device_id(self) -> int | None:
        found = _DEVICE_ID.search(self.title)
        return int(found[1], 16) if found else None

    @property
    def model_name(self) -> str | None:
        """The model's name, looked up by PCI id among the known models, or else taken from lspci.

        The driver may call the card something else.
        """
        models = models_with_pci_id(self.device_id or 0)
        if models:
            return models[0].name
        named = _MARKETING_NAME.search(self.title)
        return named[1] if named else None


class LspciReader:
    SIGNS = (" controller", " bridge", "10de:")

    def __init__(self) -> None:
        self.devices: dict[str, PciDevice] = {}
        self._device: PciDevice | None = None  # the one whose details may follow

    def take(self, raw: str) -> bool:
        if self._device is None and raw.lstrip()[2:3] != ":" and raw.lstrip()[4:5] != ":":
            return False
        line = " ".join(raw.split())
        found = _DEVICE.fullmatch(line)
        if found:
            address = pci_address(found["pci"]) or ""
            new = PciDevice(address, found["kind"], found["title"])
            self._device = self.devices.setdefault(address, new)
            self._device.links_seen = ""
            if new.device_id and not self._device.device_id:
                self._device.title = new.title
        if self._device is None or not line:
            return False
        if self._take_detail(self._device, line) or found or _BYTES.fullmatch(line):
            return True
        if raw[0].isspace():
            return not is_log_line(line)
        # Text that lost its indentation goes on to the next prompt or heading.
        if line.startswith(("$", "#", "=", "_")) or is_log_line(line):
            self._device = None
        return False

    def cards(self) -> list[CardSnapshot]:
        """Return the cards in the order of the bus, less those that are passed to a guest."""
        ports = {device.leads_to: device for device in self.devices.values()}
        return [
            _snapshot(device, ports.get(address.rpartition(":")[0]))
            for address, device in sorted(self.devices.items())
            if device.is_card and "vfio" not in (device.driver or "")
        ]

    def _take_detail(self, device: PciDevice, line: str) -> bool:
        link, bus, driver = _LINK.match(line), _SECONDARY_BUS.match(line), _DRIVER.match(line)
        # Under a filter such as grep, a later link is that of a device whose own line is gone.
        if link and link[1] not in device.links_seen:
            device.links_seen += link[1]
            if link[1] == "Cap":
                device.best_link = pcie_link(link[2], int(link[3]))
            else:
                read = filter(None, (pcie_link(link[2], int(link[3])), device.link))
                device.link = min(read, key=lambda each: each.lanes, default=None)
        if bus:
            device.leads_to = f"{device.address.partition(':')[0]}:{bus[1]}"
        if driver:
            device.driver = driver[1]
        if _NO_ANSWER.search(line):
            device.is_silent = True
        return bool(link or bus or driver)


def _snapshot(device: PciDevice, port: PciDevice | None) -> CardSnapshot:
    own = device.best_link
    offered = port.best_link if port else None
    card = Card(
        index=UNNUMBERED, pci=device.address, pci_device_id=device.device_id or NOT_CAPTURED
    )
    if own:
        card = replace(card, pcie_max_width=own.lanes)
    if offered:
        card = replace(card, port_width=offered.lanes)
    if own and offered:
        card = replace(card, pcie_max_gen=min(own.generation, offered.generation))
    if device.is_silent:
        return lost_card(card, _SILENT)
    if port and port.is_nvidias and not models_with_pci_id(device.device_id or 0):
        return CardSnapshot(
            card, State(pcie_width=Absent("unsupported", "It may be joined by C2C"))
        )
    if device.link is None:
        return CardSnapshot(card, State())
    return CardSnapshot(card, State(pcie_width=device.link.lanes, pcie_gen=device.link.generation))
