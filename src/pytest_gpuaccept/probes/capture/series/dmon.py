"""Parses the header rows of `nvidia-smi dmon`."""

import re

from .fields import FIELDS
from .layout import Layout

COMMAND = "nvidia-smi dmon -s pucve -o DT > dmon.log"
_HEADER = re.compile(r"\s*#?\s*(date[\s,]+)?(time[\s,]+)?gpu[\s,]+[a-z][\w\s,]*", re.I)
_UNITS = re.compile(r"\s*#?\s*(?:yyyymmdd[\s,]+)?(?:hh:mm:ss[\s,]+)?idx\b", re.I)
_COLUMNS = {
    "time": "timestamp",
    "gpu": "index",
    "pwr": "power.draw",
    "gtemp": "temperature.gpu",
    "temp": "temperature.gpu",  # of drivers that gave no other
    "mtemp": "temperature.memory",
    "sm": "utilization.gpu",
    "mclk": "clocks.current.memory",
    "pclk": "clocks.current.sm",
    "pviol": "clocks_event_reasons.sw_power_cap",
    "tviol": "clocks_event_reasons.sw_thermal_slowdown",  # it does not say which of the two
    "fb": "memory.used",
    "sbecc": "ecc.errors.corrected.aggregate.total",
    "dbecc": "ecc.errors.uncorrected.aggregate.total",
    "pci": "pcie.replay_counter",
}
_OWN_NAMES = {"pwr", "gtemp", "sm", "pclk", "pviol", "fb", "sbecc", "rxpci"}


def dmon_layout(line: str) -> Layout | None:
    """Return the columns' layout if the line is the first header row of dmon, and not of pmon."""
    header = _HEADER.fullmatch(line)
    names = _split(line.lower().replace("#", " "))
    if not header or "pid" in names or _OWN_NAMES.isdisjoint(names):
        return None
    split = _split
    if header[1] and header[2]:
        names, split = names[1:], _split_dated
    fields = tuple(FIELDS.get(_COLUMNS.get(name, "")) for name in names)
    return Layout("nvidia-smi dmon", COMMAND, fields, split)


def is_units_row(line: str) -> bool:
    return bool(_UNITS.match(line))


def _split(line: str) -> list[str]:
    return line.replace(",", " ").split()


def _split_dated(line: str) -> list[str]:
    """Split a row that begins with a date and a time, which make one cell."""
    cells = _split(line)
    return [" ".join(cells[:2]), *cells[2:]]
