"""Judges a value from a user's test against the bounds or expected value given to `check`."""

import difflib
import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.limits.overrides import Override
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Limit, Outcome, Severity, Value, judge
from pytest_gpuaccept.record.reading import Absent

from .arrays import is_on_card, to_host


@dataclass(frozen=True)
class CheckResult:
    """What `check` returns. It is true if the check passed or only warned."""

    name: str
    value: Any  # an Absent where there was none
    unit: str
    outcome: Outcome

    @classmethod
    def of(cls, check: Check) -> "CheckResult":
        value: Value | Absent | None = check.value
        if value is None:
            why = check.seen or f"{check.name} has no value"
            if check.outcome == "not-available":
                value = Absent("unsupported", why)
            else:
                value = Absent("not-run", why)
        return cls(check.name, value, check.unit, check.outcome)

    def __bool__(self) -> bool:
        return self.outcome in ("pass", "warn")


@dataclass(frozen=True)
class Expectation:
    """The keyword arguments of `check`: the bounds or expected value, and how to report a miss."""

    at_least: float | None = None
    at_most: float | None = None
    equals: object = None
    close_to: object = None
    rtol: float | None = None
    atol: float | None = None
    unit: str = ""
    severity: Severity = "fail"
    advice: str = ""
    origin: str = "the test"

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if self.severity not in ("warn", "fail"):
            raise ValueError(f'severity must be "warn" or "fail", not {self.severity!r}')
        if self.has_tolerances and (self.close_to is None or _is_approx(self.close_to)):
            raise TypeError("rtol and atol go with close_to, given as a number or an array")
        if self.close_to is not None and self.equals is not None:
            raise TypeError("give equals or close_to, not both")
        if self.has_range and self.compares:
            raise TypeError("at_least and at_most cannot go with close_to, an array or approx")

    @property
    def has_tolerances(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def has_range(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    @property
    def has_bounds(self) -> bool:
        return self.has_range or self.equals is not None

    @property
    def compares(self) -> bool:
        """Whether the value is compared with another, element by element or within a tolerance."""
        return self.close_to is not None or _is_approx(self.equals) or _is_array(self.equals)

    def judge(self, name: str, value: object) -> Check:
        __tracebackhide__ = True
        if value is None:
            value = Absent("not-run", "The value was None")
        if isinstance(value, Absent):
            return self._advised(judge(name, value, Limit(origin=self.origin)))
        if self.compares:
            return self._advised(self._compare(name, value))
        if _is_array(value):
            raise TypeError(
                f"{name}: the value is an array: give close_to=, or check a single number"
            )
        reading, limit = _python_scalar(value), self._limit()
        if isinstance(reading, str) and self.has_range:
            raise TypeError(f"{name}: only a number can be compared with a bound, not {value!r}")
        if isinstance(reading, bool) and not self.has_bounds:
            limit = replace(limit, equals=True)
        return self._advised(judge(name, reading, limit, unit=self.unit, severity=self.severity))

    def refuse_for_shipped(self, name: str) -> None:
        """Raise TypeError for arguments that do not suit a built-in check, called by name."""
        __tracebackhide__ = True
        if name not in CATALOGUE:
            message = f"{name}: give a value, or only the name of a shipped check"
            close = difflib.get_close_matches(name, CATALOGUE, n=1)
            if close:
                message += f" (did you mean {close[0]}?)"
            raise TypeError(message)
        unit = CATALOGUE[name].unit
        if self.compares or self.equals is not None:
            raise TypeError(f"{name}: a shipped check takes at_least and at_most")
        if self.has_range and not unit:
            raise TypeError(f"{name} has no number to bound")
        if self.unit not in ("", unit):
            raise TypeError(f"{name} is in {unit or 'no unit'}, not {self.unit}")
        if not self.has_range and (self.severity != "fail" or self.advice):
            raise TypeError(
                f"{name}: severity and advice can be given only with at_least or at_most"
            )

    def is_too_slow(self, shipped: Check) -> bool:
        """Say whether a built-in check measured a speed that is below the test's `at_least`."""
        __tracebackhide__ = True
        floor = _bound("at_least", self.at_least)
        if floor is None or CATALOGUE[shipped.name].better != "higher":
            return False
        return isinstance(shipped.value, float) and shipped.value < floor

    def bound(self, shipped: Check) -> Check:
        """Return a new check that judges a built-in check's value by the test's own bounds.

        The built-in check keeps its own outcome.
        """
        __tracebackhide__ = True
        bare = Check(name=shipped.name, outcome="pass", value=shipped.value, unit=shipped.unit)
        if shipped.outcome in ("not-run", "not-available") and not shipped.lacks_limit:
            bare = replace(bare, outcome=shipped.outcome)
        check = Override(limit=self._limit()).apply(bare, bounded=True)
        if check.outcome == "fail":
            check = replace(check, outcome=self.severity)
        seen = check.seen or shipped.seen
        check = replace(check, gpu=shipped.gpu, part=shipped.part, tier=shipped.tier, seen=seen)
        return self._advised(check)

    def _limit(self) -> Limit:
        __tracebackhide__ = True
        equals = None if self.equals is None else _python_scalar(self.equals)
        return Limit(
            at_least=_bound("at_least", self.at_least),
            at_most=_bound("at_most", self.at_most),
            equals=equals,
            origin=self.origin,
        )

    def _compare(self, name: str, value: object) -> Check:
        __tracebackhide__ = True
        expected, rtol, atol = self.close_to, self.rtol, self.atol
        if self.close_to is None:
            expected, rtol, atol = self.equals, 0.0, 0.0
        if _is_approx(expected):
            return self._approximate(name, value, expected)
        from .closeness import judge_closeness  # NumPy comes with every array, but not with us

        return judge_closeness(name, value, expected, rtol, atol, self.severity)

    def _approximate(self, name: str, value: Any, approx: object) -> Check:
        if is_on_card(value):
            value = to_host(value)
        if 0 in getattr(value, "shape", ()):
            return Check(name=name, outcome="not-run", seen="The array is empty")
        found, shown = value, None
        if not _is_array(value) and not isinstance(value, list | tuple | dict):
            found = shown = _python_scalar(value)
        if isinstance(shown, float) and not math.isfinite(shown):
            shown = str(shown)  # JSON has no NaN
        if approx == found:
            seen = f"Within {approx!r:.200}"
            return Check(name=name, outcome="pass", value=shown, unit=self.unit, seen=seen)
        seen = f"{found!r:.200} is not {approx!r:.200}"
        return Check(name=name, outcome=self.severity, value=shown, unit=self.unit, seen=seen)

    def _advised(self, check: Check) -> Check:
        if check.outcome == "pass":
            return replace(check, advice="")
        return replace(check, advice=self.advice)


def _is_approx(value: object) -> bool:
    """Say whether pytest.approx made this. Its class is private in older releases."""
    return any(kind.__name__ in ("Approx", "ApproxBase") for kind in type(value).__mro__)


def _is_array(value: Any) -> bool:
    """Say whether this is an array of any library, or a list or tuple that holds one.

    An array of exactly one element is treated as a scalar. Arrays need their own comparison, since
    the text of a large one omits elements.
    """
    if isinstance(value, list | tuple):
        return any(map(_is_array, value))
    return hasattr(value, "shape") and math.prod(value.shape) != 1


def _python_scalar(value: object) -> Value:
    """Convert a value, such as a NumPy or PyTorch scalar, to a bool, int, float or str."""
    if is_on_card(value):
        value = to_host(value)
    item = getattr(value, "item", None)
    if callable(item):
        value = item()
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    return str(value)


def _bound(name: str, bound: object) -> int | float | None:
    __tracebackhide__ = True
    if bound is None:
        return None
    number = _python_scalar(bound)
    if isinstance(number, str) or math.isnan(number):
        raise TypeError(f"{name} must be a number, not {bound!r}")
    return number
