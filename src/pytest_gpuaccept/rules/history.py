"""A running summary of one card's telemetry, which the rules judge during and after the soak."""

import math
from collections import defaultdict
from typing import Literal

from pytest_gpuaccept.record.card import Card, ClockEvent, State
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, Reading, known, known_or

from .ratings import Ratings
from .regulation import HOT_C, THERMAL_FLAGS, Regulation
from .series import CounterRise, SensorPeak, Streak, SustainedMinimum
from .warmth import RestingHeat, WarmUp
from .xids import XidLog

# "light" is any load that does not keep the multiprocessors busy throughout.
# "logged" is whatever ran, if anything did, while another program took the samples.
LoadKind = Literal["burn", "training", "light", "logged"]
# What may be holding a card's clock down. "unknown": no heat, and power cannot be compared.
Constraint = Literal["heat", "power", "unknown", "nothing"]

LASTING_SAMPLES = 3
_WORKING_PERCENT = 50
# Where the load is not ours, a desktop can keep a card half busy at idle clocks.
_LOGGED_WORKING_PERCENT = 80
_RESTING_PERCENT = 5
_AWAKE_SHARE_OF_BOOST = 0.5
# A card that its power limit holds back draws nearly all of it: an H100 698 of 700 W.
_FAR_UNDER_LIMIT = 2 / 3
# Between two jobs a card can show 0% at most of its limit. One at rest drew 63 of 250 W at 82 °C.
_RESTING_SHARE_OF_LIMIT = 0.4
# A power limit can take the clock near idle once it is this far under the default, or this low.
_DEEP_CUT_SHARE, SLOT_POWER_W = 0.75, 75
# An H200's samples reached 1.37 times its limit. A sensor's glitch is many times it.
_CREDIBLE_OVERSHOOT = 2
_IDLE, _POWER_BRAKE = ClockEvent.IDLE.value, ClockEvent.POWER_BRAKE.value
_HW_SLOWDOWN, _HW_THERMAL = ClockEvent.HW_SLOWDOWN.value, ClockEvent.HW_THERMAL.value
_BUS_COUNTERS = ("pcie_replays", "aer_correctable", "aer_uncorrectable")
_COUNTERS = (*_BUS_COUNTERS, "corrected_errors", "lifetime_uncorrected_errors")
_NVLINK_COUNTERS = ("replays", "recoveries", "crc_errors", "packet_errors")


class CardHistory:
    """A running summary of one card's telemetry: peaks, streaks and counters' rises.

    It takes about one sample a second at most, and its memory does not grow with their number.
    """

    def __init__(self, card: Card, state: State) -> None:
        self.card = card
        self.ratings = Ratings.of(card)
        self.first = self.state = state
        self.is_logged = False
        self.samples = 0
        self.core = SensorPeak(credible_jump=10)
        self.memory = SensorPeak(credible_jump=10)
        self.power = SensorPeak(credible_jump=known_or(card.default_power_limit_w, 100.0))
        self.instant_peak_w: float | None = None
        self.sampled_peak_w: float | None = None
        self._margin_zero = SensorPeak(credible_jump=10)  # the core's °C at which no margin is left
        self.power_brake = Streak()
        self.unexplained_slowdown = Streak()
        self.no_margin = Streak()
        self.regulation = Regulation(self.ratings)
        self.warm_up = WarmUp()
        self.at_rest = RestingHeat(LASTING_SAMPLES)
        self.fan_stopped_beside_others = Streak()
        self.all_fans_stopped = Streak()
        self._forget_clocks()
        self.working_pcie_gen = SustainedMinimum()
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
        """Start a new variant of the load, such as a precision, whose clocks are tracked apart.

        A healthy card runs each precision at a different clock.
        """
        self._variant = variant

    def add_sample(self, sample: Sample, load: LoadKind | None = None) -> None:
        """Add one telemetry sample, taken under `load`.

        Keep this cheap: a day's log has 700,000.
        """
        self.samples += 1
        if load == "logged":
            self.is_logged = True
        working = None
        if load is not None and self.is_working(sample, load):
            working = (load, self._variant, round(self._limit_w or 0))
        self._add_heat(sample, working is not None)
        self._add_power(sample)
        self._add_clock(sample, working is not None)
        self.regulation.add(sample, working, self._limit_w)

    def is_working(self, sample: Sample, load: LoadKind) -> bool:
        """Say whether the card was busy in this sample, going mainly by its utilisation.

        The "light" kind of load never counts. In another program's log that lacks utilisation, the
        power drawn decides.
        """
        percent = sample.utilization_percent
        if load != "logged":
            if percent is None:
                return load == "burn"
            return load != "light" and percent >= _WORKING_PERCENT
        events = sample.clock_events or 0
        if events & _IDLE:  # some drivers go on showing 100% after the work has ended
            return False
        if percent is not None:
            return percent >= _LOGGED_WORKING_PERCENT
        limit_w = self._limit_w or self.ratings.default_limit_w or math.inf
        share = (sample.power_w or 0.0) / limit_w
        if events & THERMAL_FLAGS:  # a card that heat has slowed draws little
            return share > _RESTING_SHARE_OF_LIMIT
        return share >= _FAR_UNDER_LIMIT

    def add_state(self, time_s: float, state: State) -> None:
        is_lowered = known_or(state.power_limit_w, math.inf) < known_or(self.state.power_limit_w, 0)
        if is_lowered and not self.is_logged:  # we read the limit less often than the clocks
            self._forget_clocks()
        self.state = state
        self._limit_w = known(state.power_limit_w)
        self._has_very_low_limit = self._could_limit_stall()
        for name in _COUNTERS:
            self.counters[name].add(time_s, getattr(state, name))
        if not isinstance(state.nvlinks, Absent):
            for name in _NVLINK_COUNTERS:
                self.counters[f"nvlink_{name}"].add(time_s, getattr(state.nvlinks, name))

    def _forget_clocks(self) -> None:
        self.working_mhz = SustainedMinimum()
        self.capped_mhz = SustainedMinimum()  # held by a limit that could take it near idle
        self.unexplained_mhz: dict[Constraint, SustainedMinimum] = {
            "nothing": SustainedMinimum(),
            "unknown": SustainedMinimum(),
        }

    def _could_limit_stall(self) -> bool:
        """Say whether the power limit is so low that it may force the card down to idle clocks.

        If the limit is known but the default is not, assume that it may.
        """
        limit_w, default_w = self._limit_w, self.ratings.default_limit_w
        if limit_w is None:
            return False
        if default_w is None:
            return True
        if limit_w <= SLOT_POWER_W:
            return limit_w < default_w
        return limit_w <= _DEEP_CUT_SHARE * default_w

    def _add_heat(self, sample: Sample, working: bool) -> None:
        self.core.add(sample.temperature_c)
        self.memory.add(sample.memory_temperature_c)
        core_c = self.core.latest
        if core_c is None:
            return
        hot, fans = core_c >= HOT_C, sample.fans_percent
        if sample.margin_c is not None and sample.temperature_c is not None:
            self._add_margin(sample.temperature_c, sample.margin_c, sample.clock_events or 0, hot)
        if fans:
            self.fan_stopped_beside_others.add(hot and any(fans) and not all(fans))
            self.all_fans_stopped.add(hot and not any(fans))
        if working:
            self.warm_up.add(core_c, sample.power_w)
        else:
            self.warm_up.pause()
        if not working and self._is_resting(sample):
            self.at_rest.add(sample.t, core_c)
        else:
            self.at_rest.interrupt(sample.t)

    def _is_resting(self, sample: Sample) -> bool:
        if sample.utilization_percent is None or sample.utilization_percent > _RESTING_PERCENT:
            return False
        limit_w = self.ratings.default_limit_w or self._limit_w or math.inf
        return (sample.power_w or 0.0) <= _RESTING_SHARE_OF_LIMIT * limit_w

    def _add_margin(self, core_c: int, margin_c: int, events: int, hot: bool) -> None:
        """Track the T.Limit margin: the degrees left before any sensor reaches its limit.

        Some drivers give a false 0, so a margin of 0 is trusted only at a hot core.
        """
        self.no_margin.add(hot and margin_c <= 0)
        zero_c = core_c + margin_c
        borne_out = margin_c > 0 or bool(events & THERMAL_FLAGS)
        if borne_out and zero_c >= HOT_C and core_c == self.core.latest:
            self._margin_zero.add(zero_c)

    def _add_power(self, sample: Sample) -> None:
        self.power.add(sample.power_w)
        if sample.instant_power_w:
            self.instant_peak_w = self._higher_power(self.instant_peak_w, sample.instant_power_w)
        if sample.sampled_peak_w:
            self.sampled_peak_w = self._higher_power(self.sampled_peak_w, sample.sampled_peak_w)
        events = sample.clock_events
        if events is not None:
            self.power_brake.add(events & _POWER_BRAKE != 0)
            self.unexplained_slowdown.add(events & (_HW_SLOWDOWN | _HW_THERMAL) == _HW_SLOWDOWN)

    def _higher_power(self, peak_w: float | None, watts: float) -> float | None:
        """Return the higher of the peak and the new reading, unless the reading is absurdly high.

        A real peak may last only one sample, so a sensor's glitch is told by its size alone.
        """
        if peak_w is not None and watts <= peak_w:
            return peak_w
        default_w = known_or(self.card.default_power_limit_w, 0.0)
        usual_w = max(self.power.peak or 0.0, default_w, self._limit_w or 0.0)
        if usual_w and watts > _CREDIBLE_OVERSHOOT * usual_w:
            return peak_w
        return watts

    def _add_clock(self, sample: Sample, working: bool) -> None:
        found = None
        if working:
            found = clock_constraint(sample, self._limit_w)
            if not self._may_be_in_low_power_state(sample):
                self.working_pcie_gen.add(sample.pcie_gen)
            if self._has_very_low_limit and found in ("power", "unknown"):
                self.capped_mhz.add(sample.sm_mhz)
            else:
                self.working_mhz.add(sample.sm_mhz)
        for constraint, trough in self.unexplained_mhz.items():
            trough.add_if(constraint == found, sample.sm_mhz)

    def _may_be_in_low_power_state(self, sample: Sample) -> bool:
        """Say whether a sample from a saved log has an SM clock low enough to suggest power saving.

        A card that is saving power also slows its PCIe link. The answer is False in a live run.
        """
        if not self.is_logged or not sample.sm_mhz:
            return False
        return sample.sm_mhz < _AWAKE_SHARE_OF_BOOST * self.ratings.least_boost_mhz

    def _limit_c(self, absolute_c: Reading[int], margin_c: Reading[int]) -> int | None:
        if isinstance(absolute_c, Absent) and not isinstance(margin_c, Absent):
            zero_c = self._margin_zero.peak
            if zero_c is None:
                return None
            return round(zero_c) - margin_c
        return known(absolute_c)


def captured_history(card: Card, state: State) -> CardHistory:
    """Return a history with a single sample, made from the readings of one saved dump."""
    history = CardHistory(card, state)
    history.add_sample(Sample.of(card.index, state))
    return history


def clock_constraint(sample: Sample, limit_w: float | None) -> Constraint:
    """Return what could explain a low clock in this sample: heat, power, nothing or unknown.

    The power drawn decides, and not the power cap's flag, since stuck cards set that flag too.
    """
    events, power_w = sample.clock_events, sample.power_w
    if events is None and (sample.temperature_c or 0) >= HOT_C:
        return "heat"
    if events is not None and events & THERMAL_FLAGS:
        return "heat"
    if not power_w or not limit_w:
        return "unknown"
    if power_w < _FAR_UNDER_LIMIT * limit_w:
        return "nothing"
    return "power"
