"""Streams through a file once, to separate its telemetry series and gpu-burn output from the rest.

Those two can be too large to hold in memory.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path

from pytest_gpuaccept.input_text import read_line_blocks, read_text
from pytest_gpuaccept.probes.kernel_log import COLOUR

from .messages import is_message
from .refusal import MAX_BYTES, MOST_LINES, BadSeries, Unreadable
from .series import dmon, query_csv
from .series.headers import layout_of
from .series.layout import Layout
from .series.log import SeriesLog, moments
from .series.table import FEWEST_ROWS, CardRows, LogTable
from .snapshots import CardSnapshot
from .tools.gpu_burn import BurnRun, GpuBurnReader

MAX_SERIES_BYTES = 4 * 2**30
_MOST_HEADERS = 16  # different ones: the file is read once more for each
_OF_GPU_BURN = re.compile(r"proc.d:|Burning for|Tested \d+ GPUs|Initialized device|n.t init ")
_INTERVAL = re.compile(
    r"nvidia-smi.*?(?:dmon.* (?:-d|--delay)|query-gpu.* (?:-l|--loop)(-?ms)?)[ =]?(\d{1,6})\b"
)
_NUMERIC_ROW = re.compile(
    r"(?:[^,;\t]*[,;\t])+ *-?\d[\d.,]* ?\S{0,3} *(?:[,;\t].*)?|(?: +[\d:-]+){4,} *"
)
_KMSG_RECORD = re.compile(r"\d+,\d+,\d+,[-c+][^;]{0,40};")  # it begins like a row of numbers


@dataclass
class LongFile:
    """One file, split into its telemetry series, its gpu-burn runs and the remaining text."""

    text: str  # the remaining lines
    line_numbers: Sequence[int] | None = None  # of those lines, where any were taken out
    series: list[SeriesLog] = field(default_factory=list)
    moments: list[list[CardSnapshot]] = field(default_factory=list)  # too few rows for a series
    burns: list[BurnRun] = field(default_factory=list)
    driver_versions: list[str] = field(default_factory=list)
    refusals: list[BadSeries] = field(default_factory=list)

    @property
    def has_readings(self) -> bool:
        return bool(self.series or self.moments or self.burns)


def read_long_file(path: Path) -> LongFile:
    whole = partial(read_text, path, max_bytes=MAX_BYTES, what="capture", unpack=True)
    blocks: Callable[[], Iterable[str]]
    if path.is_file():
        blocks = partial(read_line_blocks, path, max_bytes=MAX_SERIES_BYTES, what="capture")
    else:  # a pipe can be read only once
        whole = lru_cache(whole)  # type: ignore[assignment]
        blocks = lambda: [whole()]  # noqa: E731
    scan = _Scan(blocks)
    found = scan.run()
    if found.has_readings:
        return found
    return LongFile(whole(), refusals=found.refusals)


class _Scan:
    def __init__(self, blocks: Callable[[], Iterable[str]]) -> None:
        self._blocks = blocks
        self._found = LongFile("")
        self._tables: dict[Layout, LogTable] = {}
        self._steps_s: dict[Layout, float | None] = {}
        self._table: LogTable | None = None  # the one whose header came last
        self._step_s: float | None = None  # that the last command asked for
        self._burn: GpuBurnReader | None = None
        self._rest: list[str] = []
        self._numbers = array("L")
        self._rest_size = 0
        self._messages: set[str] = set()
        self._number = 0  # of the last line that was read

    def run(self) -> LongFile:
        for block in self._blocks():
            if self._burn is None and _OF_GPU_BURN.search(block):
                self._burn = GpuBurnReader()
            self._read_block(block)
            if self._rest_size > MAX_BYTES or len(self._rest) > MOST_LINES:
                return self._refuse_oversized_text()
        found = self._found
        for table in self._tables.values():
            try:
                self._add(table)
            except BadSeries as refusal:
                found.refusals.append(refusal)
        found.burns = self._burn.runs if self._burn else []
        if found.has_readings:
            found.text, found.line_numbers = "\n".join(self._rest), self._numbers
        else:
            self._suspect_rows_without_header()
        return found

    def _read_block(self, block: str) -> None:
        *lines, unended = block.split("\n")
        for number, line in enumerate(lines, self._number + 1):
            row = self._table.row(line) if self._table else None
            if row:
                row[0].add(row[1])
            else:
                self._take_other(number, line)
        self._number += len(lines)
        if unended:
            row = self._table.row(unended) if self._table else None
            if not row or not self._table or self._table.is_cut_short(row[1]):
                self._take_other(self._number + 1, unended)
            else:
                row[0].add(row[1])
                self._number += 1

    def _take_other(self, number: int, line: str) -> None:
        try:
            layout = layout_of(line)
        except BadSeries as refusal:
            self._found.refusals[:1] = self._found.refusals[:1] or [refusal]
            self._table, layout = None, None
        if layout:
            self._begin(layout)
        elif not self._is_of_a_long_log(line):
            self._rest.append(line)
            self._numbers.append(number)
            self._rest_size += len(line) + 1
            if "nvidia-smi" in line:
                self._note_interval(line)

    def _note_interval(self, command: str) -> None:
        """Remember the time between readings, if this nvidia-smi command asks for one."""
        asked = _INTERVAL.search(command[:2000])
        if asked:
            units_per_s = 1000 if asked[1] else 1
            self._step_s = int(asked[2]) / units_per_s or None

    def _is_of_a_long_log(self, line: str) -> bool:
        if self._burn and self._burn.take(COLOUR.sub("", line)):
            return True
        if self._table is None:
            return False
        if not line.strip(' \t,;"') or dmon.is_units_row(line) or line in self._messages:
            return True
        if is_message(line):  # nvidia-smi says it again each second
            self._messages.add(line)
        return False

    def _begin(self, layout: Layout) -> None:
        if layout not in self._tables:
            if len(self._tables) == _MOST_HEADERS:
                raise Unreadable(
                    f"is too large: the limit is {_MOST_HEADERS} different header rows"
                )
            self._tables[layout], self._steps_s[layout] = LogTable(layout), self._step_s
        self._table, self._step_s = self._tables[layout], None

    def _add(self, table: LogTable) -> None:
        table.settle()
        layout, found = table.layout, self._found
        if max(card.count for card in table.cards) < FEWEST_ROWS:
            found.moments += list(moments(table))
        else:
            rows = partial(_rows_of, table, self._blocks, self._number)
            found.series.append(SeriesLog(table, rows, self._steps_s[layout]))
        found.driver_versions.append(layout.cell(table.cards[0].first[0], "driver_version"))

    def _refuse_oversized_text(self) -> LongFile:
        """Stop reading a file that has too much text besides its telemetry and gpu-burn output.

        Raise an error with the likely reason. If the file has neither telemetry nor gpu-burn
        output, return what was found, and leave the refusal to the reader of plain text.
        """
        self._suspect_rows_without_header()
        if self._found.refusals:
            raise self._found.refusals[0]
        if any(table.cards for table in self._tables.values()) or self._burn:
            limits = f"{MAX_BYTES >> 20} MiB or {MOST_LINES:,} lines"
            raise Unreadable(f"is too large: apart from its time series, the limit is {limits}")
        return self._found

    def _suspect_rows_without_header(self) -> None:
        lines = [line[:2000] for line in self._rest[:20] if line.strip()]
        rows = [line for line in lines if _NUMERIC_ROW.fullmatch(f" {line}")]
        rows = [row for row in rows if not _KMSG_RECORD.match(row)]
        if len(rows) * 2 > len(lines) and not self._tables and not self._found.refusals:
            is_dmon = not re.search("[,;\t]", rows[0])
            command = dmon.COMMAND if is_dmon else query_csv.COMMAND
            why = "has rows of numbers, but no header row of nvidia-smi's to say what they are"
            self._found.refusals.append(BadSeries(why, command))


def _rows_of(
    table: LogTable, blocks: Callable[[], Iterable[str]], line_count: int
) -> Iterator[tuple[CardRows, list[str]]]:
    """Read a table's rows again, up to the same line: the log may still be growing."""
    lines = chain.from_iterable(block.removesuffix("\n").split("\n") for block in blocks())
    is_under_header = False
    for line in islice(lines, line_count):
        row = table.row(line) if is_under_header else None
        if row:
            yield row
            continue
        try:
            layout = layout_of(line)
        except BadSeries:
            is_under_header = False
        else:
            if layout:
                is_under_header = layout == table.layout
