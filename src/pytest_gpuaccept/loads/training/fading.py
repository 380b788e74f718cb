"""Judges whether training is as fast late in the soak as early, and if not, what slowed it."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Limit, judge, worst
from pytest_gpuaccept.record.entries import Sample

from .effort import HOST_ADVICE, Effort, clock_explains, effort_of

SUSTAINED = "resnet.sustained"
FEWEST_WINDOWS, KEPT_WINDOWS = 6, 120

_LEAST_SHARE = 0.9
_HOLDS = Limit(at_least=_LEAST_SHARE, origin="its own early speed")
_HOST_HOLDS = Limit(warn_below=_LEAST_SHARE, origin=_HOLDS.origin)
_NOT_THE_CARDS = Limit(origin="no floor: the host was the bottleneck throughout")
_CARDS_OR_HOST = "Either the cards or the host slowed. Stop other programs, and run again."

_TimedWindow = tuple[float, Mapping[int, Sample | None]]  # its speed, and each card's sample


@dataclass(frozen=True)
class Period:
    """A stretch of training: its median speed, and each card's utilisation and clock, by index."""

    images_per_s: float
    efforts: Mapping[int, Effort]

    @property
    def busiest(self) -> Effort:
        """The readings of the busiest card, which sets the pace for the other replicas."""
        return max(self.efforts.values(), key=lambda effort: effort.busy_share or 0)


class SpeedSeries:
    """Keeps the earliest and the latest speeds of one training setup on one group of cards."""

    def __init__(self) -> None:
        self._first: list[_TimedWindow] = []
        self._last: deque[_TimedWindow] = deque(maxlen=KEPT_WINDOWS)
        self._count = 0

    def add(self, images_per_s: float, samples: Mapping[int, Sample | None]) -> None:
        self._count += 1
        self._last.append((images_per_s, samples))
        if len(self._first) < KEPT_WINDOWS:
            self._first.append((images_per_s, samples))

    def early_and_late(self) -> tuple[Period, Period] | None:
        if self._count < FEWEST_WINDOWS:
            return None
        length = min(self._count // 3, KEPT_WINDOWS)
        return _period(self._first[:length]), _period(list(self._last)[-length:])


def _period(windows: list[_TimedWindow]) -> Period:
    gpus = windows[0][1]
    efforts = {gpu: effort_of(samples[gpu] for _, samples in windows) for gpu in gpus}
    return Period(median(speed for speed, _ in windows), efforts)


def sustained(all_series: Iterable[SpeedSeries]) -> Check:
    """Return the check of whether training kept its speed through the soak.

    Each series' late speed is compared with its early speed, and the worst result counts.
    """
    pairs = list(filter(None, (series.early_and_late() for series in all_series)))
    if not pairs:
        return Check(name=SUSTAINED, outcome="not-run", seen="Nothing trained")
    pairs.sort(key=lambda pair: pair[1].images_per_s / pair[0].images_per_s)
    return worst(*(judge_fading(early, late) for early, late in pairs))


def judge_fading(early: Period, late: Period) -> Check:
    """Return the check of whether training lost over a tenth of its speed between two periods.

    It fails only where a card's clock or throttling shows that the card slowed.
    """
    share = late.images_per_s / early.images_per_s
    seen = f"{early.images_per_s:.4g} images/s early, {late.images_per_s:.4g} late"
    check = judge(SUSTAINED, share, _HOLDS, unit="of early speed", seen=seen)
    if check.outcome == "pass":
        return check
    by_host = replace(check, outcome="warn", limit=_HOST_HOLDS, cause="set-up", advice=HOST_ADVICE)
    waited = f"{seen}; the cards waited for the host"
    if early.busiest.is_starved and late.busiest.is_starved:
        return replace(by_host, outcome="not-available", limit=_NOT_THE_CARDS, seen=waited)
    if late.busiest.is_starved:  # the soak no longer loaded them
        return replace(by_host, outcome="not-run", seen=waited)
    early_pace = early.busiest.while_busy(early.images_per_s)
    late_pace = late.busiest.while_busy(late.images_per_s)
    if late_pace >= _LEAST_SHARE * early_pace:
        return replace(by_host, seen=waited)
    signs = _signs_of_slowing(share, early, late)
    if signs:
        return replace(check, seen="; ".join([seen, *signs]))
    if all(effort.sm_mhz for period in (early, late) for effort in period.efforts.values()):
        return replace(by_host, seen=f"{seen}; the cards held their clocks")
    seen = f"{seen}; the cards do not give their clocks"
    return replace(check, outcome="not-run", seen=seen, cause="set-up", advice=_CARDS_OR_HOST)


def _signs_of_slowing(share: float, early: Period, late: Period) -> list[str]:
    signs = []
    for gpu, after in late.efforts.items():
        before = early.efforts[gpu]
        if after.is_starved:  # it waited for another replica, and may have lowered its clock
            continue
        if clock_explains(share, after.sm_mhz, before.sm_mhz):
            signs.append(f"GPU {gpu} went from {before.sm_mhz:.0f} to {after.sm_mhz:.0f} MHz")
        elif after.is_throttled and not before.is_throttled:
            signs.append(f"GPU {gpu} began to throttle")
    return signs
