"""Computes the coordinates of the certificate's SVG plots, which all share one time axis."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.catalogue import kind_of
from pytest_gpuaccept.record.check import Subject, show
from pytest_gpuaccept.record.result import Result

from . import words
from .plot_limits import Bound, core_limits, machine_power_limit, memory_limits, power_limits
from .timeline import PHASE, THROTTLE, Timeline
from .traces import Key, Stretch

# In the units of the SVG, which are tenths of a pixel so that whole numbers are fine enough.
LEFT, RIGHT, TOP, BOTTOM = 420, 7120, 80, 1000

_SAMPLE_GAP_S = 3
_RATE_GAP_S = 12
_MAX_MARKERS = 12
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_THROTTLES = {
    ClockEvent.POWER_BRAKE: ("Power brake", "fail"),
    ClockEvent.HW_THERMAL: ("Hardware thermal slowdown", "fail"),
    ClockEvent.HW_SLOWDOWN: ("Hardware slowdown", "fail"),
    ClockEvent.SW_THERMAL: ("Software thermal slowdown", "warn"),
    ClockEvent.SW_POWER_CAP: ("Power cap (usual under full load)", "usual"),
    ClockEvent.APPLICATION_SETTING: ("Application clock setting", "usual"),
    ClockEvent.SYNC_BOOST: ("Sync boost", "usual"),
    ClockEvent.DISPLAY_SETTING: ("Display clock setting", "usual"),
}

_Label = tuple[int, str]  # a place along one axis, and what is written there


@dataclass(frozen=True)
class Panel:
    """One plot of a reading over time, in the coordinates of its SVG."""

    title: str
    peak: str
    peak_at: tuple[int, int]
    ticks: list[_Label]
    limits: list[_Label]
    paths: list[tuple[Subject, str]]
    comes_first: bool = False  # on the certificate, ahead of the tables


@dataclass(frozen=True)
class Lane:
    """A row of bars, each (x, width), that show when a load or a throttle was on."""

    label: str
    kind: str
    bars: list[tuple[int, int]]


@dataclass(frozen=True)
class Marker:
    """A vertical line on the plots, at the moment of a finding."""

    x: int
    when: str
    what: str


class Plots:
    """Lays out a run's plots: its readings, its phases, its throttling and its findings."""

    def __init__(self, result: Result, timeline: Timeline) -> None:
        self._result, self._timeline, self._traces = result, timeline, timeline.traces
        last_bucket = self._traces.bucket_at(timeline.logged_s or result.duration_s)
        self._end_s = (last_bucket + 1) * self._traces.bucket_s
        self.panels = [panel for panel in self._panels() if panel]

    def time_ticks(self) -> list[_Label]:
        days_s = math.ceil(self._end_s / 8 / 86400) * 86400
        step_s = next((s for s in _TIME_STEPS_S if self._end_s / s <= 8), days_s)
        return [(self._x(t), words.duration(t)) for t in range(0, self._end_s + 1, step_s)]

    def phases(self) -> list[Lane]:
        keys = [key for key in self._traces if key[0].startswith(PHASE)]
        return [Lane(key[0].removeprefix(PHASE), "phase", self._bars([key])) for key in keys]

    def throttles(self) -> Iterator[Lane]:
        """Yield a lane for each throttle reason on each card.

        A harmless reason, such as the power cap, has one lane for all cards.
        """
        for reason, (label, kind) in _THROTTLES.items():
            keys = self._keys(f"{THROTTLE}{reason.name}")
            groups = [[key] for key in keys]
            if kind == "usual" and keys:
                groups = [keys]
            for group in groups:
                where = words.subjects(gpu for _, gpu in group)
                yield Lane(f"{label}: {where}", kind, self._bars(group))

    def markers(self) -> list[Marker]:
        """Return a marker for each moment with findings, and one where a cut-off journal ends.

        At most 12 moments are marked. Those with only warnings are dropped first.
        """
        moments: dict[int, list[e.Judged | e.Event]] = defaultdict(list)
        for incident in self._timeline.incidents:
            moments[self._traces.bucket_at(incident.t)].append(incident)
        shown = sorted(moments.values(), key=_only_warns)[:_MAX_MARKERS]
        told = sorted((group[0].t, _describe(group)) for group in shown)
        if self._result.ending in words.CUT_OFF:
            told.append((self._result.duration_s, "the journal ends"))
        return [Marker(self._x(t), words.duration(t), what) for t, what in told]

    def _panels(self) -> Iterator[Panel | None]:
        result, timeline = self._result, self._timeline
        core, memory = core_limits(result, timeline), memory_limits(result, timeline)
        yield self._panel("Core temperature", "°C", self._keys("temperature_c"), core, first=True)
        yield self._panel("Memory temperature", "°C", self._keys("memory_temperature_c"), memory)
        cards = [key for key in self._keys("power_w") if key[1] is not None]
        yield self._panel("Power of each card", "W", cards, power_limits(timeline), first=True)
        if len(cards) > 1:
            total = machine_power_limit(timeline, [gpu for _, gpu in cards])
            yield self._panel("Power of all cards together", "W", [("power_w", None)], total)
        yield self._panel("Core clock", "MHz", self._keys("sm_mhz"))
        yield self._panel("Fan speed, as commanded", "%", self._keys("fans_percent"))
        for name in dict.fromkeys(name for name, _ in self._traces if kind_of(name).unit):
            kind, keys = kind_of(name), self._keys(name)
            title = kind.label or kind.title
            yield self._panel(title, kind.unit, keys, gap_s=_RATE_GAP_S)
            for key in (x for x in self._traces if x[0] == name and x not in keys):
                yield self._panel(f"{title}, {key[1]}", kind.unit, [key], gap_s=_RATE_GAP_S)

    def _panel(
        self,
        title: str,
        unit: str,
        keys: list[Key],
        limits: Iterable[Bound] = (),
        gap_s: float = _SAMPLE_GAP_S,
        first: bool = False,
    ) -> Panel | None:
        runs = {
            key[1]: list(self._traces.runs(key, max(gap_s, 3 * self._timeline.logged_step_s)))
            for key in keys
        }
        points = [(x, gpu) for gpu in runs for run in runs[gpu] for x in run]
        if not points:
            return None
        bounds = sorted(set(limits), key=lambda bound: (bound.value, bound.label))
        highest, on = max(points, key=lambda point: point[0].high)
        lowest = 0.0
        if unit == "°C":
            lowest = min(point.low for point, _ in points)
        scale = _Scale([lowest, highest.high, *(bound.value for bound in bounds)])
        peak = f"highest {show(float(highest.high))} {unit}"
        if on is not None:
            peak += f" on {words.subjects([on])}"
        return Panel(
            title=f"{title}, {unit}",
            peak=peak,
            peak_at=(self._x((highest.from_s + highest.to_s) / 2), scale.y(highest.high)),
            ticks=[(scale.y(value), show(value)) for value in scale.ticks],
            limits=[(scale.y(x.value), f"{x.label} {show(x.value)} {unit}") for x in bounds],
            comes_first=first,
            paths=[(gpu, "".join(self._path(run, scale) for run in runs[gpu])) for gpu in runs],
        )

    def _path(self, run: list[Stretch], scale: "_Scale") -> str:
        """Return an SVG path through the lowest and highest reading of each bucket in `run`.

        Of the two, the one nearer to the previous point is drawn first.
        """
        points: list[tuple[int, int]] = []
        for stretch in run:
            x = self._x((stretch.from_s + stretch.to_s) / 2)
            heights = sorted({scale.y(stretch.low), scale.y(stretch.high)})
            if points and abs(points[-1][1] - heights[-1]) < abs(points[-1][1] - heights[0]):
                heights.reverse()
            points += [(x, y) for y in heights]
        # The closing step of no length makes a lone reading show as a dot.
        return "M" + " ".join(f"{x},{y}" for x, y in points) + "h0"

    def _bars(self, keys: list[Key]) -> list[tuple[int, int]]:
        gap_s = self._timeline.logged_step_s
        runs = (run for key in keys for run in self._traces.runs(key, gap_s))
        edges = sorted({(self._x(run[0].from_s), self._x(run[-1].to_s)) for run in runs})
        return [(left, right - left) for left, right in edges]

    def _keys(self, name: str) -> list[Key]:
        """Return the keys of the reading `name`'s traces: the machine's first, then each card's.

        Traces of other parts, such as drives, are left out.
        """
        keys = (key for key in self._traces if key[0] == name and not isinstance(key[1], str))
        return sorted(keys, key=lambda key: (key[1] is not None, key[1]))  # the machine first

    def _x(self, t: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * min(t / self._end_s, 1))


class _Scale:
    """A vertical axis with round ticks that holds all the values."""

    def __init__(self, values: list[float]) -> None:
        low, high = min(values), max(values)
        if high:
            span = max(high - low, abs(high) / 10, 1e-3)
        else:
            span = max(-low, 1)
        unit = 10.0 ** math.floor(math.log10(span / 4))
        step = next(unit * size for size in (1, 2, 2.5, 5, 10) if span / (unit * size) <= 4.5)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        self.ticks = [place * step for place in range(first, last + 1)]
        self._low = self.ticks[0]
        self._high = max(self.ticks[-1], high + span * 0.1)  # room for a limit's label

    def y(self, value: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (value - self._low) / (self._high - self._low))


def _only_warns(incidents: list[e.Judged | e.Event]) -> bool:
    return all(isinstance(x, e.Judged) and x.check.outcome == "warn" for x in incidents)


def _describe(incidents: list[e.Judged | e.Event]) -> str:
    groups: dict[str, list[Subject]] = defaultdict(list)
    for incident in incidents:
        if isinstance(incident, e.Judged):
            check = incident.check
            groups[f"{check.name} {check.outcome}ed"].append(check.subject)
        else:
            groups["testing ended"].append(incident.gpu)
    return "; ".join(f"{what} on {words.subjects(gpus)}" for what, gpus in groups.items())
