"""Finds the header rows of nvidia-smi's logs among the other lines of a file."""

import re
from functools import lru_cache

from . import dmon, query_csv
from .fields import FIELDS
from .layout import Layout

_LONGEST_LINE = 20_000
_FIELD_WORD = re.compile(
    "temp|power|pwr|clock|clk|util|mem|fan|pci|ecc|fabric|retired|remapped|name|uuid|serial"
    "|version|recovery|reset|mig|inforom|compute|viol|fb",
    re.I,
)
_DOTTED_HEADING = re.compile(r", [a-z_]+\.[a-z]")
_CSV_START = re.compile(rf"(?:{'|'.join(map(re.escape, FIELDS))})(?: \[[^]]*\])?, ")
_NUMERIC_CELL = re.compile(r"(?:^|,) *\d")


def layout_of(line: str) -> Layout | None:
    """Return the columns' layout if the line holds a header row of nvidia-smi's, and else None."""
    if "<" in line or "=" in line or len(line) > _LONGEST_LINE:
        return None
    line = _without_cut_off_row(line)
    if ":" in line or not _FIELD_WORD.search(line):
        return None
    return _parse(line)


def _without_cut_off_row(line: str) -> str:
    """Remove the start of a row from before a header row.

    A crash cuts a log off in the middle of a row. A logger that is then started with `>>` writes
    its header on the same line, and its columns may differ from the earlier ones.
    """
    start = line.find("#")  # as dmon's header begins
    if start < 0 and _DOTTED_HEADING.search(line):
        heading = _CSV_START.search(line)
        if heading:
            start = heading.start()
    if start > 0 and _NUMERIC_CELL.search(line, 0, start):
        return line[start:]
    return line


@lru_cache(256)
def _parse(line: str) -> Layout | None:
    return dmon.dmon_layout(line) or query_csv.csv_layout(line)
