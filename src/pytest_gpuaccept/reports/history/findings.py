"""Finds and describes drift: a card's speed, heat or memory errors worsening over its runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import pairwise

from pytest_gpuaccept.record.check import show
from pytest_gpuaccept.reports.words import with_detail
from pytest_gpuaccept.rules.drift import FEWEST_RUNS, find_decline

from .gather import RunValue, Track
from .points import DEGREES, Measure

LEAST_SHARE = 0.03
LEAST_DEGREES = 5.0
RISES, OF_LAST_RUNS = 3, 10

_SLOWER = "Compare it with another of its model, and look at its cooling, power limit and links."
_HOTTER = "Clean it and check the fans. If its neighbours warmed too, look at the room."
_WEARING = "The memory is wearing. Run a soak, and plan a replacement if the count goes on rising."


@dataclass(frozen=True)
class DriftFinding:
    """A figure that has worsened over a card's runs, with a description and advice."""

    measure: Measure
    seen: str
    advice: str


def drifts_of(track: Track) -> list[DriftFinding]:
    found: list[DriftFinding] = []
    for measure, runs in track.series.items():
        if measure.watch in ("fall", "rise"):
            found += _changed_level(track, measure, runs)
        elif measure.watch != "shown":
            found += _rising_count(measure, runs)
    return found


def failures_of(track: Track) -> list[str]:
    return [
        f"On {day(at)} it failed {', '.join(checks)}, and {why or 'has not passed it since'}."
        for at, checks, why in sorted(track.open_failures)
    ]


def can_show_drift(track: Track) -> bool:
    """Whether any speed or temperature under load has enough runs to be judged."""
    levels = (runs for x, runs in track.series.items() if x.watch in ("fall", "rise"))
    return any(len(runs) >= FEWEST_RUNS for runs in levels)


def label(measure: Measure) -> str:
    return with_detail(measure.title, measure.variant)


def day(at: float) -> str:
    return f"{datetime.fromtimestamp(at, timezone.utc):%Y-%m-%d}"


def _changed_level(track: Track, measure: Measure, runs: list[RunValue]) -> Iterator[DriftFinding]:
    sign, verb = 1, "fell"
    if measure.watch == "rise":
        sign, verb = -1, "rose"
    is_heat = measure.unit == DEGREES
    if is_heat:
        share, amount, advice = 0.0, LEAST_DEGREES, _HOTTER
    else:
        share, amount, advice = LEAST_SHARE, 0.0, _SLOWER
    change = find_decline([sign * x.value for x in runs], share=share, amount=amount)
    if change is None or not change.fall:
        return
    before, now = sign * change.before, sign * change.now
    if is_heat or not before:
        moved = f"from {before:.0f} to {now:.0f} {measure.unit}"
    else:
        moved = f"by {abs(now / before - 1):.1%}, from {show(before)} to {show(now)} {measure.unit}"
    seen = f"{label(measure)} {verb} {moved}, "
    if change.step_at is None:
        seen += "gradually."
    else:
        since, until = (runs[change.step_at + offset].at for offset in (-1, 0))
        seen += f"on {day(until)}."
        seen += "".join(f" {x.text} then." for x in track.events if since < x.at <= until)
    floor = runs[-1].floor
    if floor:
        seen += f" Its floor is {show(float(floor))}."
    yield DriftFinding(measure, seen, advice)


def _rising_count(measure: Measure, runs: list[RunValue]) -> Iterator[DriftFinding]:
    least_rises = 1
    if measure.watch != "any":
        runs, least_rises = runs[-OF_LAST_RUNS:], RISES
    rises = [after for before, after in pairwise(runs) if after.value > before.value]
    if len(rises) >= least_rises and runs[-1].value > runs[0].value:
        counts = f"from {runs[0].value:,.0f} to {runs[-1].value:,.0f}"
        yield DriftFinding(
            measure, f"{measure.title} rose {counts}, last on {day(rises[-1].at)}.", _WEARING
        )
