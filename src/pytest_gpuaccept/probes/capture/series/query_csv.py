"""Parses the header row of `nvidia-smi --query-gpu=... --format=csv`."""

import csv
import re
from collections.abc import Callable
from functools import cache

from ..refusal import BadSeries
from .fields import Field, field_named, letters
from .layout import Layout

COMMAND = (
    "nvidia-smi --query-gpu=timestamp,index,name,pci.bus_id,temperature.gpu,temperature.memory,"
    "fan.speed,power.draw,enforced.power.limit,power.default_limit,clocks.sm,clocks.max.sm,"
    "utilization.gpu,clocks_throttle_reasons.active --format=csv -l 1 > gpus.csv"
)
_DELIMITERS = ",;\t|"
_HEADING = re.compile(r"#? ?([A-Za-z][\w .-]{0,80}?) ?(?:[\[(] ?(.{0,12}?) ?[\])])?")
_TWO_MEANINGS = {
    **dict.fromkeys(("temperature", "temp"), "temperature.gpu or temperature.memory"),
    "power": "power.draw or power.limit",
    **dict.fromkeys(("clock", "clocks", "clockscurrent"), "clocks.sm or clocks.mem"),
    **dict.fromkeys(("utilization", "util"), "utilization.gpu or utilization.memory"),
    "pcielinkwidth": "pcie.link.width.current or pcie.link.width.max",
    "pcielinkgen": "pcie.link.gen.current or pcie.link.gen.max",
}


def csv_layout(line: str) -> Layout | None:
    """Return the columns' layout if the line is a header row of nvidia-smi's CSV, or None."""
    delimiter = max(_DELIMITERS, key=line.count)
    split = _splitter(delimiter)
    cells = [" ".join(cell.split()) for cell in split(line)]
    headings = [_HEADING.fullmatch(cell) for cell in cells]
    if sum(map(bool, headings)) * 2 <= sum(map(bool, cells)):
        return None
    names = [heading[1] if heading else "" for heading in headings]
    fields = tuple(map(field_named, names))
    if not _is_header(names, fields):
        return None
    for heading, field in zip(headings, fields, strict=True):
        if heading:
            _refuse_ambiguous_column(heading[1], heading[2] or "", field)
    return Layout("nvidia-smi --query-gpu", COMMAND, fields, split)


def _is_header(names: list[str], fields: tuple[Field | None, ...]) -> bool:
    """Tell a header row from a dump's heading, and from a list of processes."""
    if "pid" in map(letters, names):
        return False
    if len(names) == 1:
        return fields[0] is not None and bool(re.search(r"[._]", names[0]))
    known = [field for field in fields if field]
    if any("." in field.name for field in known):
        return True
    doubtful = [name for name in names if letters(name) in _TWO_MEANINGS]
    return bool(known) and len(known) + len(doubtful) > 1


def _refuse_ambiguous_column(name: str, unit: str, field: Field | None) -> None:
    if letters(name) in _TWO_MEANINGS:
        meanings = _TWO_MEANINGS[letters(name)]
        raise BadSeries(f'has a column "{name}", which could be {meanings}', COMMAND)
    if field and field.unit and unit.strip("°\ufffd").lower() not in ("", field.unit.lower()):
        raise BadSeries(f"has {name} in {unit}, where nvidia-smi gives {field.unit}", COMMAND)


@cache
def _splitter(delimiter: str) -> Callable[[str], list[str]]:
    """Return a function that splits one CSV line, so that a stray quote spoils no later line."""

    def split(line: str) -> list[str]:
        if '"' not in line:
            return line.split(delimiter)
        try:
            return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]

    return split
