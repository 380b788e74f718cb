"""Parses the text of nvidia-smi's fields: a value with its unit, or words such as "N/A"."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar
from xml.etree.ElementTree import Element

from pytest_gpuaccept.probes.plausible import BLOCKED, CORRUPT_INFOROM, FALLEN_OFF, NEEDS_RESET
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent, Reading

T = TypeVar("T")

_IN_PLACE_OF_A_VALUE = {
    "n/a": UNSUPPORTED,
    "not supported": UNSUPPORTED,
    "not available": UNSUPPORTED,
    "not found": UNSUPPORTED,
    "function not found": UNSUPPORTED,
    "invalid argument": UNSUPPORTED,
    "requested functionality has been deprecated": UNSUPPORTED,
    "insufficient permissions": Absent("denied"),
    "gpu access blocked by the operating system": BLOCKED,
    "gpu is lost": FALLEN_OFF,
    "gpu requires reset": NEEDS_RESET,
    "corrupted inforom": CORRUPT_INFOROM,
    "unknown error": Absent("error", "Unknown Error"),
    "err!": Absent("error", "Unknown Error"),
    "system is not in ready state": Absent("error", "System is not in ready state"),
    "timeout": Absent("error", "Timeout"),
    "insufficient external power": Absent("error", "Insufficient External Power"),
}
_NUMBER = re.compile(r"(-?[0-9]{1,20}(?:[.,][0-9]{1,6})?) ?(?:C|W|%|x|MHz|MiB|bank\(s\))?")
_FLAGS = {
    **dict.fromkeys(("yes", "enabled", "active", "true", "1"), True),
    **dict.fromkeys(("no", "disabled", "not active", "false", "0"), False),
}
_LONGEST_VALUE = 300


class Fields:
    """Reads values from one XML element. Getters try several paths, since drivers rename fields."""

    def __init__(self, element: Element) -> None:
        self.element = element

    def text(self, *paths: str) -> Reading[str]:
        return self._first(paths, str)

    def integer(self, *paths: str) -> Reading[int]:
        return self._first(paths, _integer)

    def decimal(self, *paths: str) -> Reading[float]:
        return self._first(paths, _decimal)

    def flag(self, *paths: str) -> Reading[bool]:
        return self._first(paths, lambda words: _FLAGS.get(words.lower().rstrip("*")))

    def says_anywhere(self, reason: Absent) -> bool:
        return reason in self._everything_said

    @cached_property
    def _everything_said(self) -> set[Reading[str]]:
        return {_words(text) for text in set(self.element.itertext())}

    def _first(self, paths: tuple[str, ...], parse: Callable[[str], T | None]) -> Reading[T]:
        """Return the first value at any of the paths, or else the best reason for having none."""
        reasons = []
        for path in paths:
            words = self._at(path)
            value = words if isinstance(words, Absent) else parse(words)
            if value is None:
                value = Absent("not-captured", f"the capture has {words!r} in its place")
            if not isinstance(value, Absent):
                return value
            reasons.append(value)
        return most_telling(reasons)

    def _at(self, path: str) -> Reading[str]:
        field = self.element.find(path)
        if field is not None:
            return _words(field.text or "")
        # A whole section can be one word: "Remapped Rows : N/A".
        section = path.rpartition("/")[0].rstrip("/")
        above = self._at(section) if section else NOT_CAPTURED
        return above if isinstance(above, Absent) else NOT_CAPTURED


def most_telling(reasons: list[Absent]) -> Absent:
    """Pick the most informative of several reasons why a reading is absent.

    A failure comes before "N/A", and "N/A" before a missing field.
    """
    return min(reasons, key=lambda why: (why == NOT_CAPTURED, why.by_design))


def _words(text: str) -> Reading[str]:
    words = " ".join(text.strip()[:_LONGEST_VALUE].split())
    words = words.partition(" [Deprecated")[0]  # driver 610 appends this to its versions
    return _IN_PLACE_OF_A_VALUE.get(words.strip("[]").lower(), words or NOT_CAPTURED)


def _decimal(words: str) -> float | None:
    number = _NUMBER.fullmatch(words)
    if not number:
        return None
    return float(number[1].replace(",", "."))


def _integer(words: str) -> int | None:
    number = _decimal(words)
    if number is None or abs(number) >= 2**63:
        return None
    return round(number)
