"""Writes an .xlsx file in which text is never a formula, a number or a date.

openpyxl makes the workbook, its styles and its headings. The tables' rows are put in as XML here,
since openpyxl would spend a third of a large fleet's time on them.
"""

import io
import textwrap
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.formatting.rule import CellIsRule
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from pytest_gpuaccept.reports.destination import WORKBOOK_MARK
from pytest_gpuaccept.reports.words import clip, printable

Row = Sequence[object]
_TINTS = {"pass": "D5EDDC", "fail": "F8D0CC", "incomplete": "DCE6F6"}
_LONGEST_TEXT = 2000
_LINE_POINTS = 15
_END_OF_ROWS = b"</sheetData>"


class Spreadsheet:
    """Builds an .xlsx workbook, one sheet at a time."""

    def __init__(self, creator: str) -> None:
        self._book = Workbook(write_only=True)
        self._book.properties.creator = creator
        self._tables: list[tuple[Any, list[bytes]]] = []  # each sheet with the XML of its rows

    def add_pairs(self, title: str, pairs: Iterable[tuple[str, str]]) -> None:
        sheet = self._new_sheet(title, [28, 100])
        for name, text in pairs:
            sheet.append([_wrapped(sheet, name, bold=True), _wrapped(sheet, text, bold=False)])

    def add_table(self, title: str, widths: Mapping[str, int], rows: Iterable[Row]) -> None:
        """Add a sheet whose heading stays in view, filters the rows, and prints on each page."""
        sheet = self._new_sheet(title, widths.values())
        sheet.freeze_panes = "B2"
        sheet.print_title_rows = "1:1"
        heading_lines = max(len(textwrap.wrap(name, width - 2)) for name, width in widths.items())
        sheet.row_dimensions[1].height = _LINE_POINTS * heading_lines
        sheet.append([_wrapped(sheet, name, bold=True) for name in widths])
        of_numbers: Any = WriteOnlyCell(sheet)
        of_numbers.alignment = Alignment(horizontal="left")  # under its heading, as text is
        style = of_numbers.style_id
        letters = [get_column_letter(number) for number in range(1, len(widths) + 1)]
        lines = [_row_xml(number, letters, row, style) for number, row in enumerate(rows, 2)]
        self._tables.append((sheet, lines))
        last_row = len(lines) + 1
        sheet.auto_filter.ref = f"A1:{letters[-1]}{last_row}"
        if "Verdict" in widths:
            letter = letters[list(widths).index("Verdict")]
            _tint_verdicts(sheet, f"{letter}1:{letter}{last_row}")

    def content(self) -> bytes:
        frame, whole = io.BytesIO(), io.BytesIO()
        self._book.save(frame)
        rows = {sheet.path.lstrip("/"): lines for sheet, lines in self._tables}
        with (
            zipfile.ZipFile(frame) as parts,
            zipfile.ZipFile(whole, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.comment = WORKBOOK_MARK
            for name in parts.namelist():
                head, end_of_rows, tail = parts.read(name).partition(_END_OF_ROWS)
                with archive.open(name, "w") as part:
                    part.writelines([head, *rows.get(name, ()), end_of_rows, tail])
        return whole.getvalue()

    def _new_sheet(self, title: str, widths: Iterable[int]) -> Any:
        sheet = self._book.create_sheet(title)
        for number, width in enumerate(widths, 1):
            sheet.column_dimensions[get_column_letter(number)].width = width
        sheet.page_setup.orientation = "landscape"
        sheet.page_setup.fitToHeight = 0
        sheet.page_margins.left = sheet.page_margins.right = 0.3
        sheet.sheet_properties.pageSetUpPr.fitToPage = True
        return sheet


def _row_xml(number: int, letters: Sequence[str], row: Row, number_style: int) -> bytes:
    cells = []
    for letter, value in zip(letters, row, strict=True):
        if isinstance(value, int | float):
            cells.append(f'<c r="{letter}{number}" s="{number_style}"><v>{value}</v></c>')
        elif value:
            text = escape(_text(str(value)), quote=False)
            cells.append(f'<c r="{letter}{number}" t="inlineStr"><is><t>{text}</t></is></c>')
    return f'<row r="{number}">{"".join(cells)}</row>'.encode()


def _wrapped(sheet: Any, text: str, *, bold: bool) -> Any:
    cell = WriteOnlyCell(sheet, _text(text))
    cell.data_type = "s"  # openpyxl makes a formula of text that begins with "="
    cell.font = Font(name="Calibri", size=11, bold=bold)
    cell.alignment = Alignment(wrap_text=True, vertical="top")
    return cell


def _text(text: str) -> str:
    return clip(printable(text), _LONGEST_TEXT)


def _tint_verdicts(sheet: Any, cells: str) -> None:
    for verdict, tint in _TINTS.items():
        fill = PatternFill(bgColor=tint)
        rule = CellIsRule("equal", [f'"{verdict}"'], fill=fill)  # type: ignore[no-untyped-call]
        sheet.conditional_formatting.add(cells, rule)
