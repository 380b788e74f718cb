"""Parses the kernel log's PCIe errors (AER), and works out which card each one is about."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import ADDRESS, pci_address
from pytest_gpuaccept.record.host import KernelEvent

_DEVICE_SAYS = re.compile(rf"(?P<driver>[\w-]{{1,40}}) {ADDRESS}: (?:AER: )?(?P<words>.*)")
_RECEIVED = re.compile(rf"(?:error (?:message )?|ERR_\w+ )received(?::| from) {ADDRESS}")
_BRIDGE = re.compile(r"PCI bridge to \[bus ([0-9a-f]{2})")
_CAUGHT_IN_RECOVERY = ("can't recover", "device has no AER-aware driver")
_CONTAINED = ("DPC: unmasked uncorrectable error", "DPC: ERR_")
_FATAL = re.compile(r"\(Fatal\)|ERR_FATAL")
_UNCORRECTED = re.compile(r"Uncorrect|DPC: ")
_DRIVERS_OF_A_CARD = ("nvidia", "nouveau")
_DRIVERS_OF_A_LINK = (*_DRIVERS_OF_A_CARD, "vfio-pci", "snd_hda_intel", "pcieport", "pci")
_NVSWITCH_IDS = ("1ac2", "1af1", "22a3")


class BusErrors:
    """Reads AER lines, and learns from the log which addresses are cards and their ports."""

    def __init__(self) -> None:
        self._cards: set[str] = set()
        self._other_devices: set[str] = set()
        self._below: dict[str, str] = {}  # for each port, the first address on its link
        self._last_uncorrected: KernelEvent | None = None

    def read(self, line: str) -> KernelEvent | None:
        said = _DEVICE_SAYS.search(line)
        if not said:
            return None
        driver, pci, words = said["driver"], pci_address(said["pci"]) or "", said["words"]
        if driver in _DRIVERS_OF_A_CARD:
            self._cards.add(_function_0(pci))
        bridge, received = _BRIDGE.match(words), _RECEIVED.search(words)
        if bridge:
            self.note_port(pci, bridge[1])
        elif words.startswith("device [10de:") and driver != "pcieport":
            self.note_device(pci, "10de", words[13:17])
        elif received:
            return self._reported(pci_address(received["pci"]) or "", line)
        elif words.startswith(("PCIe Bus Error: severity=", "aer_status:", *_CONTAINED)):
            if driver not in _DRIVERS_OF_A_LINK:
                self._other_devices.add(pci)
            return self._reported(pci, line)
        elif words.startswith(_CAUGHT_IN_RECOVERY) and driver in _DRIVERS_OF_A_CARD:
            return self._caught_in_recovery(pci, line)
        return None

    def note_port(self, pci: str, secondary_bus: str) -> None:
        self._below[pci] = f"{pci.partition(':')[0]}:{secondary_bus}:00.0"

    def note_device(self, pci: str, vendor_id: str, device_id: str) -> None:
        if vendor_id == "10de" and device_id not in _NVSWITCH_IDS:
            self._cards.add(_function_0(pci))
        else:
            self._other_devices.add(pci)

    def note_error(self, event: KernelEvent) -> KernelEvent:
        if event.uncorrected:
            self._last_uncorrected = event
        return event

    def placed(self, events: Iterable[KernelEvent]) -> Iterator[KernelEvent]:
        """Yield the events, with each PCIe error of a card or of its port assigned to that card.

        PCIe errors that are known to be of other devices are dropped.
        """
        for event in events:
            if event.kind != "aer":
                yield event
                continue
            below = self._below.get(event.pci, "")
            cards = self._cards & {_function_0(event.pci), below}
            if cards:
                yield replace(event, pci=min(cards), of_a_card=True)
            elif not self._other_devices & {event.pci, below}:
                yield replace(event, link_to=below)

    def _reported(self, pci: str, line: str) -> KernelEvent:
        fatal, uncorrected = bool(_FATAL.search(line)), bool(_UNCORRECTED.search(line))
        return self.note_error(
            KernelEvent(kind="aer", pci=pci, line=line, says_fatal=fatal, uncorrected=uncorrected)
        )

    def _caught_in_recovery(self, pci: str, line: str) -> KernelEvent:
        """Return an event for a card that the kernel names while recovering from a PCIe error.

        The card is taken to lie under the port that reported the last uncorrected error.
        """
        cause = self._last_uncorrected
        if cause is None:
            return KernelEvent(kind="aer", pci=pci, line=line, uncorrected=True)
        if _function_0(cause.pci) not in self._cards:
            self._below.setdefault(cause.pci, _function_0(pci))
        return replace(cause, pci=pci, line=line)


def _function_0(pci: str) -> str:
    return f"{pci.partition('.')[0]}.0"
