"""Gives a telemetry log's rows as a time series, rereading them from the file on each use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

from msgspec.structs import replace

from pytest_gpuaccept.record.card import ClockEvent, State
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import NOT_CAPTURED

from ..refusal import BadSeries
from ..snapshots import CardSnapshot, why_lost
from .cells import BadCell
from .layout import Layout
from .row_state import row_snapshot
from .samples import LoggedRow, SampleReader
from .table import CardRows, LogTable

_THERMAL = ClockEvent.SW_THERMAL | ClockEvent.HW_THERMAL
_BRAKES = ClockEvent.HW_SLOWDOWN | ClockEvent.POWER_BRAKE
# Only the series as a whole may be judged by these: its first row can be a glitch.
_SAMPLED = (set(Sample.__struct_fields__) & set(State.__struct_fields__)) - {"pcie_width"}


class SeriesLog:
    """A telemetry log with enough rows to be judged over time."""

    def __init__(
        self,
        table: LogTable,
        rows: Callable[[], Iterable[tuple[CardRows, list[str]]]],
        step_s: float | None,
    ) -> None:
        """Wrap the table from the first pass over a log. `rows` reads its rows from the file again.

        `step_s` is the interval that the log's nvidia-smi command asked for, if that is known.
        """
        layout = table.layout
        self._table, self._rows, self._step_s = table, rows, step_s
        self.tool = layout.tool
        self.cards = [_unsampled(row_snapshot(layout, card.first[0])) for card in table.cards]
        self.has_times = step_s is not None or layout.place("timestamp") is not None
        # The driver slows a card for heat long before its hardware does.
        self.shows_thermal_flags = _shows(layout, ClockEvent.SW_THERMAL)
        self.shows_brake_flags = _shows(layout, _BRAKES)
        self.first_unread = ""  # the first cell that could not be read; `rows` sets it

    def rows(self, gpus: Sequence[int]) -> Iterator[LoggedRow]:
        """Read the log again and yield every row. `gpus` gives the index of each of its cards."""
        reader = SampleReader(self._table, self._step_s or 1.0)
        yield from reader.read(self._rows(), dict(zip(self._table.cards, gpus, strict=True)))
        self.first_unread = reader.first_unread


def moments(table: LogTable) -> Iterator[list[CardSnapshot]]:
    """Yield the cards' snapshots from a log that has too few rows to be judged over time.

    The first list holds each card's first row, the second each card's second row, and so on.
    """
    for turn in range(max(card.count for card in table.cards)):
        rows = [card.first[turn] for card in table.cards if card.count > turn]
        yield list(_moments(table.layout, rows))


def _moments(layout: Layout, rows: list[list[str]]) -> Iterator[CardSnapshot]:
    for cells in rows:
        try:
            card, state = row_snapshot(layout, cells)
        except BadCell as error:
            raise BadSeries(f"has a row in which {error}", layout.command) from None
        flags = state.clock_events
        is_quiet = isinstance(flags, int) and not flags & (_THERMAL | _BRAKES)
        if is_quiet and not _shows(layout, ClockEvent.SW_THERMAL | _BRAKES):  # one may have been on
            state = replace(state, clock_events=NOT_CAPTURED)
        yield CardSnapshot(card, state)


def _unsampled(snapshot: CardSnapshot) -> CardSnapshot:
    card, state = snapshot
    if why_lost(state) is not None:
        return snapshot
    blank = dict.fromkeys((*_SAMPLED, "memory_used_mib"), NOT_CAPTURED)
    return CardSnapshot(card, replace(state, **blank))


def _shows(layout: Layout, flags: int) -> bool:
    logged = reduce(or_, (field.flag for _, field in layout.columns("flag")), 0)
    return logged & flags == flags
