"""A run's readings, phases and findings over time, for the certificate."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import attrgetter, or_

from msgspec.structs import replace

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.card import ClockEvent, State

from .traces import Traces

PHASE = "phase:"
THROTTLE = "throttle:"
MACHINE_POWER = ("power_w", None)

_READINGS = ("temperature_c", "memory_temperature_c", "power_w", "sm_mhz")
_COLUMNS = attrgetter(*_READINGS, "fans_percent", "clock_events")
_MAX_PHASES = 40
_LONGEST_BATCH_S = 128  # so that memory does not grow with the buckets
_LAST_SAMPLES = 256  # sixteen seconds of sixteen cards
_STALE_S = 3.0  # a card that is silent for this long no longer counts towards the total
_HELD_SAMPLES = 3  # one absurd sample is a sensor's glitch


@dataclass(frozen=True)
class PowerDraw:
    """The total power of all cards at one moment."""

    t: float
    power_w: float


@dataclass(frozen=True)
class Timeline:
    """A snapshot of a run's readings, phases and findings over time."""

    start: e.Start
    inventory: e.Inventory
    step: e.Step | None
    traces: Traces
    first_states: dict[int, State]
    order: tuple[e.Ordered, ...]
    incidents: tuple[e.Judged | e.Event, ...]  # first findings, and cards being set aside
    last_samples: tuple[e.Sample, ...]
    loaded: frozenset[int]
    held: PowerDraw | None  # the highest total that lasted three samples
    last_draw: PowerDraw | None
    logged_s: float = 0.0  # the length of a capture's series, which are then what is plotted
    logged_step_s: float = 0.0  # the longest interval between their samples


class TimelineBuilder:
    """Accumulates entries into a timeline, which can be asked for at any time."""

    def __init__(self) -> None:
        self._traces = Traces()
        self._power = _PowerSum()
        # Nearly every entry is a sample, so those of one bucket are folded in together.
        self._batch: list[e.Sample] = []
        self._batch_from_s = self._batch_to_s = 0.0
        self._last_samples: deque[e.Sample] = deque(maxlen=_LAST_SAMPLES)
        self._step: e.Step | None = None
        self._phases: set[str] = set()
        self._first_states: dict[int, State] = {}
        self._order: dict[tuple[str, str], e.Ordered] = {}
        self._incidents: dict[object, e.Judged | e.Event] = {}
        self._loaded: frozenset[int] = frozenset()
        self._logged_findings: list[e.Judged] = []
        self._logged_s = self._logged_step_s = 0.0

    def add(self, entry: e.Entry | None) -> None:
        if type(entry) is e.Sample:
            if not self._batch_from_s <= entry.t < self._batch_to_s:
                self._next_batch(entry.t)
            self._batch.append(entry)
            return
        match entry:
            case e.Rate() if math.isfinite(entry.value):
                self._traces.mark((entry.name, entry.subject), entry.t, entry.value, entry.value)
            case e.Step():
                self._mark_phase(self._traces, entry.t)
                self._step = entry
                if entry.gpus and len(self._phases) < _MAX_PHASES:
                    self._phases.add(entry.name)
            case e.LoadChange(on=True):
                self._loaded = self._loaded.union(entry.gpus)
            case e.LoadChange():
                self._loaded = self._loaded.difference(entry.gpus)
            case e.Snapshot():
                self._first_states.setdefault(entry.gpu, entry.state)
            case e.Ordered():
                self._order[entry.item, entry.check] = entry
            case e.Judged(check=check) if check.is_finding:
                self._incidents.setdefault((check.name, check.subject, check.outcome), entry)
            case e.Event(what="set-aside"):
                self._incidents.setdefault(entry.gpu, entry)
            case e.LoggedPlots():
                self._add_logged(entry)

    def extremes(self, gpu: int | None) -> dict[str, list[e.Extremes]]:
        """Map each of a card's readings, by name, to its (time, low, high) in each time bucket.

        With `gpu` None, return the readings of the whole machine.
        """
        self._fold_batch()
        return {
            name: [(x.from_s, x.low, x.high) for run in self._traces.runs((name, of)) for x in run]
            for name, of in self._traces
            if of == gpu
        }

    def timeline(self, start: e.Start, inventory: e.Inventory, elapsed_s: float) -> Timeline:
        self._fold_batch()
        traces = self._traces.copy()
        traces.bucket_at(self._logged_s or elapsed_s)
        self._mark_phase(traces, elapsed_s)
        last = self._power.latest()
        if last:
            traces.mark(MACHINE_POWER, last.t, last.power_w, last.power_w)
        incidents = tuple(self._incidents.values())
        if self._logged_s:
            incidents = tuple(self._logged_findings)
        return Timeline(
            start=start,
            inventory=inventory,
            step=self._step,
            traces=traces,
            first_states=dict(self._first_states),
            order=tuple(self._order.values()),
            incidents=incidents,
            last_samples=tuple(self._last_samples),
            loaded=self._loaded,
            held=self._power.held,
            last_draw=last,
            logged_s=self._logged_s,
            logged_step_s=self._logged_step_s,
        )

    def _add_logged(self, log: e.LoggedPlots) -> None:
        for name, extremes in log.traces.items():
            for from_s, low, high in extremes:
                self._traces.mark((name, log.gpu), log.start_s + from_s, low, high)
        self._logged_findings += (replace(x, t=log.start_s + x.t) for x in log.findings)
        self._logged_s = max(self._logged_s, log.start_s + log.duration_s)
        self._logged_step_s = max(self._logged_step_s, log.step_s)

    def _mark_phase(self, traces: Traces, until_s: float) -> None:
        if self._step and self._step.gpus:
            name = self._step.name if self._step.name in self._phases else "other work"
            traces.mark_span((PHASE + name, None), self._step.t, until_s)

    def _next_batch(self, t: float) -> None:
        self._fold_batch()
        self._batch_from_s = self._traces.bucket_at(t) * self._traces.bucket_s
        self._batch_to_s = min(self._batch_from_s + self._traces.bucket_s, t + _LONGEST_BATCH_S)

    def _fold_batch(self) -> None:
        by_card: dict[int, list[e.Sample]] = defaultdict(list)
        for sample in self._batch:
            by_card[sample.gpu].append(sample)
        for gpu, samples in by_card.items():
            self._fold_card(gpu, samples)
        for draw in self._power.totals(self._batch):
            self._traces.mark(MACHINE_POWER, draw.t, draw.power_w, draw.power_w)
        self._last_samples += self._batch
        self._batch = []

    def _fold_card(self, gpu: int, samples: list[e.Sample]) -> None:
        *readings, fans, events = (
            set(column) - {None} for column in zip(*map(_COLUMNS, samples), strict=True)
        )
        named = (*zip(_READINGS, readings, strict=True), ("fans_percent", chain(*fans)))
        for name, values in named:
            finite = list(filter(math.isfinite, values))
            if finite:
                self._traces.mark((name, gpu), samples[0].t, min(finite), max(finite))
        reasons = reduce(or_, events, 0)
        for reason in ClockEvent:
            if reasons & reason.value:
                self._traces.mark((f"{THROTTLE}{reason.name}", gpu), samples[0].t)


class _PowerSum:
    """Sums the cards' power over time.

    Cards report one by one, so a round of readings ends, and is summed, when a card reports again.
    """

    def __init__(self) -> None:
        self.held: PowerDraw | None = None
        self._readings: dict[int, tuple[float, float]] = {}
        self._round: set[int] = set()
        self._t = 0.0
        self._recent_w: deque[float] = deque(maxlen=_HELD_SAMPLES)

    def totals(self, samples: list[e.Sample]) -> list[PowerDraw]:
        """Add power samples, and return the cards' total for each round of readings that ends."""
        draws = []
        for sample in samples:
            if sample.power_w is None or not math.isfinite(sample.power_w):
                continue
            if sample.gpu in self._round:
                draws.append(self._end_round())
            self._round.add(sample.gpu)
            self._readings[sample.gpu] = (sample.t, sample.power_w)
            self._t = sample.t
        return draws

    def latest(self) -> PowerDraw | None:
        if not self._readings:
            return None
        return self._total()

    def _total(self) -> PowerDraw:
        since_s = self._t - _STALE_S
        return PowerDraw(self._t, sum([w for t, w in self._readings.values() if t >= since_s]))

    def _end_round(self) -> PowerDraw:
        draw = self._total()
        self._round.clear()
        self._recent_w.append(draw.power_w)
        held_w = min(self._recent_w)
        if len(self._recent_w) == _HELD_SAMPLES and (not self.held or held_w > self.held.power_w):
            self.held = PowerDraw(draw.t, held_w)
        return draw
