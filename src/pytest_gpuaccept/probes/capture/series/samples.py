"""Turns a telemetry log's rows into samples, of which about one a second per card is judged."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import getitem, itemgetter, or_
from typing import Any, NamedTuple

from pytest_gpuaccept.record.card import ClockEvent, State
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import known

from .cells import BadCell, Memo, flags_of, number_of, words_of
from .clock import Clock
from .fields import FIELDS, Field
from .layout import Layout
from .row_state import row_snapshot
from .table import FEWEST_ROWS, CardRows, LogTable

_LEAST_STEP_S = 0.9  # the rules count samples as seconds
COUNTERS_EVERY_S = 10.0  # as in a live run
_STATES_KEPT = 200  # of each card
_HOTTEST_CREDIBLE_C = 150  # a card shuts down long before; a failed read gives 255 or 511
_POWER_BRAKE = int(ClockEvent.POWER_BRAKE)  # a finding even if it shows once


class LoggedRow(NamedTuple):
    """One row of a telemetry log, parsed. `sample.t` is in seconds from the log's start."""

    sample: Sample
    is_judged: bool = True  # else it came too soon after the last, and is only plotted
    state: State | None = None  # where more has changed than a sample holds


@dataclasses.dataclass
class _Progress:
    """What SampleReader remembers of one card from one row of a telemetry log to the next."""

    gpu: int
    last: list[str]
    time_s: float = -1.0
    shift_s: float = 0.0
    judged_s: float = -math.inf
    state_s: float = 0.0
    state_cells: object = None
    counter_cells: object = None
    blanks: int = -1
    states: dict[object, State] = dataclasses.field(default_factory=dict)


class SampleReader:
    """Turns a telemetry log's rows into samples, and into full states where those change."""

    def __init__(self, table: LogTable, step_s: float) -> None:
        """Prepare to read a table. `step_s` is the time between rows if it has no timestamps."""
        layout = self._layout = table.layout
        self._step_s = step_s
        self.first_unread = ""  # the first cell that could not be read
        first = table.cards[0].first[0]
        columns = _sensor_columns(layout, first)
        self._names = [field.sensor for _, field in columns]
        self._sensor_cells = _picker([at for at, _ in columns])
        self._sensors = [Memo(partial(self._sensor, field)) for _, field in columns]
        self._flag_cells = _picker([at for at, _ in layout.columns("flag")])
        self._flags = Memo(self._events)
        self._state_cells = _picker([at for at, _ in layout.columns("state")])
        self._counter_cells = _picker([at for at, _ in layout.columns("counter")])
        self._used_at = layout.place("memory.used")
        self._used_mib = Memo(partial(self._sensor, FIELDS["memory.used"]))
        self._time_at = layout.place("timestamp")
        self._clock = Clock("")
        self._start_s = 0.0
        self._least_step_s = _LEAST_STEP_S
        if self._time_at is not None:
            self._clock = Clock(first[self._time_at])
            self._start_s = self._clock.seconds(first[self._time_at])
        duration_s = self._duration_s(table.cards[0])
        if duration_s < FEWEST_ROWS:  # what lasts for half of so short a log counts as lasting
            self._least_step_s = duration_s / (2 * FEWEST_ROWS)

    def read(
        self, rows: Iterable[tuple[CardRows, list[str]]], gpus: Mapping[CardRows, int]
    ) -> Iterator[LoggedRow]:
        progress = {card: _Progress(gpu, card.last) for card, gpu in gpus.items()}
        names, sensors, sensor_cells = self._names, self._sensors, self._sensor_cells
        for card, cells in rows:
            so_far = progress[card]
            time_s = self._time_s(so_far, cells)
            values = list(map(getitem, sensors, sensor_cells(cells)))
            readings: dict[str, Any] = dict(zip(names, values, strict=False))
            events = self._flags[self._flag_cells(cells)]
            is_judged = time_s - so_far.judged_s >= self._least_step_s
            if is_judged or (events or 0) & _POWER_BRAKE:
                is_judged, so_far.judged_s = True, time_s
            if self._used_at is not None and self._used_mib[cells[self._used_at]] == 0:
                readings["utilization_percent"] = 0  # some drivers show 100% after work has ended
            sample = Sample(t=time_s, gpu=so_far.gpu, clock_events=events, **readings)
            try:
                state = self._new_state(so_far, cells, values.count(None))
            except BadCell as error:
                self._note_unread(error)
                continue
            yield LoggedRow(sample, is_judged, state)

    def _new_state(self, so_far: _Progress, cells: list[str], blanks: int) -> State | None:
        """Return the card's full state if it has changed, and otherwise None.

        A sensor that goes blank counts as a change, since the card may be lost. A change in the
        counters alone is reported only every COUNTERS_EVERY_S, and in the last row.
        """
        state_cells = self._state_cells(cells)
        if state_cells == so_far.state_cells and blanks == so_far.blanks:
            is_due = so_far.time_s - so_far.state_s >= COUNTERS_EVERY_S or cells == so_far.last
            if not is_due or self._counter_cells(cells) == so_far.counter_cells:
                return None
        # A laptop's power limit changes all the time, among a few values.
        key = (state_cells, self._counter_cells(cells))
        state = None if blanks > so_far.blanks else so_far.states.get((key, blanks))
        if state is None:
            state = row_snapshot(self._layout, cells).state
            if len(so_far.states) < _STATES_KEPT and blanks == so_far.blanks:
                so_far.states[key, blanks] = state
        so_far.state_cells, so_far.counter_cells = key
        so_far.blanks, so_far.state_s = blanks, so_far.time_s
        return state

    def _time_s(self, so_far: _Progress, cells: list[str]) -> float:
        """Return the row's time. It goes on rising where the machine's clock was put back."""
        if self._time_at is None:
            time_s = so_far.time_s + self._step_s if so_far.time_s >= 0 else 0.0
        else:
            try:
                time_s = self._clock.seconds(cells[self._time_at]) - self._start_s + so_far.shift_s
            except BadCell as error:
                self._note_unread(error)
                time_s = so_far.time_s
            if time_s <= so_far.time_s or time_s < 0:
                time_s = self._after_a_step_back(so_far, time_s)
        so_far.time_s = time_s
        return time_s

    def _after_a_step_back(self, so_far: _Progress, time_s: float) -> float:
        back_s, period_s = so_far.time_s - time_s, self._clock.period_s
        if not self._clock.has_seconds and back_s < 60:  # a spreadsheet kept only the minute
            return so_far.time_s + 1
        if back_s < 1:
            return max(so_far.time_s, 0.0)
        step_s = back_s + 1
        if period_s and back_s > period_s / 2:  # the clock wrapped around, as at midnight
            step_s = period_s
        so_far.shift_s += step_s
        return time_s + step_s

    def _duration_s(self, card: CardRows) -> float:
        """Return the seconds that a card's rows span in the log.

        If the timestamps cannot tell, return FEWEST_ROWS as a number of seconds: that is the
        shortest span that does not count as a short log.
        """
        if self._time_at is None:
            return card.count * self._step_s
        try:
            duration_s = self._clock.seconds(card.last[self._time_at]) - self._start_s
        except BadCell:
            return FEWEST_ROWS
        is_sure = self._clock.has_seconds and not self._clock.period_s and duration_s >= 0
        return duration_s if is_sure else FEWEST_ROWS

    def _sensor(self, field: Field, cell: str) -> float | tuple[int] | None:
        try:
            number = number_of(field, cell)
        except BadCell as error:
            self._note_unread(error)
            return None
        if number is None or (number == 0 and field.sensor in ("memory_temperature_c", "pcie_gen")):
            return None
        if field.sensor.endswith("temperature_c") and number > _HOTTEST_CREDIBLE_C:
            return None
        if field.sensor == "fans_percent":
            return (round(number),)
        return number if field.unit == "W" else round(number)

    def _events(self, cells: Sequence[str]) -> int | None:
        fields = (field for _, field in self._layout.columns("flag"))
        try:
            flags = [flags_of(field, cell) for field, cell in zip(fields, cells, strict=True)]
        except BadCell as error:
            self._note_unread(error)
            return None
        read = [each for each in flags if each is not None]
        return reduce(or_, read) if read else None

    def _note_unread(self, error: BadCell) -> None:
        self.first_unread = self.first_unread or str(error)


def _sensor_columns(layout: Layout, first: list[str]) -> list[tuple[int, Field]]:
    """Choose one column for each sensor, where a log may have several that report it.

    A column with a value in the first row is preferred, and then the earliest in FIELDS.
    """
    columns = sorted(layout.columns("sensor"), key=lambda x: known(words_of(first[x[0]])) is None)
    return list({field.sensor: (at, field) for at, field in reversed(columns)}.values())


def _picker(places: list[int]) -> Callable[[list[str]], tuple[str, ...]]:
    """Return a function that takes these cells from a row, as a tuple of any length."""
    if len(places) > 1:
        return itemgetter(*places)
    if places:
        return lambda cells: (cells[places[0]],)
    return lambda _: ()
