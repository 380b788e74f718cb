"""`gpuaccept baseline`: writes a spec with limits learnt from the runs of known good machines."""

from collections.abc import Container, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from pytest_gpuaccept.limits.spec import dump_spec
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.figures import is_own_figure
from pytest_gpuaccept.record.result import Figure, Result

from . import words

DEFAULT_MARGIN_PERCENT = 10.0  # like cards differ by 5%
_WARMER_C = 5
_LISTED_RUNS = 20


def baseline_spec(runs: Mapping[str, Result], margin_percent: float) -> str:
    """Return the text of a spec with limits learnt from the results in `runs`.

    `runs` maps each path that the user gave to its result. A floor lies `margin_percent` under the
    worst value, and a ceiling as far over it.
    """
    if not 0 <= margin_percent < 100:
        raise InputError("--margin must be at least 0 and under 100 percent.")
    for name, result in runs.items():
        _require_good(name, result)
    results = list(runs.values())
    if len({result.source for result in results}) > 1:
        raise InputError("some of these runs are simulated and some are real: give one kind.")
    is_own_suite = results[0].scope == "custom"
    if any((result.scope == "custom") != is_own_suite for result in results):
        raise InputError(
            "some of these runs ran only your own tests (scope custom), "
            "and others ran the shipped suite: give one kind."
        )
    limits = dict(_bounds(results, margin_percent / 100))
    limits.update(_own_bounds(results, margin_percent / 100))
    if not limits:
        raise InputError(
            "these runs measured no speed to learn from: use the standard tier or soak."
        )
    limits.update(_temperatures(results))
    comments = _comments(results, margin_percent, limits)
    heading = "".join(f"# {words.printable(line)}\n" for line in comments)
    order = _order(results)
    if is_own_suite:  # which reads no [order]
        heading += f"# They hold for {words.printable(str(order['exact_name']))}.\n"
        order = {}
    return f"{heading}\n{dump_spec(order, limits)}"


def _require_good(name: str, result: Result) -> None:
    only_skipped = result.scope == "custom" and result.ending == "completed"
    if result.verdict == "fail" or (result.verdict == "incomplete" and not only_skipped):
        raise InputError(f"{name} did not pass ({result.verdict}: {result.reason}): leave it out.")
    if result.scope == "custom" and not any(map(is_own_figure, result.measurements)):
        raise InputError(
            f"{name} ran only your own tests, and they recorded no figure: leave it out."
        )


def _order(results: Sequence[Result]) -> dict[str, object]:
    models = {gpu.name for result in results for gpu in result.gpus if gpu.selected}
    if len(models) != 1 or None in models:
        found = ", ".join(sorted(model or "one with no name" for model in models))
        raise InputError(f"a baseline is of one card model, and these runs have: {found}.")
    order: dict[str, object] = {"exact_name": models.pop()}
    counts = {n for result in results for n in (result.cards_expected, result.cards_tested)}
    if len(counts) == 1:
        order["count"] = counts.pop()
    return order


def _bounds(results: Sequence[Result], margin: float) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the name and limit of each built-in figure: its worst value, loosened by `margin`.

    A figure that some run lacks gets no limit, since that machine's runs would then be incomplete.
    Nor does one that was measured in several set-ups, or was ever 0 or less.
    """
    for name, kind in CATALOGUE.items():
        if not kind.better:
            continue
        values = [_figures(result, name) for result in results]
        if not all(values) or len(_setups(results, name)) > 1 or min(map(min, values)) <= 0:
            continue
        if kind.better == "higher":
            yield name, {"at_least": _rounded(min(map(min, values)) * (1 - margin), ROUND_FLOOR)}
        else:
            yield name, {"at_most": _rounded(max(map(max, values)) * (1 + margin), ROUND_CEILING)}


def _own_bounds(results: Sequence[Result], margin: float) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield the name and limit of each user-defined figure: its worst value, loosened by `margin`.

    The limit is never laxer than the one in the user's test, which a spec's limit replaces.
    """
    for name, figures in _own_figures(results).items():
        values, ways = [x.value for x in figures], {x.better for x in figures}
        limits = [x.limit for run in results for x in run.checks if x.name == name and x.limit]
        if len({x.variant for x in figures}) > 1 or min(values) <= 0:
            continue
        if ways == {"higher"}:
            floors = [x.at_least for x in limits if x.at_least is not None]
            floor = _rounded(min(values) * (1 - margin), ROUND_FLOOR)
            yield name, {"at_least": max([floor, *floors])}
        elif ways == {"lower"}:
            ceilings = [x.at_most for x in limits if x.at_most is not None]
            ceiling = _rounded(max(values) * (1 + margin), ROUND_CEILING)
            yield name, {"at_most": min([ceiling, *ceilings])}


def _own_figures(results: Sequence[Result]) -> dict[str, list[Figure]]:
    """Return, by name, the figures from a user's own tests that every run has."""
    found: dict[str, list[Figure]] = {}
    for result in results:
        for figure in filter(is_own_figure, result.measurements):
            found.setdefault(figure.name, []).append(figure)
    names = [{figure.name for figure in result.measurements} for result in results]
    return {name: figures for name, figures in found.items() if all(name in x for x in names)}


def _figures(result: Result, name: str) -> list[float]:
    """Return the value that a spec's limit on this check would judge, for each card or other part.

    That is the check's own value, or the highest of the figure's variants where the catalogue says
    that only the fastest counts.
    """
    passed = _passed(result, name)
    if CATALOGUE[name].variants != "fastest":
        return list(passed.values())
    extra = CATALOGUE[name].extra_variants
    figures = [x for x in result.measurements if x.name == name and x.variant not in extra]
    each = ([x.value for x in figures if x.subject == subject] for subject in passed)
    return [max(values) for values in each if values]


def _temperatures(results: Sequence[Result]) -> Iterator[tuple[str, dict[str, float]]]:
    """Yield temperature limits, a little over the runs' highest peaks, if every run was a soak.

    These limits only warn, since rooms differ.
    """
    if all(result.scope == "soak" for result in results):
        for name in ("thermal.core", "thermal.memory"):
            peaks_c = [_passed(result, name).values() for result in results]
            if all(peaks_c):
                yield name, {"warn_above": round(max(map(max, peaks_c))) + _WARMER_C}


def _passed(result: Result, name: str) -> dict[Subject, float]:
    """Return the value of the check `name` for each card or part where it passed or had no limit.

    Return an empty map if any card or part could not give a value ("not-available").
    """
    absent = (x for x in result.checks if x.outcome == "not-available" and not x.lacks_limit)
    if any(check.name == name for check in absent):
        return {}
    return {
        check.subject: check.value
        for check in result.checks
        if check.name == name
        and check.unit == CATALOGUE[name].unit
        and isinstance(check.value, int | float)
        and (check.outcome == "pass" or check.lacks_limit)
    }


def _setups(results: Sequence[Result], name: str) -> list[str]:
    """Return the distinct variants of a training speed, each of which names how it was trained.

    A limit learnt on one such set-up does not hold for another. The list is empty for a figure that
    the catalogue does not mark with `variants = "set-up"`.
    """
    figures = (x for result in results for x in result.measurements if x.name == name)
    is_bound = CATALOGUE[name].variants == "set-up"
    return sorted({x.variant for x in figures if is_bound and x.subject is not None})


def _rounded(value: float, rounding: str) -> float:
    return float(Context(prec=3, rounding=rounding).create_decimal(str(value)))


def _comments(
    results: Sequence[Result], margin_percent: float, limits: Container[str]
) -> Iterator[str]:
    if results[0].source == "simulation":
        yield "SIMULATED: these limits were learnt from a simulator, and say nothing of real cards."
    yield f"Floors lie {margin_percent:g}% under the slowest passing card of these runs:"
    for result in results[:_LISTED_RUNS]:
        yield f"  {words.clip(result.hostname, 80)}: {words.headline(result)}"
    if len(results) > _LISTED_RUNS:
        yield f"  and {len(results) - _LISTED_RUNS} more"
    for name, figures in _own_figures(results).items():
        if name in limits:
            yield f"{name} is from your own tests, so run those tests whenever you use this spec"
        elif len({figure.variant for figure in figures}) > 1:
            yield (
                f"{name} is left out: its tests have parameters. "
                "--gpu-baseline compares each one separately"
            )
    for name in CATALOGUE:
        variants = " and ".join(_setups(results, name))
        if not variants:
            continue
        if name in limits:
            yield f"{name} applies only to these runs' set-up: {variants}"
        else:
            yield (
                f"{name} is left out: the runs did not all pass it with the same "
                f"set-up ({variants})"
            )
