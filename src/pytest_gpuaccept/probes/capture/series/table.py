"""Groups the rows under one header by card, and checks that they form a usable series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from operator import itemgetter

from pytest_gpuaccept.record.reading import Absent, known

from ..refusal import BadSeries
from .cells import BadCell, Memo, flags_of, is_readable, number_of, words_of
from .clock import Clock
from .fields import field_named
from .layout import Layout
from .row_state import row_snapshot

MOST_CARDS = 64
FEWEST_ROWS = 3  # of a card, for a series. Fewer are each judged as a dump is.
_ROWS_KEPT = 96
_MOST_IN_ONE_ANSWER = 16  # cards in a machine


@dataclass(eq=False)
class CardRows:
    """One card's rows: how many, the first few, and the last."""

    count: int = 0
    first: list[list[str]] = field(default_factory=list)
    last: list[str] = field(default_factory=list)

    def add(self, cells: list[str]) -> None:
        self.count += 1
        self.last = cells
        if self.count <= _ROWS_KEPT:
            self.first.append(cells)


class LogTable:
    """Collects the rows under one header of a telemetry log, by card."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.cards: list[CardRows] = []
        self.problem = ""  # with the first row
        self._keys = [at for at, _ in layout.columns("key")]
        host = layout.place("hostname")
        self._key: Callable[[Sequence[str]], object] = lambda _: ()
        if self._keys:
            places = list(self._keys)
            if host is not None:
                places.append(host)
            self._key = itemgetter(*places)
        self._time_at = layout.place("timestamp")
        sensors = layout.columns("sensor")
        self._numbers = [(at, Memo(partial(is_readable, column))) for at, column in sensors]
        self._by_key: dict[object, CardRows] = {}
        self._split, self._width = layout.split, len(layout.fields)

    def row(self, line: str) -> tuple[CardRows, list[str]] | None:
        """Return the line's card and cells, or None if it is not one of the table's rows."""
        cells = self._split(line)
        if len(cells) != self._width:
            if len(cells) < self._width or "".join(cells[self._width :]).strip():
                return None
            cells = cells[: self._width]
        card = self._by_key.get(self._key(cells))
        if card is None:
            card = self._card_of_new(cells)
        elif not self._keys and card.first and not self._looks_like(cells, card.first[0]):
            return None
        return None if card is None else (card, cells)

    def is_cut_short(self, cells: list[str]) -> bool:
        """Whether an unterminated last line was cut off, judging by its last cell."""
        end = cells[-1].strip()
        earlier = [card.last[-1].strip() for card in self.cards if card.last]
        return end not in earlier and any(each.startswith(end) for each in earlier)

    def settle(self) -> None:
        """Assign the rows to cards once all are read. Raise BadSeries if the log is unusable."""
        self.cards = [card for card in self.cards if card.count]
        if not self.cards:
            self._refuse(f"has a header row, but {self.problem or 'no readings under it'}")
        if len({self.layout.cell(card.first[0], "hostname") for card in self.cards}) > 1:
            self._refuse("has rows of several machines, under hostname")
        for card in self.cards:
            self._refuse_columns_that_disagree(card.first[0])
        if not self._keys:
            self._tell_cards_apart(self.cards[0])
        times_s = self._times_s(self.cards[0].first)
        backwards = sum(later < earlier for earlier, later in pairwise(times_s))
        if backwards > max(1, len(times_s) // 2):
            self._refuse("runs backwards in time: sort it with the oldest row first")

    def _card_of_new(self, cells: list[str]) -> CardRows | None:
        """Find or add the card for a row whose index, UUID or other identifiers are new.

        The row may still be of a known card, since a lost card shows errors in place of some
        identifiers. Return None if the row is blank or invalid.
        """
        try:
            if not "".join(cells).strip():
                return None
            row_snapshot(self.layout, cells)
            self._times_s([cells])
        except BadCell as error:
            self.problem = self.problem or f"in the row under it {error}"
            return None
        card = next((x for x in self.cards if x.first and self._is_same(cells, x.first[0])), None)
        if card is None:
            if len(self.cards) == MOST_CARDS:
                self._refuse(f"is too large: the limit is {MOST_CARDS} cards in a log")
            card = CardRows()
            self.cards.append(card)
        self._by_key[self._key(cells)] = card
        return card

    def _is_same(self, cells: list[str], first: list[str]) -> bool:
        """Whether two rows are of one card. UUID and address outrank the index, which varies."""
        layout = self.layout
        if layout.cell(cells, "hostname") != layout.cell(first, "hostname"):
            return False
        same = {}
        for at, column in layout.columns("key"):
            if known(words_of(cells[at])) and known(words_of(first[at])):
                same[column.name] = cells[at].strip() == first[at].strip()
        if "uuid" in same or "pci.bus_id" in same:
            same.pop("index", None)
        return bool(same) and all(same.values())

    def _looks_like(self, cells: list[str], first: list[str]) -> bool:
        """Whether the cells are a data row, in a log that has no column to identify the card.

        `first` is the log's first data row.
        """
        if not "".join(cells).strip():
            return False
        if self._time_at is not None:
            return cells[self._time_at].lstrip()[:1].isdecimal()
        if self._numbers:
            return all(is_number[cells[at]] for at, is_number in self._numbers)
        if len(cells) == 1:
            return cells == first
        return not any(field_named(cell.partition("[")[0]) for cell in cells)  # the header again

    def _tell_cards_apart(self, rows: CardRows) -> None:
        """Decide whether rows that name no card are one card over time, or several at once.

        Raise BadSeries if they may be several cards over time.
        """
        layout, times_s = self.layout, self._times_s(rows.first)
        stated = {layout.cell(cells, "count") for cells in rows.first}
        if rows.count == 1 or stated == {"1"}:
            return
        if times_s:
            is_one_answer = max(times_s) - min(times_s) < 1
        else:
            is_one_answer = not layout.columns("sensor", "flag") or stated == {str(rows.count)}
        if is_one_answer and rows.count <= _MOST_IN_ONE_ANSWER:
            self.cards = [CardRows(1, [cells], cells) for cells in rows.first]
            return
        names = {layout.cell(cells, "name") for cells in rows.first}
        if not times_s or len(names) > 1 or _come_in_bursts(times_s):
            self._refuse(
                "has no index, uuid or pci.bus_id column to say which card each row is for"
            )

    def _refuse_columns_that_disagree(self, cells: list[str]) -> None:
        seen: dict[str, object] = {}
        for at, column in enumerate(self.layout.fields):
            if column is None:
                continue
            value: object = words_of(cells[at])
            if column.role == "sensor":
                value = number_of(column, cells[at])
            elif column.role == "flag":
                value = flags_of(column, cells[at])
            if not isinstance(value, Absent) and seen.setdefault(column.name, value) != value:
                self._refuse(f"has two columns of {column.name}, with different values")

    def _times_s(self, rows: list[list[str]]) -> list[float]:
        at = self._time_at
        if at is None:
            return []
        clock = Clock(rows[0][at])
        times_s = [clock.seconds(rows[0][at])]
        for cells in rows[1:]:
            try:
                times_s.append(clock.seconds(cells[at]))
            except BadCell:
                continue  # the second pass counts it
        return times_s

    def _refuse(self, why: str) -> None:
        raise BadSeries(why, self.layout.command)


def _come_in_bursts(times_s: list[float]) -> bool:
    """Whether rows come in equal groups with pauses between, as those of several cards do."""
    gaps_s = [later - earlier for earlier, later in pairwise(times_s)]
    for cards in range(2, min(_MOST_IN_ONE_ANSWER, len(gaps_s)) + 1):
        pauses_s = gaps_s[cards - 1 :: cards]
        within_s = sorted(x for at, x in enumerate(gaps_s, 1) if at % cards)
        if min(pauses_s) > 2 * within_s[len(within_s) * 9 // 10] and min(pauses_s) > 0:
            return True
    return False
