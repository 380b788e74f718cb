"""What the card's own error correction says of its memory."""

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import model_of
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .history import History

_RETURN_AT_REMAPS = 512  # NVIDIA's GPU memory error management guide
_RETURN_AT_RETIRED_PAGES = 60  # NVIDIA's dynamic page retirement guide
_KEEPS_RISING = 3


def enabled(card: Card, state: State, ordered: bool | None) -> Check:
    """Off is the default on GeForce and workstation cards, and then only a fact."""
    name, on = "ecc.enabled", state.ecc_enabled
    if ordered is not None:
        absent_by_design = isinstance(on, Absent) and on.why == "unsupported"
        return judge(name, False if absent_by_design else on, Limit(equals=ordered, origin="spec"))
    if isinstance(on, Absent):
        return unmeasured(name, on)
    model = model_of(card)
    if on or (model is not None and model.ecc == "yes"):
        return judge(name, on, Limit(equals=True, origin="the card's default"), severity="warn")
    return unmeasured(name, Absent("unsupported", "ECC is off, as is usual for this card"))


def uncorrected(history: History) -> Check:
    name, state = "ecc.uncorrected", history.state
    none = Limit(at_most=0, origin="data was lost")
    if rise := history.counters["lifetime_uncorrected_errors"].rise:
        return judge(name, rise, none, unit="errors", seen="Uncorrected errors during the run")
    lifetime = known_or(state.lifetime_uncorrected_errors, 0)
    if lifetime and not known(state.uncorrected_errors):
        seen = f"{lifetime} uncorrected errors in the card's life, none since the driver loaded"
        return replace(judge(name, 0, none, unit="errors"), outcome="warn", seen=seen)
    return judge(name, state.uncorrected_errors, none, unit="errors")


def corrected(history: History) -> Check:
    name, counter = "ecc.corrected", history.counters["corrected_errors"]
    if isinstance(count := history.state.corrected_errors, Absent) and not counter.was_read:
        return unmeasured(name, count)
    rising = counter.times_risen >= _KEEPS_RISING
    return Check(
        name=name,
        outcome="warn" if rising else "pass",
        value=counter.rise,
        unit="errors",
        seen=f"The count rose at {counter.times_risen} readings" if rising else "",
    )


def sram(history: History) -> Check:
    clear = Limit(equals=False, origin="the driver's threshold flag")
    return judge("ecc.sram", history.state.sram_threshold_exceeded, clear)


def remapping(history: History) -> Check:
    name, state = "memory.remap", history.state
    if known(state.remap_failed):
        advice = "Return the card: it can no longer mend its memory."
        return Check(name=name, outcome="fail", seen="A row could not be remapped", advice=advice)
    if known(state.remap_pending):
        advice = "Reset the card or reboot, then run again."
        return Check(name=name, outcome="fail", seen="A row remap waits for a reset", advice=advice)
    few = Limit(at_most=_RETURN_AT_REMAPS - 1, origin="NVIDIA's threshold for a return")
    return judge(name, state.remapped_uncorrectable, few, unit="rows")


def retirement(history: History) -> Check:
    name, state = "memory.retired", history.state
    if known(state.retirement_pending):
        return Check(name=name, outcome="fail", seen="A page waits to be retired")
    if isinstance(double := state.retired_double_bit, Absent):
        return unmeasured(name, double)
    few = Limit(at_most=_RETURN_AT_RETIRED_PAGES - 1, origin="NVIDIA's threshold for a return")
    check = judge(name, double + known_or(state.retired_single_bit, 0), few, unit="pages")
    if check.outcome == "pass" and double:
        return Check(
            name=name, outcome="warn", seen=f"{double} pages retired for double-bit errors"
        )
    return check
