"""Holds a later run's figures to the limit of a baseline, or a user's test, that one failed.

No spec records such a limit, and the next run may have a laxer one. So its pass is not enough.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Limit, Subject, show
from pytest_gpuaccept.record.figures import BASELINE_PREFIX, is_own_figure
from pytest_gpuaccept.record.result import Figure, Result


def judged_figures(result: Result, terms: Mapping[str, str] | None) -> tuple[Figure, ...]:
    """Return the numbers that a baseline or a user's test may have judged in this run."""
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
    """Return the range that a failed check missed, if a baseline or a user's test set it.

    A built-in limit or a spec's is told apart by the cause that the catalogue gives its failure.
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
    """Yield why the later figures do not show that the failed check's own limit is now met.

    `subject` is what the later run calls the part that failed.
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
                yield f"it did not check {title} against that limit"
        elif figure in failed and limit.outcome(again.value) == "fail":
            yield f"it passed {title} at {show(again.value)}, which {limit.in_words}"


def _as_figures(check: Check) -> list[Figure]:
    """Return a check's value as a figure, if it is a number."""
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
