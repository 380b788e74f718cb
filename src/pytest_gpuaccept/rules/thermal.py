"""Heat, judged against the card's own limits."""

from msgspec.structs import replace

from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, Reading, known

from .history import CardHistory
from .series import Streak

LASTING_SAMPLES = 3
_STOP_SHORT_OF_SHUTDOWN_C = 3
_STOP_WITHOUT_LIMITS_C = 100
_TOLERATED_SLOWDOWN = 0.10
_NO_OWN_LIMIT = "usual limits: the card gives none"
_PADS = "The core was cool, so the memory or regulators are hot: have the thermal pads renewed."


def stop_temperature_c(history: CardHistory) -> int:
    """Return the temperature at which load must end, short of the card's own shutdown."""
    if history.shutdown_c is not None:
        return history.shutdown_c - _STOP_SHORT_OF_SHUTDOWN_C
    return history.slowdown_c or _STOP_WITHOUT_LIMITS_C


def overheating(history: CardHistory) -> Check | None:
    """Return the failure that ends a card's load, if it is too hot to go on."""
    now_c, stop_c = history.core.latest, stop_temperature_c(history)
    if now_c is None or now_c < stop_c or history.samples < 2:
        return None
    seen = f"Load was stopped at {now_c:.0f} °C, close to the card's shutdown temperature"
    return replace(core(history), outcome="fail", seen=seen)


def slowdown_limit(slowdown_c: int) -> Limit:
    return Limit(at_most=slowdown_c - 1, origin=f"the card slows down at {slowdown_c} °C")


def core(history: CardHistory) -> Check:
    if history.slowdown_c is None:
        limit = Limit(at_most=_STOP_WITHOUT_LIMITS_C - 1, warn_above=90, origin=_NO_OWN_LIMIT)
    else:
        limit = slowdown_limit(history.slowdown_c)
    peak = _peak(history.core.peak, history.state.temperature_c)
    return judge("thermal.core", peak, limit, unit="°C")


def memory(history: CardHistory) -> Check:
    if (maximum_c := known(history.card.memory_max_c)) is None:
        limit = Limit(at_most=105, warn_above=95, origin=_NO_OWN_LIMIT)
    else:
        limit = Limit(at_most=maximum_c, origin="the card's own limit")
    peak = _peak(history.memory.peak, history.state.memory_temperature_c)
    return judge("thermal.memory", peak, limit, unit="°C")


def slowdown(history: CardHistory) -> Check:
    """Check thermal throttling. By hardware it fails; by software, only once it costs speed."""
    name = "throttle.thermal"
    hardware, software = history.flags[ClockEvent.HW_THERMAL], history.flags[ClockEvent.SW_THERMAL]
    advice = _PADS if history.slowdown_with_cool_core.longest >= LASTING_SAMPLES else ""
    if _lasts(hardware, history):
        seen = "The card's hardware cut its clocks because of heat"
        return Check(name=name, outcome="fail", seen=seen, advice=advice)
    if (cost := _cost_of_regulation(history)) > _TOLERATED_SLOWDOWN:
        seen = f"Thermal regulation cost {cost:.0%} of the clock speed under load"
        return Check(name=name, outcome="fail", seen=seen, advice=advice)
    if hardware.longest or software.longest or history.no_margin.longest:
        seen = "The card reached the temperature at which it regulates its clocks"
        return Check(name=name, outcome="warn", seen=seen, advice=advice)
    if isinstance(history.state.clock_events, Absent):
        return unmeasured(name, history.state.clock_events)
    return Check(name=name, outcome="pass")


def fans(history: CardHistory) -> Check:
    name, reading = "thermal.fan", history.state.fans_percent
    if history.fan_stopped_beside_others.longest >= LASTING_SAMPLES:
        return Check(name=name, outcome="fail", seen="One fan stood at 0% while the others ran")
    stopped = history.all_fans_stopped.longest or history.fan_stopped_beside_others.longest
    if stopped and "fail" in (core(history).outcome, slowdown(history).outcome):
        return Check(name=name, outcome="fail", seen="The card overheated with a fan at 0%")
    if isinstance(reading, Absent):
        if reading.why == "error":
            return Check(name=name, outcome="warn", seen=f"A fan could not be read: {reading}")
        return unmeasured(name, reading)
    return Check(name=name, outcome="pass", seen="The driver gives intended speed, not rotation")


def _lasts(streak: Streak, history: CardHistory) -> bool:
    """Whether a throttle flag lasted. A capture has one sample, which must do."""
    return streak.longest >= (LASTING_SAMPLES if history.samples > 1 else 1)


def _cost_of_regulation(history: CardHistory) -> float:
    """The share of clock cycles lost, against the same load while it was not regulated."""
    costs = [0.0]
    for (load, slowed), regulated in list(history.mhz.items()):
        free = history.mhz.get((load, False))
        if slowed and free and free.total and regulated.count >= LASTING_SAMPLES:
            overall_mhz = (free.total + regulated.total) / (free.count + regulated.count)
            costs.append(1 - overall_mhz / (free.total / free.count))
    return max(costs)


def _peak(peak_c: float | None, now_c: Reading[int]) -> Reading[int]:
    return now_c if peak_c is None else round(peak_c)
