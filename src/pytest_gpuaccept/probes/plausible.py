"""Recognises the placeholders and errors that a driver gives, live or in a capture."""

from collections.abc import Iterable
from itertools import compress
from typing import TypeVar

from msgspec.structs import asdict, replace

from pytest_gpuaccept.limits.nvlinks import is_module
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent, Reading, known_or

Number = TypeVar("Number", int, float)
Readings = TypeVar("Readings", Card, State)

NEEDS_RESET = Absent("error", "the card needs a reset")
CORRUPT_INFOROM = Absent("error", "the card's InfoROM is corrupt")
FALLEN_OFF = Absent("lost", "the driver reports that the GPU is lost")
BLOCKED = Absent("denied", "the operating system blocks it")  # as gVisor does for many queries
# In the order of NVML's health mask. NVIDIA's DCGM fails a card for each of them.
FABRIC_TROUBLES = (
    "bandwidth degraded",
    "route recovery",
    "route unhealthy",
    "access timeout recovery",
    "incorrect configuration",
)


def positive(reading: Reading[Number]) -> Reading[Number]:
    """Treat 0 as unsupported, as for a link's width, a clock's maximum or a power limit."""
    if isinstance(reading, Absent) or reading > 0:
        return reading
    return UNSUPPORTED


def with_module(card: Card, number: Reading[int]) -> Card:
    """Return the card with `number` as its position on an SXM baseboard.

    The position is unsupported for a PCIe card, although the driver reports 0 or 1 for it.
    """
    if not is_module(card):
        return replace(card, module=UNSUPPORTED)
    return replace(card, module=positive(number))


def absolute_limit_c(reading: Reading[int]) -> Reading[int]:
    """Return a temperature limit, or unsupported if it is outside 30 to 150 °C.

    Some drivers give a margin (T.Limit) or a placeholder in its place.
    """
    if isinstance(reading, Absent) or 30 <= reading <= 150:
        return reading
    return UNSUPPORTED


def core_temperature_c(reading: Reading[int], *, vgpu: bool) -> Reading[int]:
    """Return the temperature, or unsupported for the 0 that a vGPU, with no sensor, gives."""
    return positive(reading) if vgpu else reading


def or_flags(flag: Reading[bool], *newer: Reading[bool]) -> Reading[bool]:
    """Combine fault flags with a logical OR, where some may be unreadable.

    Return True if any is set. Otherwise, if reading one gave an error, return that error, since
    that flag may be set. Otherwise return `flag`.
    """
    flags = (flag, *newer)
    if any(each is True for each in flags):
        return True
    return next((each for each in flags if isinstance(each, Absent) and each.why == "error"), flag)


def fabric_health(found: Iterable[bool]) -> str:
    """Describe a registered fabric's health, given a flag for each of FABRIC_TROUBLES."""
    listed = ", ".join(compress(FABRIC_TROUBLES, found))
    return f"unhealthy: {listed}" if listed else "ready"


def all_absent(readings: Readings, why: Absent) -> Readings:
    """Return a copy of a Card or State with `why` in each field that is still NOT_CAPTURED."""
    missing = [name for name, value in asdict(readings).items() if value == NOT_CAPTURED]
    return replace(readings, **dict.fromkeys(missing, why))


def why_unreachable(failures: list[Absent], answers: int) -> Absent | None:
    """Return why a card counts as lost: the driver says so, or most queries failed. Else None."""
    for failure in failures:
        if failure.why == "lost":
            return failure
    unexplained = [why for why in failures if why not in (NEEDS_RESET, CORRUPT_INFOROM)]
    if len(unexplained) > answers:
        return Absent("lost", f"the card fails most queries: {unexplained[0]}")
    return None


def unreachable(card: Card, why: Absent) -> Card:
    """Return the card with every property absent, except its UUID, serial and PCI address."""
    return replace(
        all_absent(Card(index=card.index), why),
        uuid=known_or(card.uuid, why),
        serial=known_or(card.serial, why),
        pci=known_or(card.pci, why),
    )
