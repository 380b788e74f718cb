"""A card's utilisation, clock and throttling in training, to tell a slow card from a slow host."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.entries import Sample

HOST_ADVICE = (
    "The cards are not to blame: the host did not keep them supplied with work. "
    "Stop other programs, or give the run more CPU cores, and run again."
)
_LEAST_BUSY = 0.5
# The power cap is left out, since it is on under any full load.
_THROTTLED = (
    ClockEvent.SW_THERMAL | ClockEvent.HW_THERMAL | ClockEvent.HW_SLOWDOWN | ClockEvent.POWER_BRAKE
)


@dataclass(frozen=True)
class Effort:
    """A card's median utilisation and clock during training, and whether it mostly throttled.

    None stands for a reading that the card does not give.
    """

    busy_share: float | None = None  # of the time, in which a kernel ran
    sm_mhz: float | None = None
    is_throttled: bool = False

    @property
    def is_starved(self) -> bool:
        """Whether the card was idle most of the time, so that its speed and clock prove nothing."""
        return self.busy_share is not None and self.busy_share < _LEAST_BUSY

    def while_busy(self, speed: float) -> float:
        """Return `speed` divided by the card's utilisation: its speed had it never been idle."""
        if self.busy_share is None:
            return speed
        return speed / max(self.busy_share, 0.01)  # the driver counts in whole percent


def effort_of(samples: Iterable[Sample | None]) -> Effort:
    """Summarise a card's samples as its median utilisation and clock, and its throttling."""
    taken = [sample for sample in samples if sample is not None]
    shares = [x.utilization_percent / 100 for x in taken if x.utilization_percent is not None]
    throttled = [x for x in taken if (x.clock_events or 0) & _THROTTLED]
    return Effort(
        busy_share=median_or_none(shares),
        sm_mhz=median_or_none([x.sm_mhz for x in taken if x.sm_mhz]),
        is_throttled=2 * len(throttled) > len(taken),
    )


def median_or_none(values: list[float]) -> float | None:
    if not values:
        return None
    return median(values)


def clock_explains(speed_share: float, mhz: float | None, usual_mhz: float | None) -> bool:
    """Say whether a clock is low enough to account for at least half of a loss of speed."""
    if not mhz or not usual_mhz:
        return False
    return 1 - mhz / usual_mhz >= (1 - speed_share) / 2
