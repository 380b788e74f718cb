"""Collects each card's telemetry during a soak, as time series for a user's test."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.entries import Entry, LoadChange, Sample
from pytest_gpuaccept.record.journal import read_journal
from pytest_gpuaccept.record.reading import UNSUPPORTED, Reading
from pytest_gpuaccept.running.recorder import Recorder


@dataclass(frozen=True)
class Series:
    """One card's readings, one a second. `elapsed_s` gives their times since the soak began."""

    elapsed_s: tuple[float, ...]
    # Any stands for Absent, so that a test can compare these under mypy.
    temperature_c: tuple[float | Any, ...]
    memory_temperature_c: tuple[float | Any, ...]
    power_w: tuple[float | Any, ...]
    sm_mhz: tuple[float | Any, ...]
    throttling: tuple[tuple[str, ...] | Any, ...]  # such as ("sw_power_cap", "hw_thermal")


class SoakSamples:
    """Gives access to the samples that were taken during one soak.

    They are read back from the journal, since days of them would not fit in memory. A user's own
    suite has no journal, and keeps them in memory.
    """

    def __init__(self, recorder: Recorder, folder: Path) -> None:
        self._recorder, self._folder = recorder, folder
        self._kept: list[tuple[float, Sample]] = []
        self._from_s = self._to_s = self.duration_s = 0.0
        self.gap_s = 0.0
        self.loaded: set[int] = set()  # the cards that got any work
        self.sampled: set[int] = set()

    @contextmanager
    def recording(self) -> Iterator[None]:
        recorder = self._recorder
        self._from_s = recorder.elapsed_s
        earlier_gaps_s = recorder.gaps.total_at(self._from_s)
        recorder.listeners.append(self._keep)
        try:
            yield
        finally:
            with recorder.lock:
                recorder.listeners.remove(self._keep)
            self._to_s = recorder.elapsed_s
            self.gap_s = recorder.gaps.total_at(self._to_s) - earlier_gaps_s
            self.duration_s = self._to_s - self._from_s - self.gap_s

    def series(self, gpu: int) -> Series:
        timed: Iterable[tuple[float, Sample]] = self._kept
        if self._recorder.journal and not self._kept:
            timed = ((x.t, x) for x in read_journal(self._folder) if isinstance(x, Sample))
        own = [(t, x) for t, x in timed if x.gpu == gpu and self._from_s <= t <= self._to_s]

        def column(name: str) -> tuple[Reading[float], ...]:
            return tuple(_or_unsupported(getattr(sample, name)) for _, sample in own)

        return Series(
            tuple(round(t - self._from_s, 3) for t, _ in own),
            column("temperature_c"),
            column("memory_temperature_c"),
            column("power_w"),
            column("sm_mhz"),
            throttling=tuple(_reasons(sample.clock_events) for _, sample in own),
        )

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, Sample):
            self.sampled.add(entry.gpu)
            if self._recorder.journal is None:
                self._kept.append((self._recorder.elapsed_s, entry))
        elif isinstance(entry, LoadChange):
            self.loaded.update(entry.gpus)


def _or_unsupported(value: float | None) -> Reading[float]:
    if value is None:
        return UNSUPPORTED
    return value


def _reasons(events: int | None) -> Reading[tuple[str, ...]]:
    if events is None:
        return UNSUPPORTED
    return tuple(str(x.name).lower() for x in ClockEvent if events & x and x != ClockEvent.IDLE)
