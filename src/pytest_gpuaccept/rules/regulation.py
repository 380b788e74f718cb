"""A running summary of a card's thermal slowdown: how long it lasted, and what it cost."""

from collections import defaultdict

from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.entries import Sample

from .ratings import Ratings
from .series import Mean, Streak, SustainedMinimum

HOT_C = 75  # every fan runs by here, and no card slows down for a core that is cooler
# Plain numbers, since an operator on a ClockEvent takes longer than all else done with a sample.
THERMAL_FLAGS = (ClockEvent.SW_THERMAL | ClockEvent.HW_THERMAL).value
_HW_THERMAL = ClockEvent.HW_THERMAL.value
_POWER_CAP = ClockEvent.SW_POWER_CAP.value

HELD_SAMPLES = 5  # for which a clock must be held down, before that fails a card
BASELINE_SAMPLES = 10
_SURELY_REGULATED_C = 85  # where a log has no flags
# Healthy V100s drew over 290 of 300 W, and an overheated L4 58 of 72. Under the power cap's flag,
# one reading of an older card swings further.
_AT_LIMIT_SHARE, _AT_CAP_SHARE = 0.95, 0.9
_POWER_BAND_W = 10

# Clocks are compared only within one kind of load, variant and power limit.
LoadKey = tuple[str, str, int]


class ClocksUnderLoad:
    """A card's mean clocks under one load, kept apart by whether a thermal flag was on."""

    def __init__(self) -> None:
        self.samples = 0
        self.flagged_mhz = Mean()
        self.flagged_w = Mean()
        self._free_mhz: dict[int, Mean] = defaultdict(Mean)  # by band of power

    def add(self, mhz: int, power_w: float | None, flagged: bool) -> None:
        self.samples += 1
        if flagged:
            self.flagged_mhz.add(mhz)
            self.flagged_w.add(power_w or 0.0)
        else:
            self._free_mhz[int((power_w or 0.0) // _POWER_BAND_W)].add(mhz)

    def baseline_mhz(self, least_power_w: float) -> float | None:
        """Return the mean clock of samples with no thermal flag, at `least_power_w` or more.

        Power is compared in bands, so the threshold is rounded down. Return None if there are too
        few such samples.
        """
        lowest_band = least_power_w // _POWER_BAND_W
        means = [mean for band, mean in self._free_mhz.copy().items() if band >= lowest_band]
        count = sum(mean.count for mean in means)
        if count < BASELINE_SAMPLES:
            return None
        return sum(mean.total for mean in means) / count

    def cost(self, baseline_mhz: float) -> float:
        """Return the share of the load's clock cycles that thermal slowdown cost."""
        return self.flagged_mhz.count / self.samples * (1 - self.flagged_mhz.value / baseline_mhz)


class Regulation:
    """Tracks how long a card's thermal slowdown flags were on, and its clocks meanwhile.

    A sample with a flag counts as slowed, unless the core is cool and the card is either idle or at
    its full clock.
    """

    def __init__(self, ratings: Ratings) -> None:
        self._ratings = ratings
        self.by_hardware = Streak()
        self.slowed_by_hardware = Streak()
        self.harmless_under_load = Streak()
        self.slowed = Streak()
        self.slowed_with_cool_core = Streak()
        self.slowed_mhz = Mean()  # under any work, however light
        # The clocks kept to under load while flagged: with power to spare, and with a cool core.
        self.power_to_spare_mhz = SustainedMinimum(HELD_SAMPLES)
        self.cool_core_mhz = SustainedMinimum(HELD_SAMPLES)
        # In a log without flags: the clock kept to at a hot core, and the highest under load.
        self.hot_mhz = SustainedMinimum(HELD_SAMPLES)
        self.fastest_mhz = 0
        self.by_load: dict[LoadKey, ClocksUnderLoad] = defaultdict(ClocksUnderLoad)
        self._was_flagged = False

    def add(self, sample: Sample, load: LoadKey | None, limit_w: float | None) -> None:
        """Add one telemetry sample to the summary.

        `load` identifies the load that the card is working on, and is None if it is not working.
        `limit_w` is its power limit.
        """
        events = sample.clock_events
        if events is None:
            self._add_without_flags(sample, load is not None, limit_w)
            return
        flagged = bool(events & THERMAL_FLAGS)
        # Only power tells a log's light loads, which run at higher clocks, from its heavy ones.
        if load is not None and sample.sm_mhz and (sample.power_w or load[0] != "logged"):
            self.by_load[load].add(sample.sm_mhz, sample.power_w, flagged)
        if flagged or self._was_flagged:  # else no streak begins or ends
            self._add_flags(sample, events, load is not None, limit_w)
        self._was_flagged = flagged

    def has_power_to_spare(self, sample: Sample, limit_w: float | None) -> bool:
        """Say whether the card draws too little power for its power limit to be slowing it."""
        may_be_capped = sample.clock_events is None or bool(sample.clock_events & _POWER_CAP)
        if sample.power_w and limit_w and may_be_capped:
            return sample.power_w < _AT_CAP_SHARE * limit_w
        if sample.power_w and limit_w:
            return sample.power_w < _AT_LIMIT_SHARE * limit_w
        if (sample.clock_events or 0) & _POWER_CAP:
            return False
        if sample.power_w and self._ratings.default_limit_w:
            return sample.power_w < _AT_CAP_SHARE * self._ratings.default_limit_w
        return sample.clock_events is not None

    def is_at_full_clock(self, sample: Sample) -> bool:
        full_mhz = self._ratings.full_mhz
        return full_mhz is not None and (sample.sm_mhz or 0) >= full_mhz

    def _add_flags(self, sample: Sample, events: int, working: bool, limit_w: float | None) -> None:
        flagged = bool(events & THERMAL_FLAGS)
        cool = sample.temperature_c is not None and sample.temperature_c < HOT_C
        at_rest = not working and sample.utilization_percent == 0
        harmless = cool and (at_rest or self.is_at_full_clock(sample))
        slowed = flagged and not harmless
        self.by_hardware.add(bool(events & _HW_THERMAL))
        self.harmless_under_load.add(flagged and harmless and working)
        self.slowed.add(slowed)
        self.slowed_by_hardware.add(slowed and bool(events & _HW_THERMAL))
        self.slowed_with_cool_core.add(slowed and cool)
        if slowed and sample.sm_mhz and (working or sample.utilization_percent):
            self.slowed_mhz.add(sample.sm_mhz)
        spare = slowed and working and self.has_power_to_spare(sample, limit_w)
        self.power_to_spare_mhz.add_if(spare, sample.sm_mhz)
        self.cool_core_mhz.add_if(slowed and working and cool, sample.sm_mhz)

    def _add_without_flags(self, sample: Sample, working: bool, limit_w: float | None) -> None:
        hot = working and (sample.temperature_c or 0) >= _SURELY_REGULATED_C
        spare = hot and self.has_power_to_spare(sample, limit_w)
        self.power_to_spare_mhz.add_if(spare, sample.sm_mhz)
        can_compare_power = sample.power_w and (limit_w or self._ratings.default_limit_w)
        self.hot_mhz.add_if(hot and not can_compare_power, sample.sm_mhz)
        if working and sample.sm_mhz and sample.sm_mhz > self.fastest_mhz:
            self.fastest_mhz = sample.sm_mhz
