"""Collects the files' telemetry series and other tools' output, and matches them to the cards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from pytest_gpuaccept.record.host import Driver, PciGpu
from pytest_gpuaccept.record.network import Adapter
from pytest_gpuaccept.record.reading import NOT_CAPTURED, known

from .joining import JoinedCards, identifier_count
from .long_file import LongFile
from .refusal import MOST_CARDS, refuse_over
from .series.log import SeriesLog
from .snapshots import CardSnapshot
from .tool_output import ToolOutput
from .tools.dcgm import DiagRun
from .tools.gpu_burn import BurnRun
from .tools.lspci import LspciReader, PciDevice
from .tools.nccl_tests import CollectiveRun

Content: TypeAlias = SeriesLog | BurnRun | DiagRun | CollectiveRun
_MAY_REPEAT = (
    "The files share no UUID, PCI address or number for some cards, so one may be listed twice."
)
_NO_LINKS = "lspci shows no links. It does with -vv, when run as root."


class CapturedRun(NamedTuple):
    """A telemetry series or one run of a tool, with the index of each card that it names."""

    file: str
    content: Content
    gpus: tuple[int | None, ...]


@dataclass
class Joined:
    """A capture's cards, with its telemetry logs and other tools' runs matched to them."""

    snapshots: list[CardSnapshot]
    runs: list[CapturedRun] = field(default_factory=list)
    answered: set[int] = field(default_factory=set)  # the cards that the driver gave
    named_by_bus: set[int] = field(default_factory=set)  # their names are not the driver's
    may_repeat_a_card: bool = False


class OtherLogs:
    """Collects what a capture holds besides nvidia-smi's dumps and the kernel log."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.drivers: list[Driver] = []
        self.adapters: dict[str, Adapter] = {}
        self._listings: list[list[CardSnapshot]] = []
        self._runs: list[tuple[str, Content]] = []
        self._buses: list[tuple[LspciReader, bool]] = []  # and whether it is a bug report's
        self._mentions = 0

    @property
    def has_readings(self) -> bool:
        """Whether the driver gave any card's readings, and so was loaded."""
        return bool(self._listings) or any(isinstance(x, SeriesLog) for _, x in self._runs)

    @property
    def has_nvswitch(self) -> bool:
        return any(x.is_nvswitch for bus, _ in self._buses for x in bus.devices.values())

    def add(self, name: str, long: LongFile, tools: ToolOutput, *, is_report: bool) -> None:
        listings = [*long.moments, *tools.card_lists.listings()]
        runs: list[Content] = [*long.series, *long.burns, *tools.diagnoses, *tools.collectives.runs]
        on_bus = tools.bus.cards()
        self._mentions += len(on_bus) + sum(map(len, listings))
        self._mentions += sum(len(run.cards) or 1 for run in runs)
        refuse_over(MOST_CARDS, self._mentions, "cards in all the files together")
        self._listings += listings
        self._runs += ((name, run) for run in runs)
        self._buses.append((tools.bus, is_report))
        versions = (*long.driver_versions, *(x.driver_version for x in tools.diagnoses))
        self.drivers += (Driver(version=x) for x in versions if x[:1].isdecimal())
        for adapter in tools.ports.adapters():  # of two readings, the one with more ports down
            both = (self.adapters.get(adapter.name, adapter), adapter)
            self.adapters[adapter.name] = min(both, key=lambda x: sum(p.is_active for p in x.ports))
        if tools.ports.failure:
            self.notes.append(f"{name}: ibstat may lack adapters. It said: {tools.ports.failure}")
        if on_bus and not is_report and not any(x.link for x in tools.bus.devices.values()):
            self.notes.append(f"{name}: {_NO_LINKS}")

    def join(self, snapshots: Sequence[CardSnapshot]) -> Joined:
        cards = JoinedCards(snapshots)
        answered: set[int | None] = {
            at for at, (card, _) in enumerate(snapshots) if card.name != NOT_CAPTURED
        }
        # nccl-tests is often given only some of the cards, and lspci shows others' cards too.
        whole = [run for _, run in self._runs if not isinstance(run, CollectiveRun)]
        sources: list[tuple[list[CardSnapshot], Content | None]] = [
            *((listing, None) for listing in self._listings),
            *((run.cards, run) for run in whole),
        ]
        places: dict[int, list[int | None]] = {}
        for listing, run in sorted(sources, key=lambda source: -identifier_count(source[0])):
            places[id(run)] = cards.join(listing)
            answered.update(places[id(run)])
        for bus, is_report in self._buses:
            cards.join(bus.cards(), adds=not answered and not is_report)
        for _, run in self._runs:
            if isinstance(run, CollectiveRun):
                places[id(run)] = cards.join(run.cards, adds=not cards.snapshots)
        if cards.may_repeat_a_card:
            self.notes.append(_MAY_REPEAT)
        joined = Joined(cards.numbered(), may_repeat_a_card=cards.may_repeat_a_card)
        numbers: dict[int | None, int] = {at: x.card.index for at, x in enumerate(joined.snapshots)}
        joined.answered = {numbers[at] for at in answered if at is not None}
        for name, run in self._runs:
            gpus = tuple(numbers.get(at) for at in places[id(run)])
            joined.runs.append(CapturedRun(name, run, gpus))
        self._name_by_bus(joined)
        joined.snapshots.sort(key=lambda snapshot: snapshot.card.index)
        return joined

    def gpus_on_bus(self) -> tuple[PciGpu, ...]:
        """List the cards that lspci shows outside bug reports, each with its kernel driver.

        Where lspci names no device's driver, "nvidia" is assumed, so "" means that none is bound.
        """
        found = {}
        for bus in (bus for bus, is_report in self._buses if not is_report):
            shows_drivers = any(device.driver for device in bus.devices.values())
            assumed_driver = "" if shows_drivers else "nvidia"
            for address, device in bus.devices.items():
                if device.is_card:
                    driver = device.driver or assumed_driver
                    found[address] = PciGpu(address, device.device_id or 0, driver)
        return tuple(found.values())

    def _name_by_bus(self, joined: Joined) -> None:
        """Give lspci's model name to each card that has none, if lspci shows the card's link.

        The model decides what width and speed of link are healthy.
        """
        devices: dict[str | None, PciDevice] = {}
        for bus, _ in self._buses:
            devices.update(bus.devices.items())
        for place, (card, state) in enumerate(joined.snapshots):
            device = devices.get(known(card.pci))
            if device and device.link and device.model_name and card.name == NOT_CAPTURED:
                joined.snapshots[place] = CardSnapshot(replace(card, name=device.model_name), state)
                joined.named_by_bus.add(card.index)
