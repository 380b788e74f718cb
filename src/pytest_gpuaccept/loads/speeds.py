"""Judges speeds, and measures a slow one again so that chance or our own code fails no card."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Generic, TypeVar

from msgspec.structs import replace

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.catalogue import kind_of
from pytest_gpuaccept.record.check import WORST_LAST, Check, Limit, judge, show
from pytest_gpuaccept.rules.history import CardHistory
from pytest_gpuaccept.rules.lowered_limit import floor_under_limit, not_run_if_power_limited

K = TypeVar("K")
ApplySpec = Callable[[Check], Check]

_OURS_IS_SLOW = (
    "The card is not to blame: this suite's own code is slow on it. Upgrade pytest-gpuaccept; "
    "if that does not help, report it with the output of `gpuaccept hardware-check`."
)
_RUN_AGAIN = "Fix what stopped the second measurement, and run again."


def no_work(name: str) -> Check:
    return Check(name=name, outcome="not-run", seen="The load reported no work")


def judge_speed(
    name: str, value: float | None, floor: Limit, history: CardHistory, what: str = ""
) -> Check:
    """Compare a card's speed with its floor, which is scaled down for a lowered power limit.

    The check is "not-run" if there is no speed, or if a lowered power limit may explain a failure.
    """
    if value is None or value <= 0:
        return no_work(name)
    floor = floor_under_limit(floor, history)
    check = judge(name, value, floor, unit=kind_of(name).unit, seen=what)
    if not math.isfinite(value):
        return check
    return not_run_if_power_limited(check, history)


class Speeds(Generic[K]):
    """Holds a load's measured speeds, and measures again before it reports one as too slow.

    The load is repeated at most once, and as it first ran: cards that are slow only when all work
    together must not pass by working alone. The better figure stands. `reference` names and times
    NVIDIA's own routine for the same work.
    """

    def __init__(
        self,
        spec: Spec,
        first: Mapping[K, float],
        again: Callable[[], Mapping[K, float]],
        reference: tuple[str, Callable[[], Mapping[K, float]]] | None = None,
    ) -> None:
        self.first, self._spec, self._again = first, spec, cache(again)
        self._reference = None
        if reference:
            routine, measure = reference
            self._reference = routine, cache(measure)

    def confirmed(
        self, rule: Callable[[Mapping[K, float]], Check], *, bounded: bool = True
    ) -> Check:
        """Judge the speeds by `rule`, measuring again if one is too slow, and return the check.

        `rule` must return a check with no value if the speed that it judges is missing. What is too
        slow is decided with the spec applied: its severities and, if `bounded`, its floors.
        """
        apply_spec, first = partial(self._spec.apply, bounded=bounded), rule(self.first)
        if not _is_slow(apply_spec(first)):
            return first
        again = self._again()
        if not again or rule(again).value is None:
            return _unconfirmed(first, "it could not be measured again", apply_spec)
        second = rule({key: max(x, again.get(key, x)) for key, x in self.first.items()})
        if not _is_slow(apply_spec(second)):
            return _with_remark(second, f"measured again after {_value_and_unit(first)}")
        if self._reference is None:
            return _with_remark(second, "measured twice")
        routine, measure = self._reference
        theirs = rule(measure())
        if theirs.value is None:
            return _unconfirmed(second, f"{routine} could not be timed for comparison", apply_spec)
        second = _with_remark(
            second, f"measured twice, and {routine} gave {_value_and_unit(theirs)}"
        )
        if WORST_LAST.index(apply_spec(theirs).outcome) >= WORST_LAST.index(
            apply_spec(second).outcome
        ):
            return second
        return _unblamed(second, _OURS_IS_SLOW, apply_spec)


def _is_slow(check: Check) -> bool:
    has_floor = check.limit is not None and check.limit.has_bounds
    return has_floor and check.outcome in ("warn", "not-run", "fail")


def _unconfirmed(check: Check, why: str, apply_spec: ApplySpec) -> Check:
    check = _with_remark(check, why)
    if apply_spec(check).outcome == "fail":
        return _unblamed(check, _RUN_AGAIN, apply_spec)
    return check


def _unblamed(check: Check, advice: str, apply_spec: ApplySpec) -> Check:
    """Return a check of a low speed with its cause set to the software instead of the card.

    If it would fail once the spec is applied, it becomes "not-run". A warning stays a warning.
    """
    under_spec = apply_spec(check)
    if under_spec.outcome == "fail":
        check = replace(check, outcome="not-run", limit=under_spec.limit)
    return replace(check, cause="software", advice=advice)


def _with_remark(check: Check, words: str) -> Check:
    if check.seen:
        return replace(check, seen=f"{check.seen.rstrip('.')}, {words}")
    return replace(check, seen=words[0].upper() + words[1:])


def _value_and_unit(check: Check) -> str:
    value = "" if check.value is None else check.value
    return f"{show(value)} {check.unit}"
