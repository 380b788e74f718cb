"""One card under test: what it has shown, who holds it, and whether it may be loaded."""

import time
from dataclasses import dataclass, field

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent
from pytest_gpuaccept.rules.history import History, LoadKind

from .locks import CardLock
from .reader import Reader
from .worker import Worker


@dataclass(eq=False)
class Station:
    history: History
    reader: Reader | None = None  # a capture has none
    cuda_id: str | None = None
    silence: Absent | None = None  # why it no longer answers
    set_aside: str = ""  # why it gets no more load
    claim: Check | None = None  # whether it was idle, once that has been asked
    lock: CardLock | None = None
    worker: Worker | None = None  # the one process of ours that holds the card
    load: LoadKind | None = None
    runs_users_code: bool = False
    was_loaded: bool = False
    latest: Sample | None = None
    state_read_at: float = field(default_factory=time.monotonic)

    @property
    def card(self) -> Card:
        return self.history.card

    @property
    def index(self) -> int:
        return self.card.index


def indexes(stations: list[Station]) -> tuple[int, ...]:
    return tuple(station.index for station in stations)
