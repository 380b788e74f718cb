"""Defines a check: one measured value, its limit, and the outcome of comparing them."""

import math
import re
from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from .reading import Absent

Outcome = Literal["pass", "warn", "fail", "not-available", "not-run"]
Severity = Literal["warn", "fail"]
Cause = Literal["hardware", "cooling", "cabling", "set-up", "software"]
Tier = Literal["gate", "standard", "soak"]
Value: TypeAlias = bool | int | float | str
# A card's index, the name of another part (a disk, a port, a pair of nodes), or the machine.
Subject: TypeAlias = int | str | None

TIERS: tuple[Tier, ...] = ("gate", "standard", "soak")
WORST_LAST: tuple[Outcome, ...] = ("not-available", "pass", "warn", "not-run", "fail")

_COUNTED = re.compile(r"\b(card|core|error|lane|link|model|page|port|result|row|word)s$")


class Limit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A value's inclusive bounds, and their source. Crossing a `warn_` bound only warns."""

    at_least: int | float | None = None
    at_most: int | float | None = None
    equals: Value | None = None
    warn_below: int | float | None = None
    warn_above: int | float | None = None
    origin: str

    def __str__(self) -> str:
        bounds = (
            ("at least ", self.at_least),
            ("at most ", self.at_most),
            ("", self.equals),
            ("warns under ", self.warn_below),
            ("warns over ", self.warn_above),
        )
        return ", ".join(words + show(bound) for words, bound in bounds if bound is not None)

    @property
    def in_words(self) -> str:
        """The bounds and their source as a phrase: "must be at least 8 (source: ...)"."""
        if not self.has_bounds:
            return f"there is no limit ({self.origin.removeprefix('no floor: ')})"
        bounds = (
            ("must be at least ", self.at_least),
            ("must be " + _at_most_words(self.at_most), self.at_most),
            ("must be ", self.equals),
            ("should be at least ", self.warn_below),
            ("should be " + _at_most_words(self.warn_above), self.warn_above),
        )
        asked = " and ".join(words + show(bound) for words, bound in bounds if bound is not None)
        return f"{asked} (source: {self.origin})"

    @property
    def has_bounds(self) -> bool:
        bounds = (self.at_least, self.at_most, self.equals, self.warn_below, self.warn_above)
        return any(bound is not None for bound in bounds)

    def outcome(self, value: Value) -> Literal["pass", "warn", "fail"]:
        """Compare a value with the bounds. A limit that has no bounds gives "warn", not "pass"."""
        if isinstance(value, float) and not math.isfinite(value):
            return "fail"
        if self.equals is not None and value != self.equals:
            return "fail"
        if _outside(value, self.at_least, self.at_most):
            return "fail"
        if _outside(value, self.warn_below, self.warn_above) or not self.has_bounds:
            return "warn"
        return "pass"


def _at_most_words(bound: float | None) -> str:
    """Return the words before an upper bound. There are none before 0, as in "must be 0"."""
    return "at most " if bound else ""


def _outside(value: Value, low: float | None, high: float | None) -> bool:
    if isinstance(value, str):
        return low is not None or high is not None
    return not ((low is None or value >= low) and (high is None or value <= high))


class Check(Struct, frozen=True, kw_only=True):
    """The outcome of one check on a card (`gpu`), another `part`, or the whole machine.

    `seen` says in words what was found.
    """

    name: str
    gpu: int | None = None
    part: str | UnsetType = UNSET
    outcome: Outcome
    value: Value | None = None
    unit: str = ""
    limit: Limit | None = None
    seen: str = ""
    advice: str = ""
    cause: Cause | None = None
    waiver: str = ""  # why the spec lets a failure stand as a warning
    evidence: tuple[str, ...] = ()  # log lines
    tier: Tier = "gate"  # when it was judged

    @property
    def subject(self) -> Subject:
        return subject_of(self.gpu, self.part)

    @property
    def lacks_limit(self) -> bool:
        """Whether the only reason that the check did not pass is that it has no bounds to meet."""
        is_unbounded = self.limit is not None and not self.limit.has_bounds
        return is_unbounded and self.outcome in ("warn", "not-available")

    @property
    def is_finding(self) -> bool:
        """Whether the check warned or failed."""
        return self.outcome in ("warn", "fail")

    @property
    def summary(self) -> str:
        """What was seen and what was expected, in one line."""
        found = ""
        if self.value is not None:
            found = _with_unit(self.value, self.unit)
        if self.limit is not None and found:
            found += f"; {self.limit.in_words}"
        elif found in re.findall(r"[\w.]*\w", self.seen) or self.seen.endswith(f" {found}"):
            found = ""  # it is named already, as an Xid or a version is
        return ": ".join(part for part in (self.seen.rstrip("."), found) if part)


def subject_of(gpu: int | None, part: str | UnsetType) -> Subject:
    """Return what a check is about: a card's index, a part's name, or None for the machine."""
    if gpu is None and isinstance(part, str):
        return part
    return gpu


def gpu_and_part(subject: Subject) -> tuple[int | None, str | UnsetType]:
    """Return a check's (`gpu`, `part`) for a card's index, a part's name, or None (the machine)."""
    if isinstance(subject, str):
        return None, subject
    return subject, UNSET


def judge(
    name: str,
    value: Value | Absent,
    limit: Limit,
    *,
    unit: str = "",
    severity: Severity = "fail",
    seen: str = "",
) -> Check:
    """Compare one reading with its limit, and return the Check.

    A value that fails the limit gets the outcome `severity`. An absent one never passes.
    """
    if isinstance(value, Absent):
        return unmeasured(name, value)
    outcome = limit.outcome(value)
    if outcome == "fail":
        outcome = severity
    if isinstance(value, float) and not math.isfinite(value):
        value = str(value)  # JSON has no NaN or infinity
    return Check(name=name, outcome=outcome, value=value, unit=unit, limit=limit, seen=seen)


def unmeasured(name: str, reason: Absent) -> Check:
    """Return a check with no value: "not-available" if that is normal here, else "not-run"."""
    outcome: Outcome = "not-available" if reason.by_design else "not-run"
    return Check(name=name, outcome=outcome, seen=str(reason))


def worst(*checks: Check) -> Check:
    """Return the check with the worst outcome. In a tie, return the first."""
    return max(checks, key=lambda check: WORST_LAST.index(check.outcome))


def _with_unit(value: Value, unit: str) -> str:
    if value == 1:
        unit = _COUNTED.sub(r"\1", unit)
    return f"{show(value)} {unit}".strip()


def show(value: Value) -> str:
    """Format a value for people to read."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) >= 1000:
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)
