"""Checks a later run's figures against a failed limit that a baseline or a user's test set.

No spec records such a limit, and the later run may have used a laxer one. So a pass in the later
run is not enough to clear the failure.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Limit, Subject, show
from pytest_gpuaccept.record.figures import BASELINE_PREFIX, is_own_figure
from pytest_gpuaccept.record.result import Figure, Result


def judged_figures(result: Result, terms: Mapping[str, str] | None) -> tuple[Figure, ...]:
    """Return the run's figures whose limits may have been set by a baseline or a user's test.

    If the run had tests of the user's own, those are the figures of every check. Otherwise they are
    those of the checks that are not built in. `terms` holds the settings of the run's spec.
    """
    has_own_tests = result.scope == "custom" or any(key.startswith("tests.") for key in terms or ())
    checks = [check for check in result.checks if has_own_tests or check.name not in CATALOGUE]
    if not checks:
        return ()
    measured: dict[tuple[str, Subject], list[Figure]] = defaultdict(list)
    for figure in result.measurements:
        measured[figure.name, figure.subject].append(figure)
    judged = {}
    for check in checks:
        key = (figure_name(check), check.subject)
        judged[key] = measured.get(key) or _as_figures(check)
    return tuple(figure for figures in judged.values() for figure in figures)


def figure_name(check: Check) -> str:
    return check.name.removeprefix(BASELINE_PREFIX)


def own_limit(failure: Check) -> Limit | None:
    """Return the limit that a failed check crossed if a baseline or user's test set it, else None.

    Such a failure has no `cause`, whereas one against a built-in limit or a spec's gets its cause
    from the catalogue. A limit that asks for an exact value also gives None.
    """
    limit = failure.limit
    if failure.cause is not None or limit is None or limit.equals is not None:
        return None
    if failure.value is None or limit.outcome(failure.value) != "fail":
        return None
    return limit


def misses(
    failure: Check, before: Sequence[Figure], after: Sequence[Figure], subject: Subject
) -> Iterator[str]:
    """Yield each reason why a later run does not meet a failed baseline's or user's test's limit.

    `before` holds the figures of the run that failed, and `after` those of the later run. `subject`
    is the failed card's index, or the part's name, in the later run.
    """
    limit, name = own_limit(failure), figure_name(failure)
    if limit is None:
        return
    old = [x for x in before if (x.name, x.subject) == (name, failure.subject)]
    new = {(x.variant, x.peer): x for x in after if (x.name, x.subject) == (name, subject)}
    failed = [x for x in old if x.value == failure.value]
    if not failed:
        failed = [x for x in old if limit.outcome(x.value) == "fail"]
    for figure in old:
        title = " ".join(filter(None, (name, figure.variant)))
        again = new.get((figure.variant, figure.peer))
        if again is None:
            # A result keeps one failure of a name, so a test's other parameters may have failed.
            if figure in failed or is_own_figure(figure):
                yield f"it did not check {title} against the limit that was failed"
        elif figure in failed and limit.outcome(again.value) == "fail":
            yield f"it passed {title} at {show(again.value)}, which {limit.in_words}"


def _as_figures(check: Check) -> list[Figure]:
    """Return a list of one Figure that holds the check's value, or [] if that is not a number."""
    if isinstance(check.value, bool) or not isinstance(check.value, int | float):
        return []
    variant = ""
    if check.limit is not None and "rtol=" in check.limit.origin:
        # A count of wrong elements says nothing of the count under other tolerances.
        variant = f"({check.limit.origin})"
    figure = Figure(
        name=figure_name(check),
        gpu=check.gpu,
        part=check.part,
        value=float(check.value),
        unit=check.unit,
        variant=variant,
    )
    return [figure]
