"""The state of one card under test (a DUT). Its methods may be called from any thread."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.loads.compute import Launch
from pytest_gpuaccept.loads.protocols import DutView
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, known_or
from pytest_gpuaccept.rules.history import CardHistory, LoadKind
from pytest_gpuaccept.running.processes.worker import Worker

from .locks import CardLock
from .reader import Reader


@dataclass(eq=False)
class Dut:
    """One card under test, and its state in this run.

    It is first free, then claimed, then cleared for loads by the first kernel. At any time it can
    be set aside, which ends its loads, or be lost, when it stops answering.
    """

    history: CardHistory
    reader: Reader | None = None  # a capture has none
    cuda_id: str | None = None
    lock: CardLock | None = None
    unreachable: Absent | None = None  # why it no longer answers
    set_aside: str = ""  # why it gets no more load
    idle_check: Check | None = None  # whether it was idle when it was claimed
    has_stranger: bool = False  # another's process uses it, or did
    launch: Launch | None = None  # the card as CUDA sees it
    worker: Worker | None = None  # the one process of ours that holds it
    load: LoadKind | None = None
    runs_foreign_code: bool = False
    was_loaded: bool = False
    latest: Sample | None = None
    state_read_at: float = field(default_factory=time.monotonic)
    _changing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def card(self) -> Card:
        return self.history.card

    @property
    def index(self) -> int:
        return self.card.index

    @property
    def xid_check(self) -> Check:
        """The judgement of the Xid errors that have been logged for this card so far."""
        xids = self.history.xids
        return xids.check

    @property
    def is_loadable(self) -> bool:
        return not self.set_aside and self.unreachable is None

    def claim(self, idle_check: Check) -> Check:
        self.idle_check, self.has_stranger = idle_check, idle_check.is_finding
        return idle_check

    def give_back(self) -> None:
        if self.lock and not self.set_aside:
            self.lock.release()
            self.idle_check = None

    def admit(self, launch: Launch) -> None:
        """Mark the card as ready for loads, now that it has run the first test kernel.

        The SM count and compute capability that CUDA reported in `launch` are added to the card.
        """
        self.launch = launch
        self.history.card = replace(
            self.card,
            sm_count=launch.sm_count,
            capability=launch.capability,
            vram_mib=known_or(self.card.vram_mib, launch.total_mib),
        )

    def hand_to(self, worker: Worker | None) -> None:
        self.worker = worker

    def begin_job(self, *, foreign: bool) -> None:
        """Note that a job is starting on this card, and whose code it runs.

        `foreign` is true for code other than a built-in load, such as a user's. That code may start
        processes of its own, or cause Xid errors that are no fault of the card.
        """
        self.runs_foreign_code = foreign
        self.was_loaded |= not foreign

    def mark_load(self, kind: LoadKind | None, variant: str = "") -> None:
        self.history.begin_variant(variant)
        self.load = kind

    def yield_to_stranger(self) -> None:
        self.has_stranger, self.was_loaded = True, False  # any Xid may now be theirs

    def put_aside(self, why: str) -> bool:
        """Stop the card's load, and allow no more. Return False if it was already set aside."""
        with self._changing:
            is_new, self.set_aside = not self.set_aside, self.set_aside or why
        self.stop_load()
        return is_new

    def lose(self, why: Absent) -> None:
        self.unreachable = why
        self.stop_load()  # no load goes on unwatched

    def stop_load(self) -> None:
        worker = self.worker  # another thread may change it
        if worker:
            worker.kill()


def indexes(duts: Iterable[DutView]) -> tuple[int, ...]:
    return tuple(dut.index for dut in duts)


def index_of(dut: DutView | None) -> int | None:
    """Return the card's index, or None where there is no card, which stands for the machine."""
    if dut is None:
        return None
    return dut.index
