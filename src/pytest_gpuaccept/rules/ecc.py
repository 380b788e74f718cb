"""Judges ECC error counts, row remapping and page retirement."""

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import model_of
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured, worst
from pytest_gpuaccept.record.reading import Absent, Reading, known, known_or

from .history import CardHistory
from .series import CounterRise

_RETURN_AT_REMAPS = 512  # NVIDIA's GPU memory error management guide
_RETURN_AT_RETIRED_PAGES = 60  # NVIDIA's dynamic page retirement guide
_KEEPS_RISING = 3  # readings
_MANY_ERRORS = 100  # a short soak may catch a whole burst in one reading
# This suite's own figure. A failing card made thousands a second: NVIDIA/NVSentinel#1748.
_STORM_FAILS_AFTER_S = 30


def enabled(card: Card, state: State, ordered: bool | None) -> Check:
    """Check the card's ECC mode against the spec's, if it orders one.

    Otherwise ECC that is off warns, but only on a model that has it on by default.
    """
    name, on = "ecc.enabled", state.ecc_enabled
    if ordered is not None:
        if isinstance(on, Absent) and on.why == "unsupported":
            on = False
        elif isinstance(on, Absent):  # a reading that is missing cannot meet an order
            on = Absent("not-run", str(on))
        return judge(name, on, Limit(equals=ordered, origin="the spec"))
    if isinstance(on, Absent):
        return unmeasured(name, on)
    model = model_of(card)
    if on or (model is not None and model.ecc == "yes"):
        return judge(name, on, Limit(equals=True, origin="the card's default"), severity="warn")
    return unmeasured(name, Absent("unsupported", "ECC is off, as is usual for this card"))


def uncorrected(history: CardHistory) -> Check:
    """Check for uncorrected ECC errors. Those from before the driver loaded only warn."""
    name, state = "ecc.uncorrected", history.state
    none = Limit(at_most=0, origin="NVIDIA's memory error guide")
    rise = history.counters["lifetime_uncorrected_errors"].rise
    if rise:
        return judge(name, rise, none, unit="errors", seen="Uncorrected errors during the run")
    check = judge(name, state.uncorrected_errors, none, unit="errors")
    lifetime = known(state.lifetime_uncorrected_errors)
    if lifetime:
        seen = f"{lifetime} uncorrected errors earlier in the card's life"
        return worst(check, replace(check, outcome="warn", seen=seen))
    return check


def corrected(history: CardHistory) -> Check:
    """Check the corrected ECC errors during the run.

    Repeated rises of the count warn, as do 100 errors in all. A long burst fails.
    """
    name, counter = "ecc.corrected", history.counters["corrected_errors"]
    count = history.state.corrected_errors
    if isinstance(count, Absent) and not counter.was_read:
        return unmeasured(name, count)
    seen = describe_storm(counter)
    if seen:
        advice = "Return the card: its memory is failing."
        check = Check(name=name, outcome="fail", seen=seen, advice=advice)
        return replace(check, value=counter.rise, unit="errors")
    check = Check(name=name, outcome="pass", value=counter.rise, unit="errors")
    if counter.times_risen >= _KEEPS_RISING or counter.rise >= _MANY_ERRORS:
        seen = f"The count rose at {counter.times_risen} readings"
        return replace(check, outcome="warn", seen=seen)
    return check


def describe_storm(counter: CounterRise) -> str:
    """Describe a long burst of corrected errors, which only failing memory has, or return ""."""
    if counter.longest_storm_s < _STORM_FAILS_AFTER_S:
        return ""
    return (
        f"Over {counter.STORM_PER_S} corrected errors a second, for {counter.longest_storm_s:.0f} s"
    )


def sram(history: CardHistory) -> Check:
    """Check the driver's flag for too many uncorrected errors in the card's SRAM."""
    clear = Limit(equals=False, origin="the driver's threshold flag")
    return judge("ecc.sram", history.state.sram_threshold_exceeded, clear)


def remapping(history: CardHistory) -> Check:
    """Check that no row remap has failed or is pending, and that under 512 rows were remapped.

    Only rows remapped for uncorrectable errors count. A bank with no spare row left warns.
    """
    name, state = "memory.remap", history.state
    if known(state.remap_failed):
        advice = "Return the card: it can no longer repair its memory."
        seen = "A row could not be remapped, or another memory repair failed"
        return Check(name=name, outcome="fail", seen=seen, advice=advice)
    if known(state.remap_pending):
        advice = "Reset the card or reboot, then run again."
        seen = "A row remap, or a channel or TPC repair, waits for a reset"
        return Check(name=name, outcome="fail", seen=seen, advice=advice)
    few = Limit(at_most=_RETURN_AT_REMAPS - 1, origin="NVIDIA's threshold for a return")
    check = judge(name, state.remapped_uncorrectable, few, unit="rows")
    spent = known(state.spent_banks)
    if spent:
        seen = (
            f"No spare row is left in {spent} of its memory banks, so it cannot mend their errors"
        )
        advice = "Ask the vendor about a return: the next error in such a bank will force one."
        check = worst(check, Check(name=name, outcome="warn", seen=seen, advice=advice))
    return _unless_misread(check, state.remap_failed, state.remap_pending)


def retirement(history: CardHistory) -> Check:
    """Check that no memory page waits to be retired, and that under 60 have been.

    Any page that was retired for a double-bit error warns.
    """
    name, state = "memory.retired", history.state
    if known(state.retirement_pending):
        return Check(name=name, outcome="fail", seen="A bad memory page waits to be retired")
    double = state.retired_double_bit
    if isinstance(double, Absent):
        return unmeasured(name, double)
    few = Limit(at_most=_RETURN_AT_RETIRED_PAGES - 1, origin="NVIDIA's threshold for a return")
    check = judge(name, double + known_or(state.retired_single_bit, 0), few, unit="pages")
    if check.outcome == "pass" and double:
        check = replace(check, outcome="warn", seen=f"{double} retired for double-bit errors")
    return _unless_misread(check, state.retirement_pending, state.retired_single_bit)


def _unless_misread(check: Check, *readings: Reading[int]) -> Check:
    """Return the check, but replace a pass by not-run if any of `readings` failed with an error."""
    failed = [x for x in readings if isinstance(x, Absent) and x.why == "error"]
    return worst(check, *(unmeasured(check.name, reading) for reading in failed))
