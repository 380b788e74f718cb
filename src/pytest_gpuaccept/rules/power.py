"""Checks a card's power limit, its power brake, and its clocks under load."""

from collections.abc import Iterator

from msgspec.structs import replace

from pytest_gpuaccept.record.card import ClockEvent, State
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured, worst
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .history import LASTING_SAMPLES, SLOT_POWER_W, CardHistory, clock_constraint

_CLOCKS = "throttle.clocks"
_ABOVE_IDLE = "a working card runs well above its idle clock"
# A 70 W card under a tensor burn keeps over a third of its maximum; idle clocks are under a fifth.
_COLLAPSED_SHARE, _IDLE_SHARE = 0.25, 0.2
# From Ada on, even a 70 W card or a laptop gives a maximum of 3105 MHz, which it never nears.
_HIGHEST_FLOOR_MHZ = 500
# A higher reading at rest is a desktop's activity. An H100 idles at 345 MHz.
_HIGHEST_IDLE_MHZ = 400
_NEAR_IDLE = 1.5
# In a capture the load is not ours, and a desktop can keep a card half busy at idle clocks.
_CAPTURED_LOAD_PERCENT = 80

_LOW_CLOCK = {
    "nothing": "The clock was low under load, with power far under its limit and no heat",
    "unknown": "The clock was low under load, with no heat. The card's power draw or power "
    "limit is not reported, so a power cap cannot be ruled out",
}
_CAPPED = "The clock was near idle under load, which a power limit this low can explain"
_RAISE_LIMIT = "Raise the power limit towards the card's default, and test again."
_MAYBE_CAPPED = "The clock was near idle under load. The log has no power limit to rule out a cap"
_MAYBE_AT_REST = (
    "The clock was near idle at high utilisation. "
    "The log has neither throttle reasons nor memory.used, "
    "so this may be a stale reading from an idle card"
)
_OF_UNKNOWN_MODEL = "The clock was near idle under load. The log does not give the card's model"
_STUCK_GB10 = "The GB10 was held at a low clock under load"


def limit(history: CardHistory) -> Check:
    """Warn if the card's power limit is set below its default."""
    name, default_w = "power.limit", history.card.default_power_limit_w
    if isinstance(default_w, Absent):
        return unmeasured(name, default_w)
    default = Limit(warn_below=default_w, origin="the card's default")
    return judge(name, history.state.power_limit_w, default, unit="W")


def brake(history: CardHistory) -> Check:
    """Fail a card on the power brake's flag, or on an HW_SLOWDOWN that lasts with no heat.

    A brief HW_SLOWDOWN is normal while clocks change.
    """
    name, streak = "throttle.hardware", history.unexplained_slowdown
    if history.power_brake.longest:
        return Check(name=name, outcome="fail", seen="The power brake cut the card's clocks")
    if streak.longest >= LASTING_SAMPLES:
        seen = f"Hardware slowdown lasted {streak.longest} samples, with no sign of heat"
        return Check(name=name, outcome="fail", seen=seen)
    if streak.longest and history.samples == 1:
        return Check(name=name, outcome="warn", seen="Hardware slowdown is on in the only sample")
    if isinstance(history.state.clock_events, Absent):
        return unmeasured(name, history.state.clock_events)
    return Check(name=name, outcome="pass")


def clocks(history: CardHistory) -> Check:
    """Check the lowest SM clock that the card sustained under full load.

    A clock near idle fails, and on a GB10 so does one under half of its rated boost. One under a
    third of the maximum fails if neither power nor heat explains it. A low clock only warns where a
    very low power limit may be the cause, or a reading needed to be sure is missing.
    """
    max_mhz, lowest = history.ratings.max_mhz, history.working_mhz.lowest
    if max_mhz is None and history.is_logged and lowest and lowest <= _HIGHEST_IDLE_MHZ:
        above_idle = Limit(warn_below=_HIGHEST_IDLE_MHZ + 1, origin=_ABOVE_IDLE)
        return _judge(lowest, above_idle, _OF_UNKNOWN_MODEL)
    for reading in (max_mhz or history.card.max_sm_mhz, history.state.sm_mhz):
        if isinstance(reading, Absent):
            return unmeasured(_CLOCKS, reading)
    checks = list(_against_floors(history, max_mhz or 0))
    if not checks:
        return unmeasured(_CLOCKS, Absent("not-run", "The card was never seen under full load"))
    return worst(*checks)


def _against_floors(history: CardHistory, max_mhz: int) -> Iterator[Check]:
    lowest, capped = history.working_mhz.lowest, history.capped_mhz.lowest
    near_idle_mhz = _near_idle_mhz(history, max_mhz)
    must = Limit(at_least=near_idle_mhz, origin=_ABOVE_IDLE)
    should = Limit(warn_below=near_idle_mhz, origin=_ABOVE_IDLE)
    if lowest is not None:
        if history.ratings.is_gb10:
            yield _judge(lowest, _half_of_boost(history, fails=True), _STUCK_GB10)
        elif history.is_logged and isinstance(history.state.power_limit_w, Absent):
            yield _judge(lowest, should, _MAYBE_CAPPED)
        elif _may_be_at_rest(history):
            yield _judge(lowest, should, _MAYBE_AT_REST)
        else:
            yield _judge(lowest, must, "")
    if capped is not None:
        check = _judge(capped, should, _CAPPED)
        if check.is_finding:
            check = replace(check, cause="set-up", advice=_RAISE_LIMIT)
        yield check
    is_working = not _may_be_at_rest(history)
    for constraint, trough in history.unexplained_mhz.items():
        if trough.lowest is not None:
            limit = _third_of(max_mhz, fails=constraint == "nothing" and is_working)
            yield _judge(trough.lowest, limit, _LOW_CLOCK[constraint])


def _may_be_at_rest(history: CardHistory) -> bool:
    """Say whether a saved log has too few columns to prove that the card was working.

    That is so if it records neither the reasons for throttling nor the memory in use. Utilisation
    alone is no proof: some drivers go on showing 100% after the work has ended.
    """
    state = history.state
    unread = isinstance(state.clock_events, Absent) and isinstance(state.memory_used_mib, Absent)
    return history.is_logged and unread


def captured_clocks(history: CardHistory) -> Check | None:
    """Return a warning if one saved dump shows a busy card with a low clock, else None.

    A single reading is too little to pass or fail a card.
    """
    state, max_mhz = history.state, history.ratings.max_mhz
    mhz = known(state.sm_mhz)
    if max_mhz is None or mhz is None or not _is_busy(state):
        return None
    constraint = clock_constraint(Sample.of(history.card.index, state), known(state.power_limit_w))
    above_idle = Limit(warn_below=_near_idle_mhz(history, max_mhz), origin=_ABOVE_IDLE)
    checks = [_judge(mhz, above_idle, "The clock was near idle on a busy card")]
    if history.ratings.is_gb10:
        checks.append(_judge(mhz, _half_of_boost(history, fails=False), _STUCK_GB10))
    if constraint in _LOW_CLOCK:
        checks.append(_judge(mhz, _third_of(max_mhz, fails=False), _LOW_CLOCK[constraint]))
    return next((check for check in checks if check.is_finding), None)


def _judge(mhz: int, floor: Limit, if_missed: str) -> Check:
    check = judge(_CLOCKS, mhz, floor, unit="MHz")
    if check.is_finding:
        return replace(check, seen=if_missed)
    return check


def _half_of_boost(history: CardHistory, *, fails: bool) -> Limit:
    """Return the lower limit on a GB10's clock under load, which is half of its rated boost.

    A lower clock fails if `fails`, and otherwise warns. A lowered power limit cannot be the cause,
    since a GB10 has none that its owner can set.
    """
    boost_mhz = round(history.ratings.boost_mhz or 0)
    return _floor(boost_mhz // 2, f"half of the rated boost of {boost_mhz} MHz", fails)


def _third_of(max_mhz: int, *, fails: bool) -> Limit:
    return _floor(max_mhz // 3, f"a third of the maximum of {max_mhz} MHz", fails)


def _floor(mhz: int, origin: str, fails: bool) -> Limit:
    if fails:
        return Limit(at_least=mhz, origin=origin)
    return Limit(warn_below=mhz, origin=origin)


def _near_idle_mhz(history: CardHistory, max_mhz: int) -> int:
    """Return the SM clock, in MHz, under which a loaded card counts as stuck near idle.

    It is a fixed share of `max_mhz`, up to 500 MHz. It is raised to 1.5 times the card's first
    reading if that was an idle clock, unless the card has a lowered power limit or only slot power.
    """
    floor_mhz = min(round(max_mhz * _COLLAPSED_SHARE), _HIGHEST_FLOOR_MHZ)
    default_w = known_or(history.card.default_power_limit_w, 0.0)
    has_power = SLOT_POWER_W < default_w <= known_or(history.state.power_limit_w, 0.0)
    rest_mhz = known_or(history.first.sm_mhz, 0)
    if has_power and rest_mhz <= min(max_mhz * _IDLE_SHARE, _HIGHEST_IDLE_MHZ):
        return max(floor_mhz, round(rest_mhz * _NEAR_IDLE))
    return floor_mhz


def _is_busy(state: State) -> bool:
    """Say whether saved nvidia-smi output shows a card that is really working.

    It needs high utilisation, and either a compute process or no sign of idling: no idle flag, and
    memory in use that is not 0. Some drivers go on showing 100% after the work has ended.
    """
    if known_or(state.utilization_percent, 0) < _CAPTURED_LOAD_PERCENT:
        return False
    if any(process.type == "C" for process in known_or(state.processes, ())):
        return True
    at_rest = known_or(state.clock_events, 0) & ClockEvent.IDLE
    return not at_rest and known(state.memory_used_mib) != 0
