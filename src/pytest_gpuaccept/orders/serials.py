"""Parses serial numbers from cells, which a spreadsheet may have reformatted or rounded."""

import re
from decimal import Decimal
from functools import lru_cache

from pytest_gpuaccept.record.errors import InputError

_SERIAL_DIGITS = 13  # NVIDIA's; older cards' begin with a 0, which Excel drops

_GROUPED = re.compile(r"(\d{1,4}(?:[ ,.'\u2019-]\d{3,5}){2,4}?)(?:[.,]00?)?")
_EXPONENT = re.compile(r"(?<![\w.])\d(?:[.,](\d+))?E\+?(\d\d)(?!\w)", re.IGNORECASE)
_RANGE = re.compile(
    r"\d{11}\s*(?:[-~\u2013\u2014]|\.{2,3}|to|thru|through)\s*\d{1,13}(?![\dA-Z])", re.IGNORECASE
)
_TOKEN = re.compile(r"[A-Z\d][A-Z\d-]*")
_PART_SERIAL = re.compile(r"(?!\d+[GT]B$)[A-Z\d][\w-]{6,}", re.IGNORECASE)
_WHOLE_FLOAT = re.compile(r"(?<=\d{9})[.,]00?(?!\d)")
_LABEL = re.compile(r"\bS/?N-?(?=\d{11})")


def serials_in(cell: str) -> list[str]:
    """Return each word of the cell that could be a serial.

    Raise InputError for a range of serials, or for one that a spreadsheet has rounded.
    """
    if cell.isascii() and cell.isdigit() and len(cell) >= 6:
        return [cell]  # nearly every cell
    grouped = len(cell) < 24 and _GROUPED.fullmatch(cell.lstrip("'"))
    if grouped:
        digits = re.sub(r"\D", "", grouped[1])
        if is_nvidia_serial(digits):
            return [digits]
    if _RANGE.search(cell):
        raise InputError(
            f"{cell[:60]!r} looks like a range. List each serial, with commas between them."
        )
    text = _LABEL.sub("", _WHOLE_FLOAT.sub("", _EXPONENT.sub(_written_out, cell))).upper()
    words = (word.strip("-") for word in _TOKEN.findall(text))
    return [word for word in words if len(word) >= 6 and sum(map(str.isdigit, word)) >= 4]


def part_serials_in(cell: str) -> list[str]:
    """Return the words that could be a drive's or an adapter's serial. It may have few digits."""
    words = re.split(r"[\s,;:/|()']+", _WHOLE_FLOAT.sub("", cell))
    return [word for word in words if _PART_SERIAL.fullmatch(word) and serial_key(word)]


@lru_cache(maxsize=1 << 14)  # each cell is asked about several times
def holds_nvidia_serial(cell: str) -> bool:
    """Whether the cell holds a GPU's serial. A rounded one counts, so that it is refused later."""
    try:
        return any(map(is_nvidia_serial, serials_in(cell)))
    except InputError:
        return True


def is_nvidia_serial(word: str) -> bool:
    return word.isdigit() and _SERIAL_DIGITS - 1 <= len(word) <= _SERIAL_DIGITS


def restored(serial: str) -> str:
    """Put back the leading zero that a spreadsheet dropped from a 13-digit GPU serial."""
    if is_nvidia_serial(serial):
        return serial.zfill(_SERIAL_DIGITS)
    return serial


@lru_cache(maxsize=1 << 16)  # a fleet asks for each serial some twenty times
def serial_key(serial: str | None) -> str:
    """Normalise a serial for comparison.

    Return "" for None, and for text with no digit or only zeros, such as "N/A" or "REDACTED".
    """
    key = re.sub(r"[\W_]", "", serial or "").upper().lstrip("0")
    return key if re.search(r"\d", key) else ""


def _written_out(number: re.Match[str]) -> str:
    if len(number[1] or "") < int(number[2]):
        raise InputError(
            f"the serial {number[0]} has lost digits: a spreadsheet rounded it. Use the original "
            "workbook, or format the column as text and enter the serials again."
        )
    return str(int(Decimal(number[0].replace(",", "."))))
