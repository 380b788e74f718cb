"""Whether a card gets the power that it needs, and keeps its clocks."""

from pytest_gpuaccept.record.card import ClockEvent, State
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured, worst
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .history import CardHistory, clock_constraint
from .thermal import LASTING_SAMPLES

_CLOCKS = "throttle.clocks"
_ABOVE_IDLE = "a working card runs well above its idle clock"
# A 70 W card under a tensor burn keeps over a third of its maximum; idle clocks are under a fifth.
_COLLAPSED_SHARE, _IDLE_SHARE = 0.25, 0.2
# From Ada on, even a 70 W card or a laptop gives a maximum of 3105 MHz, which it never nears.
_HIGHEST_FLOOR_MHZ = 500
# A higher reading at rest is a desktop's activity. An H100 idles at 345 MHz.
_HIGHEST_IDLE_MHZ = 400
_NEAR_IDLE = 1.5
_SLOT_POWER_W = 75
# In a capture the load is not ours, and a desktop can keep a card half busy at idle clocks.
_CAPTURED_LOAD_PERCENT = 80

_LOW_CLOCK = {
    "nothing": "The clock was low under load, with power far under its limit and no heat",
    "unknown": "The clock was low under load, with no heat. The card gives no power or no limit, "
    "so a power cap cannot be ruled out",
}


def limit(history: CardHistory) -> Check:
    name, default_w = "power.limit", history.card.default_power_limit_w
    if isinstance(default_w, Absent):
        return unmeasured(name, default_w)
    default = Limit(warn_below=default_w, origin="the card's default")
    return judge(name, history.state.power_limit_w, default, unit="W")


def brake(history: CardHistory) -> Check:
    """Check for the power brake, or a lasting HW_SLOWDOWN, which flickers as clocks change."""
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


def clocks(history: CardHistory) -> Check:
    """Judge the clocks that the card kept to under this suite's own load.

    Nothing excuses clocks near idle. Under a third of the maximum, power or heat must explain them.
    """
    max_mhz = history.card.max_sm_mhz
    if isinstance(max_mhz, Absent):
        return unmeasured(_CLOCKS, max_mhz)
    if isinstance(history.state.sm_mhz, Absent):
        return unmeasured(_CLOCKS, history.state.sm_mhz)
    if history.working_mhz.lowest is None:
        return unmeasured(_CLOCKS, Absent("not-run", "The card was never seen under full load"))
    floor = Limit(at_least=_near_idle_mhz(history, max_mhz), origin=_ABOVE_IDLE)
    checks = [judge(_CLOCKS, history.working_mhz.lowest, floor, unit="MHz")]
    for constraint, trough in history.unexplained_mhz.items():
        if trough.lowest is not None:
            limit = _third_of(max_mhz, fails=constraint == "nothing")
            checks.append(
                judge(_CLOCKS, trough.lowest, limit, unit="MHz", seen=_LOW_CLOCK[constraint])
            )
    return worst(*checks)


def captured_clocks(history: CardHistory) -> Check | None:
    """Return a warning for a busy card with low clocks. One moment proves nothing either way."""
    state, max_mhz = history.state, known(history.card.max_sm_mhz)
    if max_mhz is None or (mhz := known(state.sm_mhz)) is None or not _is_busy(state):
        return None
    constraint = clock_constraint(Sample.of(history.card.index, state), known(state.power_limit_w))
    if mhz < (floor_mhz := _near_idle_mhz(history, max_mhz)):
        limit = Limit(warn_below=floor_mhz, origin=_ABOVE_IDLE)
        return judge(_CLOCKS, mhz, limit, unit="MHz", seen="The clock was near idle on a busy card")
    if constraint not in _LOW_CLOCK:
        return None
    limit = _third_of(max_mhz, fails=False)
    check = judge(_CLOCKS, mhz, limit, unit="MHz", seen=_LOW_CLOCK[constraint])
    return check if check.is_finding else None


def _third_of(max_mhz: int, *, fails: bool) -> Limit:
    third, origin = max_mhz // 3, f"a third of the maximum of {max_mhz} MHz"
    return Limit(at_least=third, origin=origin) if fails else Limit(warn_below=third, origin=origin)


def _near_idle_mhz(history: CardHistory, max_mhz: int) -> int:
    """Return the clock under which a card is as good as idle.

    A card with all its power is also held clear of the clock at which it was seen to rest.
    """
    floor_mhz = min(round(max_mhz * _COLLAPSED_SHARE), _HIGHEST_FLOOR_MHZ)
    default_w = known_or(history.card.default_power_limit_w, 0.0)
    has_power = _SLOT_POWER_W < default_w <= known_or(history.state.power_limit_w, 0.0)
    rest_mhz = known_or(history.first.sm_mhz, 0)
    if has_power and rest_mhz <= min(max_mhz * _IDLE_SHARE, _HIGHEST_IDLE_MHZ):
        return max(floor_mhz, round(rest_mhz * _NEAR_IDLE))
    return floor_mhz


def _is_busy(state: State) -> bool:
    """Whether work was running. Some drivers go on showing 100% after it has ended."""
    if known_or(state.utilization_percent, 0) < _CAPTURED_LOAD_PERCENT:
        return False
    if any(process.type == "C" for process in known_or(state.processes, ())):
        return True
    at_rest = known_or(state.clock_events, 0) & ClockEvent.IDLE
    return not at_rest and known(state.memory_used_mib) != 0
