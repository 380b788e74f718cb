"""Values that a driver gives in place of a reading, live or in a capture."""

from typing import TypeVar

from msgspec.structs import asdict, replace

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent, Reading

Number = TypeVar("Number", int, float)
Readings = TypeVar("Readings", Card, State)


def positive(reading: Reading[Number]) -> Reading[Number]:
    """For what is never 0 where it exists: a link's width, a clock's maximum, a power limit."""
    return reading if isinstance(reading, Absent) or reading > 0 else UNSUPPORTED


def absolute_limit_c(reading: Reading[int]) -> Reading[int]:
    """A temperature limit, unless it is a margin (T.Limit) or a placeholder in its place."""
    return reading if isinstance(reading, Absent) or 30 <= reading <= 150 else UNSUPPORTED


def core_temperature_c(reading: Reading[int], *, vgpu: bool) -> Reading[int]:
    """A vGPU guest has no sensor, and reads 0."""
    return positive(reading) if vgpu else reading


def all_absent(readings: Readings, why: Absent) -> Readings:
    """The same card or state, with `why` for each reading that it does not hold."""
    missing = [name for name, value in asdict(readings).items() if value == NOT_CAPTURED]
    return replace(readings, **dict.fromkeys(missing, why))
