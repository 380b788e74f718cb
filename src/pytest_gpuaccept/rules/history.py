"""A running summary of one card's telemetry, which the rules judge during and after the soak."""

import math
from collections import defaultdict
from typing import Literal

from pytest_gpuaccept.record.card import Card, ClockEvent, State
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, Reading, known, known_or

from .series import CounterRise, Mean, SensorPeak, Streak, SustainedMinimum
from .xids import XidLog

# "light" is any load that does not keep the multiprocessors busy throughout.
LoadKind = Literal["burn", "training", "light"]
# What may be holding a card's clock down. "unknown": no heat, and power cannot be compared.
Constraint = Literal["heat", "power", "unknown", "nothing"]

HOT_C = 75  # every fan runs by here, and no card slows down for a core that is cooler
_WORKING_PERCENT = 50
# A card that its power limit holds back draws nearly all of it: an H100 698 of 700 W.
_FAR_UNDER_LIMIT = 2 / 3
# An H200's samples reached 1.37 times its limit. A sensor's glitch is many times it.
_CREDIBLE_OVERSHOOT = 2
_THERMAL = ClockEvent.SW_THERMAL | ClockEvent.HW_THERMAL
_BUS_COUNTERS = ("pcie_replays", "aer_correctable", "aer_uncorrectable")
_COUNTERS = (*_BUS_COUNTERS, "corrected_errors", "lifetime_uncorrected_errors")
_NVLINK_COUNTERS = ("replays", "recoveries", "crc_errors", "packet_errors")


class CardHistory:
    def __init__(self, card: Card, state: State) -> None:
        self.card = card
        self.first = self.state = state
        self.samples = 0
        self.core = SensorPeak(credible_jump=10)
        self.memory = SensorPeak(credible_jump=10)
        self.power = SensorPeak(credible_jump=known_or(card.default_power_limit_w, 100.0))
        self.instant_peak_w: float | None = None
        self.sampled_peak_w: float | None = None
        self._margin_zero = SensorPeak(credible_jump=10)  # the core's °C at which no margin is left
        self.flags = {flag: Streak() for flag in ClockEvent}
        self.unexplained_slowdown = Streak()
        self.no_margin = Streak()
        self.slowdown_with_cool_core = Streak()
        self.fan_stopped_beside_others = Streak()
        self.all_fans_stopped = Streak()
        self.working_mhz = SustainedMinimum()
        self.unexplained_mhz = _unexplained_minima()
        self.working_pcie_gen = SustainedMinimum()
        # By the load and its variant, and by whether SW_THERMAL was on.
        self.mhz: dict[tuple[tuple[LoadKind, str], bool], Mean] = defaultdict(Mean)
        self._variant = ""
        self.counters: dict[str, CounterRise] = defaultdict(CounterRise)
        self.xids = XidLog()
        self.add_state(0.0, state)

    @property
    def slowdown_c(self) -> int | None:
        return self._limit_c(self.card.slowdown_c, self.card.slowdown_margin_c)

    @property
    def shutdown_c(self) -> int | None:
        return self._limit_c(self.card.shutdown_c, self.card.shutdown_margin_c)

    def begin_variant(self, variant: str) -> None:
        """Keep the coming clocks apart: a healthy card runs each precision at its own."""
        self._variant = variant

    def add_sample(self, sample: Sample, load: LoadKind | None = None) -> None:
        self.samples += 1
        self.core.add(sample.temperature_c)
        self.memory.add(sample.memory_temperature_c)
        self.power.add(sample.power_w)
        self.instant_peak_w = self._higher_power(self.instant_peak_w, sample.instant_power_w)
        self.sampled_peak_w = self._higher_power(self.sampled_peak_w, sample.sampled_peak_w)
        hot = (self.core.latest or 0) >= HOT_C
        self._add_margin(sample, hot)
        if sample.clock_events is not None:
            self._add_flags(sample.clock_events, cool=self.core.latest is not None and not hot)
        if fans := sample.fans_percent:
            self.fan_stopped_beside_others.add(hot and any(fans) and not all(fans))
            self.all_fans_stopped.add(hot and not any(fans))
        working = load is not None and _is_working(sample, load)
        self._add_unexplained_clock(sample, working)
        if load is not None and working:
            self.working_mhz.add(sample.sm_mhz)
            self.working_pcie_gen.add(sample.pcie_gen)
            if sample.sm_mhz is not None:
                slowed = bool((sample.clock_events or 0) & ClockEvent.SW_THERMAL)
                self.mhz[(load, self._variant), slowed].add(sample.sm_mhz)

    def add_state(self, time_s: float, state: State) -> None:
        if known_or(state.power_limit_w, math.inf) < known_or(self.state.power_limit_w, 0.0):
            self.unexplained_mhz = _unexplained_minima()  # they were held to the old limit
        self.state = state
        for name in _COUNTERS:
            self.counters[name].add(time_s, getattr(state, name))
        if not isinstance(state.nvlinks, Absent):
            for name in _NVLINK_COUNTERS:
                self.counters[f"nvlink_{name}"].add(time_s, getattr(state.nvlinks, name))

    def _higher_power(self, peak_w: float | None, watts: float | None) -> float | None:
        """Return the new peak. A real one may last one sample, so only its size shows a glitch."""
        limits_w = (self.card.default_power_limit_w, self.state.power_limit_w)
        usual_w = max(self.power.peak or 0.0, *(known_or(each, 0.0) for each in limits_w))
        if not watts or (usual_w and watts > _CREDIBLE_OVERSHOOT * usual_w):
            return peak_w
        return max(watts, peak_w or 0.0)

    def _add_unexplained_clock(self, sample: Sample, working: bool) -> None:
        found = clock_constraint(sample, known(self.state.power_limit_w))
        for constraint, trough in self.unexplained_mhz.items():
            if working and constraint == found:
                trough.add(sample.sm_mhz)
            else:
                trough.interrupt()

    def _add_margin(self, sample: Sample, hot: bool) -> None:
        """Track the T.Limit margin, the least of all sensors'. Some drivers give a false 0."""
        if sample.margin_c is None or sample.temperature_c is None:
            return
        self.no_margin.add(hot and sample.margin_c <= 0)
        zero_c = sample.temperature_c + sample.margin_c
        borne_out = sample.margin_c > 0 or bool((sample.clock_events or 0) & _THERMAL)
        if borne_out and zero_c >= HOT_C and sample.temperature_c == self.core.latest:
            self._margin_zero.add(zero_c)

    def _add_flags(self, events: int, cool: bool) -> None:
        for flag, streak in self.flags.items():
            streak.add(bool(events & flag.value))
        slowdown = bool(events & ClockEvent.HW_SLOWDOWN)
        self.unexplained_slowdown.add(slowdown and not events & ClockEvent.HW_THERMAL)
        self.slowdown_with_cool_core.add(cool and bool(events & _THERMAL))

    def _limit_c(self, absolute_c: Reading[int], margin_c: Reading[int]) -> int | None:
        if isinstance(absolute_c, Absent) and not isinstance(margin_c, Absent):
            zero_c = self._margin_zero.peak
            return None if zero_c is None else round(zero_c) - margin_c
        return known(absolute_c)


def captured_history(card: Card, state: State) -> CardHistory:
    """Make a history of one sample from a capture's readings."""
    history = CardHistory(card, state)
    history.add_sample(Sample.of(card.index, state))
    return history


def clock_constraint(sample: Sample, limit_w: float | None) -> Constraint:
    """Return what could explain a low clock. Stuck cards set the power cap's flag too."""
    events, power_w = sample.clock_events, sample.power_w
    hot = (sample.temperature_c or 0) >= HOT_C if events is None else bool(events & _THERMAL)
    if hot:
        return "heat"
    if not power_w or not limit_w:
        return "unknown"
    return "nothing" if power_w < _FAR_UNDER_LIMIT * limit_w else "power"


def _unexplained_minima() -> dict[Constraint, SustainedMinimum]:
    return {"nothing": SustainedMinimum(), "unknown": SustainedMinimum()}


def _is_working(sample: Sample, load: LoadKind) -> bool:
    if sample.utilization_percent is None:
        return load == "burn"
    return load != "light" and sample.utilization_percent >= _WORKING_PERCENT
