"""Finds drift for `gpuaccept history`: a lasting decline in a series of figures, one per run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import fmean, median

_FEWEST_AT_A_LEVEL = 3  # so that one odd run is never a drift
FEWEST_RUNS = 2 * _FEWEST_AT_A_LEVEL
_FEWEST_FOR_A_SLOPE = 10
_STANDARD_ERRORS = 4.0
_MEDIAN_STEP_IN_DEVIATIONS = 0.954  # between neighbours, under normal noise
_ODD_DEVIATIONS = 3.5


@dataclass(frozen=True)
class Trend:
    """A curve fitted to a series: a step at the index `step_at`, or a line if that is None."""

    before: float
    now: float
    step_at: int | None
    misfit: float  # the sum of squared residuals
    error: float  # the standard error of the change

    @property
    def fall(self) -> float:
        return self.before - self.now


def find_decline(
    values: Sequence[float], *, share: float = 0.0, amount: float = 0.0
) -> Trend | None:
    """Return the series' decline, or None if it has none that stands out from its noise.

    A decline must be at least `amount`, and at least `share` of the series' median.

    A step and a slope are both fitted, and the better one describes the decline. After a step up,
    as when a load or a cooler is improved, only the later runs count.
    """
    if len(values) < FEWEST_RUNS:
        return None
    least = max(amount, share * abs(median(values)))
    smoothed = _without_outliers(values)
    fits = [_best_step(smoothed)]
    if len(smoothed) >= _FEWEST_FOR_A_SLOPE:
        fits.append(_slope(smoothed))
    best = min(fits, key=lambda fit: fit.misfit)
    if best.step_at and -best.fall >= max(least, _STANDARD_ERRORS * best.error):
        later = find_decline(values[best.step_at :], share=share, amount=amount)
        if later is None or later.step_at is None:
            return later
        return replace(later, step_at=later.step_at + best.step_at)
    is_clear = any(fit.fall >= max(least, _STANDARD_ERRORS * fit.error) for fit in fits)
    lasts = best.before - median(smoothed[-_FEWEST_AT_A_LEVEL:]) >= least / 2
    if is_clear and lasts and best.fall >= least * 2 / 3:
        return best
    return None


def _without_outliers(values: Sequence[float]) -> list[float]:
    """Return the values with each outlier replaced by the median of itself and its neighbours."""
    noise = median(abs(a - b) for a, b in pairwise(values)) / _MEDIAN_STEP_IN_DEVIATIONS
    middles = [sorted(three)[1] for three in zip(values, values[1:], values[2:], strict=False)]
    smoothed = []
    for value, middle in zip(values, (middles[0], *middles, middles[-1]), strict=True):
        is_usual = abs(value - middle) <= _ODD_DEVIATIONS * noise
        smoothed.append(value if is_usual else middle)
    return smoothed


def _best_step(values: list[float]) -> Trend:
    count, mean = len(values), fmean(values)
    sums = [0.0, *accumulate(value - mean for value in values)]
    places = range(_FEWEST_AT_A_LEVEL, count - _FEWEST_AT_A_LEVEL + 1)
    at = max(places, key=lambda x: sums[x] ** 2 / (x * (count - x)))
    before, now = fmean(values[:at]), fmean(values[at:])
    levels = [before] * at + [now] * (count - at)
    misfit = sum((value - level) ** 2 for value, level in zip(values, levels, strict=True))
    error = math.sqrt(misfit / (count - 2) * (1 / at + 1 / (count - at)))
    return Trend(before, now, at, misfit, error)


def _slope(values: list[float]) -> Trend:
    count, mean = len(values), fmean(values)
    half, spread = (count - 1) / 2, count * (count**2 - 1) / 12
    slope = sum((place - half) * x for place, x in enumerate(values)) / spread
    misfit = sum((x - mean - slope * (place - half)) ** 2 for place, x in enumerate(values))
    error = math.sqrt(misfit / (count - 2) / spread) * (count - 1)
    return Trend(mean - slope * half, mean + slope * half, None, misfit, error)
