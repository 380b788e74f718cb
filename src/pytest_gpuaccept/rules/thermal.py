"""Checks a card's core and memory temperatures against its own limits, and checks its fans."""

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, Reading, known

from . import throttling
from .history import LASTING_SAMPLES, CardHistory

_STOP_SHORT_OF_SHUTDOWN_C = 3
_STOP_WITHOUT_LIMITS_C = 100
_NO_OWN_LIMIT = "usual limits: the card gives none"
# With no load, a card is near its limit from here, or this far under its slowdown temperature.
_HOT_AT_REST_C, _NEAR_SLOWDOWN_C = 80, 10
_REMOUNT = "Check that air reaches the card, and that its cooler sits firmly on fresh paste."


def stop_temperature_c(history: CardHistory) -> int:
    """Return the core temperature at which the card's load must be stopped.

    It is 3 °C under the card's shutdown temperature. If that is unknown, it is the card's slowdown
    temperature, or else 100 °C.
    """
    if history.shutdown_c is not None:
        return history.shutdown_c - _STOP_SHORT_OF_SHUTDOWN_C
    return history.slowdown_c or _STOP_WITHOUT_LIMITS_C


def overheating(history: CardHistory) -> Check | None:
    """Return a failed `thermal.core` check if the core is too hot for load to go on, else None."""
    now_c, stop_c = history.core.latest, stop_temperature_c(history)
    if now_c is None or now_c < stop_c or history.samples < 2:
        return None
    seen = f"Load was stopped at {now_c:.0f} °C, close to the card's shutdown temperature"
    return replace(core(history), outcome="fail", seen=seen)


def slowdown_limit(slowdown_c: int) -> Limit:
    return Limit(at_most=slowdown_c - 1, origin=f"the card slows down at {slowdown_c} °C")


def core(history: CardHistory) -> Check:
    """Check the core's peak temperature, and warn if the card is hot even at rest."""
    if history.slowdown_c is None:
        limit = Limit(at_most=_STOP_WITHOUT_LIMITS_C - 1, warn_above=90, origin=_NO_OWN_LIMIT)
    else:
        limit = slowdown_limit(history.slowdown_c)
    peak = _peak(history.core.peak, history.state.temperature_c)
    check = judge("thermal.core", peak, limit, unit="°C")
    resting_c = history.at_rest.highest_c
    if history.samples < LASTING_SAMPLES:  # a dump, or a run that will now wait for more
        resting_c = history.at_rest.latest_c
    near_limit_c = _HOT_AT_REST_C
    if history.slowdown_c is not None:
        near_limit_c = min(near_limit_c, history.slowdown_c - _NEAR_SLOWDOWN_C)
    if resting_c is None or resting_c < near_limit_c:
        return check
    limit = replace(limit, warn_above=near_limit_c - 1)
    seen = f"The card stood at {resting_c:.0f} °C with no load"
    return replace(judge("thermal.core", peak, limit, unit="°C", seen=seen), advice=_REMOUNT)


def memory(history: CardHistory) -> Check:
    """Check the memory's peak temperature against the card's own limit.

    A card that reports no limit is held to 95 °C if it has HBM2, and otherwise to 105 °C with a
    warning above 95 °C.
    """
    maximum_c = known(history.card.memory_max_c)
    if maximum_c is not None:
        limit = Limit(at_most=maximum_c, origin="the card's own limit")
    elif history.ratings.has_hbm2:
        limit = Limit(at_most=95, origin="the highest memory limit that a V100 or A100 reports")
    else:
        limit = Limit(at_most=105, warn_above=95, origin=_NO_OWN_LIMIT)
    peak = _peak(history.memory.peak, history.state.memory_temperature_c)
    return judge("thermal.memory", peak, limit, unit="°C")


def fans(history: CardHistory) -> Check:
    """Check that the card's fans ran while it was hot.

    It fails if one fan stayed at 0% while the others ran, or if a fan was at 0% and the card failed
    a check of heat. A fan whose reading gives an error warns.
    """
    name, reading = "thermal.fan", history.state.fans_percent
    if history.fan_stopped_beside_others.longest >= LASTING_SAMPLES:
        return Check(name=name, outcome="fail", seen="One fan stood at 0% while the others ran")
    stopped = history.all_fans_stopped.longest or history.fan_stopped_beside_others.longest
    if stopped and "fail" in (core(history).outcome, throttling.slowdown(history).outcome):
        return Check(name=name, outcome="fail", seen="The card overheated with a fan at 0%")
    if isinstance(reading, Absent):
        if reading.why == "error":
            return Check(name=name, outcome="warn", seen=f"A fan could not be read: {reading}")
        return unmeasured(name, reading)
    return Check(name=name, outcome="pass", seen="The driver gives intended speed, not rotation")


def _peak(peak_c: float | None, now_c: Reading[int]) -> Reading[int]:
    return now_c if peak_c is None else round(peak_c)
