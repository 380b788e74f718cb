"""Finds the root cause of each failed or warned check, under which it is reported."""

from collections.abc import Iterable

from pytest_gpuaccept.record.catalogue import CATALOGUE, causes_of, kind_of
from pytest_gpuaccept.record.check import Cause, Check

_SLOWDOWN = "throttle.thermal"
_BETWEEN_CARDS = "p2p.bandwidth"  # the card at the other end can be its cause
# Thermal regulation that only warns may cost a tenth, besides the clock that its check gives.
_LEFT_BY_REGULATION = 0.9


def cause_of(check: Check) -> Cause | None:
    kind = CATALOGUE.get(check.name)
    if check.cause is None and kind is not None:
        return kind.cause
    return check.cause


class Roots:
    """Finds each check's root cause among the failed and warned checks of a run.

    A check that is waived, or that warns only because it has no limit, is its own root cause.
    """

    def __init__(self, checks: Iterable[Check]) -> None:
        self._rows: dict[str, list[Check]] = {}
        for check in checks:
            if check.is_finding and not check.lacks_limit:
                self._rows.setdefault(check.name, []).append(check)

    def of(self, check: Check) -> Check:
        """Return the check under which this one is reported, which may be itself.

        That is its root cause, or for a warning, a failure that shows the same trouble.
        """
        if check.lacks_limit:
            return check
        root = self._most_basic(check)
        if root.outcome == "warn" and not root.waiver:
            for failure in map(self._most_basic, self._failures_beside(root)):
                if failure.outcome == "fail":
                    return failure
        return root

    def _most_basic(self, check: Check) -> Check:
        if check.waiver:
            return check
        for name in causes_of(check.name):
            rows = self._rows.get(name, [])
            own_first = sorted(rows, key=lambda row: row.subject != check.subject)
            for cause in own_first:
                if _explains(cause, check):
                    return self._most_basic(cause)
        return check

    def _failures_beside(self, warning: Check) -> list[Check]:
        """Return the failed checks that may be a worse sign of the same trouble as `warning`.

        They are about the same card or part, have the same kind of cause, and the catalogue lists
        `warning` among their possible causes. Checks of speed are left out.
        """
        return [
            row
            for name, rows in self._rows.items()
            for row in rows
            if row.outcome == "fail"
            and (row.subject, cause_of(row)) == (warning.subject, cause_of(warning))
            and not kind_of(name).better  # a speed's floor allows for what only warns
            and warning.name in causes_of(name)
        ]


def _explains(cause: Check, effect: Check) -> bool:
    """Say whether `cause`, which is of a kind that can lead to `effect`, accounts for it here."""
    is_own = cause.subject == effect.subject
    spans_cards = effect.subject is None or effect.name == _BETWEEN_CARDS
    if not is_own and not spans_cards:
        return False
    if cause.outcome == "fail" or (is_own and effect.outcome == "warn"):
        return True
    return cause.name == _SLOWDOWN and not cause.waiver and _covers_shortfall(cause, effect)


def _covers_shortfall(slowdown: Check, effect: Check) -> bool:
    """Say whether a thermal slowdown is large enough to explain why a figure missed its floor."""
    if effect.limit is None or not isinstance(effect.value, int | float):
        return False
    floor = effect.limit.at_least or effect.limit.warn_below
    share = _LEFT_BY_REGULATION
    if isinstance(slowdown.value, int | float):
        share *= slowdown.value
    return floor is not None and effect.value >= share * floor
