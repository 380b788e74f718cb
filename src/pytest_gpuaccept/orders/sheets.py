"""A CSV file or an Excel workbook, as rows of text."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pytest_gpuaccept.input_text import read_bytes, read_text
from pytest_gpuaccept.record.errors import InputError

from .headings import role_of

MAX_FILE_BYTES = 4 * 2**20
MAX_UNPACKED_BYTES = 32 * 2**20
MAX_CELLS = 1_000_000
UNSAVED_FORMULA = "=?"  # stands for a formula that no spreadsheet has worked out yet

_DELIMITERS = ",;\t|"
_SAMPLED_ROWS = 200
_LAST_LINE = "\x03"  # comes out as a row of its own unless a quote is left open
_SAVE_AGAIN = "Save it from the spreadsheet as .xlsx or CSV, with no password."


class SheetRow(NamedTuple):
    """A row that is not empty. A merged cell has its text in its first cell only."""

    number: int
    cells: tuple[str, ...]

    @property
    def is_lone(self) -> bool:
        """Whether it has at most one filled cell, as titles and footers do."""
        return sum(map(bool, self.cells)) <= 1

    def cell(self, column: int | None) -> str:
        if column is None or column >= len(self.cells):
            return ""
        return self.cells[column]


class Sheet(NamedTuple):
    name: str  # empty for CSV
    rows: list[SheetRow]

    def place(self, row: SheetRow) -> str:
        if self.name:
            return f"sheet {self.name!r}, row {row.number}"
        return f"line {row.number}"


def read_sheets(path: Path) -> list[Sheet]:
    """Read a CSV or .xlsx file. Its content decides which, since file names often mislead."""
    data = read_bytes(path, max_bytes=MAX_FILE_BYTES, what="packing list")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old .xls workbook, or has a password. {_SAVE_AGAIN}")
    if data.startswith(b"PK"):
        return _workbook(path, data)
    text = read_text(path, max_bytes=MAX_FILE_BYTES, what="packing list")
    if re.match(r"\s*<(\?xml|!doctype|html|table)", text, re.IGNORECASE):
        raise InputError(f"{path} is a web page or XML. {_SAVE_AGAIN}")
    try:
        return [Sheet("", _tidy(path, _csv_rows(text)))]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}.") from None


def _csv_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    text = text.replace("\0", "")
    declared = re.match(r'"?sep=(\S|\t)', text, re.IGNORECASE)
    sample = "\n".join(text.split("\n", _SAMPLED_ROWS)[:_SAMPLED_ROWS])[: 2**16]
    if declared:
        delimiter = declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fit(sample, candidate))
    lines = io.StringIO(f"{text}\n{_LAST_LINE}")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        if cells == [_LAST_LINE]:
            return
        if cells and cells[-1].endswith(_LAST_LINE):
            raise csv.Error(f"the quote that opens on line {number} is never closed")
        if number > 1 or not declared:
            yield number, cells
        number = reader.line_num + 1


def _fit(sample: str, delimiter: str) -> tuple[int, int]:
    """Score a CSV delimiter by the known headings that it yields, then by rows of equal width."""
    rows = [row for row in csv.reader(io.StringIO(sample), delimiter=delimiter) if len(row) > 1]
    headings = [{role_of(cell) for cell in row} - {None} for row in rows]
    widths = Counter(map(len, rows))
    return max(map(len, headings), default=0), max(widths.values(), default=0)


def _workbook(path: Path, data: bytes) -> list[Sheet]:
    import openpyxl  # slow to import, and most runs have no workbook

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # zipfile never unpacks more than the size that an entry declares.
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, the limit for a "
                    "packing list. Save only the sheet of serial numbers."
                )
            parts = (name for name in archive.namelist() if "worksheets/" in name)
            has_formulas = any(re.search(rb"[<:]f[ >]", archive.read(name)) for name in parts)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that do not matter here
            load = partial(openpyxl.load_workbook, read_only=True)
            book = load(io.BytesIO(data), data_only=True)
            written = load(io.BytesIO(data)) if has_formulas else None
            return [
                Sheet(x.title, _tidy(path, enumerate(_values(x, written), start=1)))
                for x in book.worksheets
                if x.sheet_state == "visible"
            ]
    except InputError:
        raise
    except Exception as error:  # openpyxl lets out whatever its parsers raise
        raise InputError(f"{path} is not a whole .xlsx workbook. {_SAVE_AGAIN}") from error


def _values(sheet: Any, written: Any) -> Iterator[Iterable[object]]:
    """Yield the rows' values. `written` is the workbook with its formulas, if it has any."""
    sheet.reset_dimensions()  # often written wrongly
    if written is None:
        yield from sheet.iter_rows(values_only=True)
        return
    formulas = written[sheet.title]
    formulas.reset_dimensions()
    for cells, sources in zip(sheet.iter_rows(), formulas.iter_rows(), strict=True):
        yield (_saved_value(cell, source) for cell, source in zip(cells, sources, strict=True))


def _saved_value(cell: Any, source: Any) -> object:
    """Return a cell's value, or UNSAVED_FORMULA if it is a formula with no saved result."""
    # A formula that came to empty text is saved as text, and not as type "n".
    if (cell.value, cell.data_type, source.data_type) == (None, "n", "f"):
        return UNSAVED_FORMULA
    return cell.value


def _tidy(path: Path, numbered: Iterable[tuple[int, Iterable[object]]]) -> list[SheetRow]:
    rows, count = [], 0
    for number, values in numbered:
        cells = tuple(map(_text, values))
        count += len(cells)
        if count > MAX_CELLS or number > 2**20:
            raise InputError(f"{path}: a packing list can have at most {MAX_CELLS:,} cells.")
        if any(cells):
            rows.append(SheetRow(number, cells))
    return rows


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and abs(value) >= 10**15:
        return f"{value:.14E}"  # Excel keeps 15 digits, and pads the rest with zeros
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    if not text.isascii():
        visible = (char for char in text if unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKC", "".join(visible))
    return text.replace("_x000D_", "").strip()  # how Excel writes a carriage return
