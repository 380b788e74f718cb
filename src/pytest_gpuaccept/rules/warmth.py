"""Running summaries of how warm a card's core gets, under load and at rest."""

from dataclasses import dataclass

from .series import Mean

# A load is cut into stages of this many samples, of which the last repeats.
_STAGE_SAMPLES = (4, 4, 8, 16, 32, 64, 64, 64, 64)
_WARM_STAGE = 6  # from here on, a few more minutes change little
_LONGEST_PAUSE = 5  # samples, as between two precisions, after which a card warms up anew
_COOLING_S = 120  # a passive card in a slow draught takes this long after a load
_FALLING_C = 2


@dataclass(frozen=True)
class WarmPeriod:
    """The mean temperature and power over some consecutive samples under load."""

    temperature_c: float
    power_w: float | None


class WarmUp:
    """Records how a card heats up after a load begins, so that cards can be compared fairly.

    Time under load is divided into stages of 4 to 64 samples, and begins again after a pause. For
    each stage, `hottest` keeps the mean temperature and power of the hottest time through it. Cards
    are compared at the same stage, since one whose load began later is still cooler.
    """

    def __init__(self) -> None:
        self.hottest: list[WarmPeriod] = []  # by stage
        self._paused = 0
        self._begin_stage(0)

    def add(self, temperature_c: float, power_w: float | None) -> None:
        self._paused = 0
        self._temperature_c.add(temperature_c)
        if power_w:
            self._power_w.add(power_w)
        if self._temperature_c.count >= _STAGE_SAMPLES[self._stage]:
            self._end_stage()

    def pause(self) -> None:
        self._paused += 1
        if self._paused == _LONGEST_PAUSE + 1:
            self._begin_stage(0)

    def beside(self, other: "WarmUp") -> tuple[WarmPeriod, WarmPeriod] | None:
        """Return this card's and the other's mean readings after the same time under load.

        They are from the latest stage of warm-up that both have finished. Return None if that is
        only the first stage, or if one card is still warming up and the other is over a stage
        ahead.
        """
        reached = (len(self.hottest) - 1, len(other.hottest) - 1)
        stage = min(reached)
        if stage < 1 or (stage < _WARM_STAGE and max(reached) - stage > 1):
            return None
        return self.hottest[stage], other.hottest[stage]

    def _begin_stage(self, stage: int) -> None:
        self._stage = stage
        self._temperature_c, self._power_w = Mean(), Mean()

    def _end_stage(self) -> None:
        power_w = None
        if self._power_w.count:
            power_w = self._power_w.value
        period = WarmPeriod(self._temperature_c.value, power_w)
        if self._stage == len(self.hottest):
            self.hottest.append(period)
        elif period.temperature_c > self.hottest[self._stage].temperature_c:
            self.hottest[self._stage] = period
        self._begin_stage(min(self._stage + 1, len(_STAGE_SAMPLES) - 1))


class RestingHeat:
    """Tracks the highest steady temperature of an idle card, once it has had time to cool."""

    def __init__(self, lasting_samples: int) -> None:
        self._lasting_samples = lasting_samples
        self._left_to_cool_s = 0.0
        self._time_s = 0.0
        self._steady_samples = 0
        self._steady_c = 0.0
        self.latest_c: float | None = None  # None unless it is at rest now
        self.highest_c: float | None = None

    def add(self, time_s: float, temperature_c: float) -> None:
        step_s, self._time_s = max(time_s - self._time_s, 1), time_s
        if self._left_to_cool_s > 0:
            self._left_to_cool_s -= step_s
            return
        self.latest_c = temperature_c
        if not self._steady_samples or temperature_c <= self._steady_c - _FALLING_C:
            self._steady_samples, self._steady_c = 0, temperature_c
        self._steady_samples += 1
        if self._steady_samples >= self._lasting_samples:
            self.highest_c = max(temperature_c, self.highest_c or temperature_c)

    def interrupt(self, time_s: float) -> None:
        """Note that the card is not idle, so that the time allowed for cooling starts again."""
        self._time_s, self._left_to_cool_s = time_s, _COOLING_S
        self._steady_samples, self.latest_c = 0, None
