"""Parses one cell of a telemetry log, as nvidia-smi wrote it or a spreadsheet saved it again."""

import re
from collections.abc import Callable
from typing import Generic, TypeVar
from xml.etree.ElementTree import Element

from pytest_gpuaccept.record.reading import Absent, Reading

from ..values import Fields
from .fields import ALL_FLAGS, Field

K = TypeVar("K")
V = TypeVar("V")

_MOST_REMEMBERED = 50_000
_NO_READING = ("", "-", "#n/a", "nan", "null", "none")
_NUMBER = re.compile(r"([-+]?\d{1,20}(?:[.,]\d{1,20})?(?:[eE][-+]0?\d)?) ?(\D{0,4})")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
# nvidia-smi gives watts two decimals, and all else none, so three digits are thousands.
_THOUSANDS = re.compile(r"([1-9]\d{0,2}([.,])\d{3}(?:\2\d{3})*)(?![\deE])(.*)")
_MASK = re.compile(r"0x[0-9a-f]{1,16}", re.I)


class BadCell(ValueError):
    """Raised for a cell that is neither a valid value nor words such as "N/A"."""


class Memo(dict[K, V], Generic[K, V]):
    """Remembers a function's results: a log repeats few values."""

    def __init__(self, function: Callable[[K], V], most: int = _MOST_REMEMBERED) -> None:
        self._function, self._most = function, most

    def __missing__(self, key: K) -> V:
        if len(self) >= self._most:
            self.clear()
        value = self[key] = self._function(key)
        return value


def words_of(cell: str) -> Reading[str]:
    """Return the cell's text, or an absent reading for "N/A", an error message and the like."""
    element = Element("cell")
    element.text = cell
    words = Fields(element).text(".")
    if isinstance(words, str) and words.startswith("[") and words.endswith("]"):
        return Absent("error", words.strip("[]"))  # an error of NVML's that is new to us
    return words


def number_of(field: Field, cell: str) -> float | None:
    """Return the cell's number, or None where there is no reading."""
    text = _SPACED_THOUSANDS.sub("", " ".join(cell.split()))
    grouped = _THOUSANDS.fullmatch(text)
    if grouped and (field.unit != "W" or grouped[3].startswith((".", ",")) or text[1] == ","):
        text = grouped[1].replace(grouped[2], "") + grouped[3]
    number = _NUMBER.fullmatch(text)
    if number and number[2].strip(" °\ufffd").lower() in ("", field.unit.lower()):
        return float(number[1].replace(",", "."))
    if _is_blank(text):
        return None
    raise BadCell(f'{field.name} is "{text[:40]}"')


def flags_of(field: Field, cell: str) -> int | None:
    """Return the clock events that the cell shows to be on, or None where there is no reading."""
    text = " ".join(cell.lower().split())
    if field.flag == ALL_FLAGS and _MASK.fullmatch(text):
        return int(text, 16) & ALL_FLAGS
    if text in ("not active", "false", "no", "0"):
        return 0
    if field.flag != ALL_FLAGS and (text in ("active", "true", "yes") or text.isdecimal()):
        return field.flag  # dmon gives the share of the time for which it was on
    if _is_blank(text):
        return None
    raise BadCell(f'{field.name} is "{cell.strip()[:40]}"')


def is_readable(field: Field, cell: str) -> bool:
    try:
        number_of(field, cell)
    except BadCell:
        return False
    return True


def _is_blank(text: str) -> bool:
    return text.lower() in _NO_READING or isinstance(words_of(text), Absent)
