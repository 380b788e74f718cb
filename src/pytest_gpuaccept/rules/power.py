"""Whether a card gets the power that it needs, and keeps its clocks."""

from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent

from .history import History
from .thermal import LASTING_SAMPLES

# A 70 W card under a tensor burn keeps over a third of its maximum; idle clocks are under a fifth.
_COLLAPSED_SHARE = 0.25
# From Ada on, even a 70 W card or a laptop gives a maximum of 3105 MHz, which it never nears.
_HIGHEST_FLOOR_MHZ = 500


def limit(history: History) -> Check:
    name, default_w = "power.limit", history.card.default_power_limit_w
    if isinstance(default_w, Absent):
        return unmeasured(name, default_w)
    default = Limit(warn_below=default_w, origin="the card's default")
    return judge(name, history.state.power_limit_w, default, unit="W")


def brake(history: History) -> Check:
    """HW_SLOWDOWN alone also flickers at each change of clocks, so it must last."""
    name, streak = "throttle.hardware", history.unexplained_slowdown
    if history.flags[ClockEvent.POWER_BRAKE].longest:
        return Check(name=name, outcome="fail", seen="The power brake cut the card's clocks")
    if streak.longest >= LASTING_SAMPLES:
        seen = f"Hardware slowdown lasted {streak.longest} samples, with no sign of heat"
        return Check(name=name, outcome="fail", seen=seen)
    if streak.longest and history.samples == 1:
        return Check(name=name, outcome="warn", seen="Hardware slowdown is on in the one sample")
    if isinstance(history.state.clock_events, Absent):
        return unmeasured(name, history.state.clock_events)
    return Check(name=name, outcome="pass")


def clocks(history: History) -> Check:
    """No reason that the driver gives excuses idle clocks under full load."""
    name, max_mhz = "throttle.clocks", history.card.max_sm_mhz
    if isinstance(max_mhz, Absent):
        return unmeasured(name, max_mhz)
    if isinstance(history.state.sm_mhz, Absent):
        return unmeasured(name, history.state.sm_mhz)
    if history.working_mhz.lowest is None:
        return unmeasured(name, Absent("not-run", "The card was never seen under full load"))
    floor_mhz = min(round(max_mhz * _COLLAPSED_SHARE), _HIGHEST_FLOOR_MHZ)
    floor = Limit(at_least=floor_mhz, origin="clear of its idle clock")
    return judge(name, history.working_mhz.lowest, floor, unit="MHz")
