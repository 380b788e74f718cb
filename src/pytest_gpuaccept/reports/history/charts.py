"""Computes the coordinates of the history page's SVG charts. A card's charts share a time axis."""

from dataclasses import dataclass
from itertools import groupby

from pytest_gpuaccept.record.check import show

from .gather import RunValue, Track
from .points import DEGREES, Measure

# In the units of the SVG.
LEFT, RIGHT, TOP, BOTTOM = 44, 292, 14, 74
_COLUMN = 2  # runs closer than this are drawn as their lowest and highest
_MOST_DOTS = 40
# The least height of an axis, so that noise looks like noise.
_LEAST_SHARE, _LEAST_DEGREES = 0.12, 12.0


@dataclass(frozen=True)
class Chart:
    """The SVG paths and labels of one figure's chart over a card's runs."""

    measure: Measure
    last: str
    line: str
    dots: str
    ticks: list[tuple[int, str]]
    floor_y: int | None


def x_of(track: Track, at: float) -> int:
    first, last = track.times[0], track.times[-1]
    if last <= first:
        return round((LEFT + RIGHT) / 2)
    return round(LEFT + (RIGHT - LEFT) * ((at - first) / (last - first)))


def failure_marks(track: Track) -> str:
    places = dict.fromkeys(x_of(track, at) for at in track.failed_at)
    return "".join(f"M{x},{BOTTOM + 3}v6" for x in places)


def chart(track: Track, measure: Measure, runs: list[RunValue]) -> Chart:
    low, high = _axis(measure, [run.value for run in runs])

    def y_of(value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low))

    points: list[str] = []
    placed = ((x_of(track, run.at), run.value) for run in runs)
    for _, group in groupby(placed, key=lambda point: point[0] // _COLUMN):
        column = list(group)
        values = [value for _, value in column]
        ends = sorted({min(values), max(values)}, key=values.index)
        points += [f"{column[0][0]},{y_of(value)}" for value in ends]
    floor, last = runs[-1].floor, runs[-1].value
    dots, floor_y = "", None
    if len(points) <= _MOST_DOTS:
        dots = "".join(f"M{point}h0" for point in points)
    if floor and low <= floor <= high:
        floor_y = y_of(floor)
    return Chart(
        measure=measure,
        last=f"{show(float(last))} {measure.unit}".strip(),
        line="M" + " ".join(points),
        dots=dots,
        ticks=[(y_of(value), _tick(value)) for value in (low, high)],
        floor_y=floor_y,
    )


def _axis(measure: Measure, values: list[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    if not measure.unit:
        return min(low, 0.0), max(high, 1.0)
    if measure.unit == DEGREES:
        least = _LEAST_DEGREES
    else:
        least = _LEAST_SHARE * abs(high) or 1.0
    margin = max(least - (high - low), 0.0) / 2
    return low - margin, high + margin


def _tick(value: float) -> str:
    if 40 <= value < 1e5:
        return f"{value:,.0f}"
    return f"{value:.3g}"
