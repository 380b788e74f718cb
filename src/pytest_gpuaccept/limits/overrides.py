"""What a spec changes about one check: its bounds, its severity, or a waiver."""

from msgspec import Struct
from msgspec.structs import asdict, replace

from pytest_gpuaccept.record.check import WORST_LAST, Check, Limit, Outcome, Severity


class Override(Struct, frozen=True, kw_only=True):
    limit: Limit | None = None
    severity: Severity | None = None
    severity_origin: str = ""
    waiver: str = ""
    built_in: bool = False  # wholly from `vast` or `delivery`, and not from the user's own file

    def apply(self, check: Check, *, bounded: bool) -> Check:
        """Return the check with this override's limit, severity and waiver applied.

        The limit is ignored unless `bounded` is true.
        """
        raised = self.severity == "fail" and check.outcome == "warn" and check.value is None
        if self.limit is not None and bounded and not raised:  # it fails, whatever the bound
            check = _judge_again(check, self.limit)
        is_lenient = self.waiver or self.severity == "warn"
        if is_lenient and _is_unproven_miss(check):
            check = replace(check, outcome="fail")  # even if proved, it would only warn
        if self.waiver and check.is_finding:
            return replace(check, outcome="warn", waiver=self.waiver)
        if self.severity == "warn" and check.outcome == "fail":
            return replace(check, outcome="warn", waiver=f"only warns under {self.severity_origin}")
        if self.severity == "fail" and check.outcome == "warn" and not check.lacks_limit:
            seen = check.seen
            if seen:
                seen = f"{seen.rstrip('.')} (fails under {self.severity_origin})"
            return replace(check, outcome="fail", seen=seen)
        return check


def _judge_again(check: Check, asked: Limit) -> Check:
    """Return the check judged again by `asked`, the limit that a spec sets for it.

    Built-in bounds that `asked` does not replace still apply.
    """
    value = check.value
    if not isinstance(value, int | float) or isinstance(value, bool):
        return _without_reading(check, asked)
    if check.outcome == "not-available" and not check.lacks_limit:
        return _without_reading(check, asked)
    if check.outcome == "not-run":
        return _cleared_if_met(check, value, asked)
    built_in = check.limit or Limit(origin="")
    kept = _not_replaced(built_in, asked)
    outcomes: list[Outcome] = [asked.outcome(value)]
    if kept.has_bounds:
        # The built-in bounds that remain never give a worse outcome than the check already had.
        outcomes.append(min(kept.outcome(value), check.outcome, key=WORST_LAST.index))
    by_value = check.limit.outcome(value) if check.limit else "pass"
    if WORST_LAST.index(check.outcome) > WORST_LAST.index(by_value):
        outcomes.append(check.outcome)  # found for another reason than the value
    outcome = max(outcomes, key=WORST_LAST.index)
    advice = "" if outcome == "pass" else check.advice
    return replace(check, outcome=outcome, limit=_joined(asked, kept), advice=advice)


def _is_unproven_miss(check: Check) -> bool:
    """Say whether the value is past its limit, but the check was marked "not-run".

    That happens when something other than the hardware may have caused the miss.
    """
    if check.outcome != "not-run" or check.limit is None or check.value is None:
        return False
    return check.limit.outcome(check.value) == "fail"


def _cleared_if_met(check: Check, value: float, asked: Limit) -> Check:
    """Turn a "not-run" check into a pass if its value missed only bounds that the spec replaces.

    Such a check is past its built-in limit, but did not fail because something other than the
    hardware may have been the cause. Any other check is returned unchanged.
    """
    if check.limit is None or not _is_unproven_miss(check):
        return check
    limit = _joined(asked, _not_replaced(check.limit, asked))
    if limit.outcome(value) != "pass":
        return check
    return replace(check, outcome="pass", limit=limit, advice="", cause=None)


def _without_reading(check: Check, asked: Limit) -> Check:
    """Return "not-run" for a check that has no number to compare with the spec's limit.

    A check that has failed, or is "not-run" already, is returned unchanged.
    """
    if check.outcome in ("fail", "not-run"):
        return check
    why = f"{asked.origin} sets a limit ({asked}), but there is no reading to compare with it"
    return replace(check, outcome="not-run", seen=": ".join(filter(None, (why, check.seen))))


def _not_replaced(built_in: Limit, asked: Limit) -> Limit:
    """Return the built-in limit without the bounds that the spec replaces.

    The spec's `at_least` also replaces `warn_below`, and its `at_most` replaces `warn_above`.
    """
    if asked.at_least is not None:
        built_in = replace(built_in, at_least=None, warn_below=None, equals=None)
    if asked.at_most is not None:
        built_in = replace(built_in, at_most=None, warn_above=None, equals=None)
    if asked.warn_below is not None:
        built_in = replace(built_in, warn_below=None)
    if asked.warn_above is not None:
        built_in = replace(built_in, warn_above=None)
    return built_in


def _joined(asked: Limit, kept: Limit) -> Limit:
    if not kept.has_bounds:
        return asked
    bounds = asdict(asked) | {"origin": f"{asked.origin}; {kept.origin}"}
    return replace(kept, **{name: bound for name, bound in bounds.items() if bound is not None})
