"""Defines Capture: a machine as its saved nvidia-smi output and logs describe it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.host import Driver, KernelEvent, PciGpu
from pytest_gpuaccept.record.network import Adapter
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Reading

if TYPE_CHECKING:
    from .other_logs import CapturedRun


@dataclass(frozen=True)
class Capture:
    """One machine, as all the files of a capture together describe it."""

    driver: Driver
    cards: tuple[Card, ...]
    states: tuple[State, ...]  # one for each card
    kernel_events: Reading[tuple[KernelEvent, ...]]
    notes: tuple[str, ...]
    log_is_filtered: bool = False  # down to NVIDIA's lines
    fabric_events: tuple[KernelEvent, ...] = ()  # the fabric manager's starts and failures
    has_nvswitch: bool = False
    lists_every_card: bool = False  # by a bug report's own lists, even if nvidia-smi gave none
    runs: tuple["CapturedRun", ...] = ()  # series, and other tools' results
    answered: frozenset[int] = frozenset()  # the cards that the driver gave, lost ones too
    named_by_bus: frozenset[int] = frozenset()  # the cards whose names are lspci's
    may_repeat_a_card: bool = False  # some files' cards could not be told from others'
    adapters: Reading[tuple[Adapter, ...]] = NOT_CAPTURED
    gpus_on_bus: tuple[PciGpu, ...] = ()  # of lspci, where it stands beside a dump of all cards
