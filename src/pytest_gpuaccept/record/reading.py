"""The type of a reading, which is a value or the reason that there is none."""

from typing import Literal, NoReturn, TypeAlias, TypeVar

from msgspec import Struct

T = TypeVar("T")
D = TypeVar("D")

Why = Literal["unsupported", "denied", "not-captured", "lost", "stuck", "error", "not-run"]

_WORDS: dict[Why, str] = {
    "unsupported": "this hardware or driver does not report it",
    "denied": "this user is not permitted to read it",
    "not-captured": "the capture does not hold it",
    "lost": "the card is unreachable",
    "stuck": "the call never returned",
    "error": "the reading failed",
    "not-run": "it was not measured",
}


class Absent(Struct, frozen=True, omit_defaults=True, tag="absent"):
    """A missing reading, with the reason. Comparing its size or testing its truth raises."""

    why: Why
    detail: str = ""

    @property
    def by_design(self) -> bool:
        """Whether the reading is missing for a normal reason (unsupported, or denied): no fault."""
        return self.why in ("unsupported", "denied")

    def __bool__(self) -> NoReturn:
        raise TypeError(f"a missing reading cannot be used as true or false: {self}")

    def __str__(self) -> str:
        return self.detail or _WORDS[self.why]


Reading: TypeAlias = T | Absent

UNSUPPORTED = Absent("unsupported")
NOT_CAPTURED = Absent("not-captured")


def known(reading: Reading[T]) -> T | None:
    """Return the value, or None where it is absent."""
    return None if isinstance(reading, Absent) else reading


def known_or(reading: Reading[T], default: D) -> T | D:
    return default if isinstance(reading, Absent) else reading
