"""The cards that a bug report's own sections list: those of lspci, and those of /proc."""

import re
from collections import Counter

from pytest_gpuaccept.limits.models import models_with_pci_id
from pytest_gpuaccept.probes.pci import ADDRESS, pci_address
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading

from .tools.lspci import LspciReader, PciDevice

_PROC_FOLDER = re.compile(rf"/proc/driver/nvidia/(?:\./)?gpus/{ADDRESS}/\w+$")
_EXCLUDED = re.compile(r"(?:GPU Excluded|Blacklisted):\s+Yes")


class ReportedCards:
    """The cards that lspci and /proc list in a bug report. Even a hung card appears there."""

    def __init__(self) -> None:
        self.has_nvswitch = False
        self.silent: set[str] = set()  # on the bus, but not answering
        self._on_bus: dict[str, Reading[int]] = {}  # the device id at each address
        self._bound_to: dict[str, str] = {}
        self._in_proc: dict[str, str] = {}  # the text of each card's files
        self._spared: set[str] = set()

    def read(self, title: str, body: str) -> bool:
        """Parse a section of nvidia-bug-report.log, if it lists NVIDIA devices from lspci or /proc.

        Return whether it does.
        """
        folder = _PROC_FOLDER.search(title)
        if folder:
            address = pci_address(folder["pci"]) or ""
            self._in_proc[address] = self._in_proc.get(address, "") + body
            if _EXCLUDED.search(body):
                self._spared.add(address)
            return True
        if "lspci" not in title:
            return False
        bus = LspciReader()
        for line in body.split("\n"):
            bus.take(line)
        devices = [device for device in bus.devices.values() if device.is_nvidias]
        for device in devices:
            self._read_device(device)
        return bool(devices)

    def spare(self, addresses: set[str]) -> None:
        """Leave these addresses out of `cards`: the driver ignored them as unsupported models."""
        self._spared |= addresses

    def cards(self) -> dict[str, Card]:
        """Return the cards from lspci and /proc that nvidia-smi should list too, by PCI address."""
        id_counts = Counter(self._on_bus.values())
        expected = [address for address in self._on_bus if self._is_expected(address, id_counts)]
        addresses = {*self._in_proc, *expected} - self._spared
        return {address: self._card(address) for address in sorted(addresses)}

    def _read_device(self, device: PciDevice) -> None:
        self.has_nvswitch |= device.is_nvswitch
        if not device.is_card:
            return
        address = device.address
        self._on_bus[address] = device.device_id or self._on_bus.get(address, NOT_CAPTURED)
        if device.driver:
            self._bound_to[address] = device.driver
        if device.is_silent:
            self.silent.add(address)

    def _is_expected(self, address: str, id_counts: Counter[Reading[int]]) -> bool:
        """Whether nvidia-smi should list the card that lspci shows at this address.

        It need not list one that belongs to a VM or another container, or an old display card.
        """
        driver, device_id = self._bound_to.get(address), self._on_bus[address]
        if driver is not None:
            return driver == "nvidia" and not self._in_proc  # a container's /proc has only its own
        if isinstance(device_id, Absent) or id_counts[device_id] > 1:
            return True
        return bool(models_with_pci_id(device_id))  # else it may be an old card for the console

    def _card(self, address: str) -> Card:
        files = self._in_proc.get(address, "")
        return Card(
            index=0,
            pci=address,
            pci_device_id=self._on_bus.get(address, NOT_CAPTURED),
            name=_field(files, "Model"),
            uuid=_field(files, "GPU UUID"),
        )


def _field(text: str, label: str) -> Reading[str]:
    """Return a field of a card's /proc file, or NOT_CAPTURED if it is missing or unknown.

    The driver writes an unknown value as "Unknown" or as question marks.
    """
    found = re.search(rf"^[ \t]{{0,20}}{label}:[ \t]+(\S.{{0,99}})", text, re.M)
    if found is None or "?" in found[1] or found[1].startswith("Unknown"):
        return NOT_CAPTURED
    return found[1].strip()
