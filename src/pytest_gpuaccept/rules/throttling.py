"""Judges thermal throttling. It warns where a card is flagged, and fails where it loses speed."""

from collections.abc import Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Outcome, unmeasured
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.reading import Absent, known

from .history import LASTING_SAMPLES, CardHistory
from .peers import are_alike
from .regulation import HELD_SAMPLES, HOT_C

_NAME = "throttle.thermal"
_TOLERATED_COST = 0.10
# Shares of the rated boost, under which a flagged card is held too low.
_WITH_POWER_TO_SPARE, _WITH_HOT_MEMORY, _IN_ONE_DUMP = 0.75, 0.9, 0.5
# Flags that come and go, or do no harm, count from this many samples.
_MANY_SAMPLES, _FLICKERING_SHARE = 10, 0.02
# One load draws no less unflagged than flagged. In a log, what drew less was a lighter load.
_SAME_LOAD_POWER_SHARE = 0.95

_BY_HARDWARE = "The card's hardware cut its clocks because of heat"
_REGULATES = "The card reached the temperature at which it regulates its clocks"
_COOL_CORE = "The card slowed down for heat while its core was cool"
_MAYBE_CAPPED = "The log has neither throttle reasons nor a power limit to rule out a power cap"
_PADS = "The core was cool, so the memory or regulators are hot: have the thermal pads renewed."
_LAPTOP = "Laptops do this by design. For more speed, clear the vents and raise the laptop."


def slowdown(history: CardHistory, everyone: Sequence[CardHistory] = ()) -> Check:
    """Check whether heat slowed the card.

    Its clock while thermally throttled is compared with its clock when not throttled, with the
    clocks of comparable cards, and with its rated boost.
    """
    if history.samples == 1:
        return _judge_one_sample(history) or _no_finding(history)
    return _judge_series(history, everyone) or _no_finding(history)


def _no_finding(history: CardHistory) -> Check:
    if isinstance(history.state.clock_events, Absent):
        return unmeasured(_NAME, history.state.clock_events)
    return Check(name=_NAME, outcome="pass")


def _judge_series(history: CardHistory, everyone: Sequence[CardHistory]) -> Check | None:
    regulation = history.regulation
    cool_core = regulation.slowed_with_cool_core.longest >= LASTING_SAMPLES
    often = max(_MANY_SAMPLES, _FLICKERING_SHARE * history.samples)
    recurs = regulation.slowed_by_hardware.total >= often
    if recurs or regulation.by_hardware.longest >= LASTING_SAMPLES:
        return _finding(history, "fail", _BY_HARDWARE, cool_core)
    loss = next(_losses(history, everyone), None)
    if loss is not None:
        return _finding(history, _outcome_of_loss(history), loss, cool_core)
    if cool_core:
        return _finding(history, "warn", _COOL_CORE, cool_core)
    hot_mhz = regulation.hot_mhz.lowest
    usual_mhz = max(history.ratings.least_boost_mhz, regulation.fastest_mhz)
    if hot_mhz is not None and hot_mhz < _WITH_POWER_TO_SPARE * usual_mhz:
        seen = f"The card was hot, and ran at {hot_mhz} MHz under load. {_MAYBE_CAPPED}"
        return _finding(history, "warn", seen, cool_core)
    flickers = regulation.slowed.total >= often
    lasts = max(regulation.slowed.longest, history.no_margin.longest) >= LASTING_SAMPLES
    if flickers or lasts or regulation.harmless_under_load.longest >= _MANY_SAMPLES:
        return _finding(history, "warn", _REGULATES, cool_core)
    return None


def _judge_one_sample(history: CardHistory) -> Check | None:
    """Return the finding of thermal throttling in a single sample, or None.

    Healthy cards show a flag now and then, so the temperature or the clock must confirm it.
    """
    regulation, boost_mhz = history.regulation, history.ratings.boost_mhz
    sample = Sample.of(history.card.index, history.state)
    cool = sample.temperature_c is not None and sample.temperature_c < HOT_C
    if regulation.by_hardware.longest and not (cool and regulation.is_at_full_clock(sample)):
        return _finding(history, "fail", _BY_HARDWARE, cool_core=False)
    if not regulation.slowed.longest and not history.no_margin.longest:
        return None
    spare = regulation.has_power_to_spare(sample, known(history.state.power_limit_w))
    if cool and not spare:  # the power limit explains its clock
        return None
    if cool:
        return _finding(history, "warn", _COOL_CORE, cool_core=True)
    is_held = spare and regulation.slowed.longest and history.is_working(sample, "logged")
    if is_held and sample.sm_mhz and boost_mhz and sample.sm_mhz < _IN_ONE_DUMP * boost_mhz:
        return _finding(
            history, _outcome_of_loss(history), _held_at(sample.sm_mhz), cool_core=False
        )
    return _finding(history, "warn", _REGULATES, cool_core=False)


def _losses(history: CardHistory, everyone: Sequence[CardHistory]) -> Iterator[str]:
    """Yield a sentence for each piece of evidence that throttling cost too much clock speed."""
    cost, against = max(_costs(history, everyone), default=(0.0, ""))
    if cost > _TOLERATED_COST:
        yield f"Thermal regulation cost {cost:.0%} of the clock speed under load, against {against}"
    boost_mhz = history.ratings.least_boost_mhz
    mhz = history.regulation.power_to_spare_mhz.lowest
    if mhz is not None and mhz < _WITH_POWER_TO_SPARE * boost_mhz:
        yield _held_at(mhz)
    mhz = history.regulation.cool_core_mhz.lowest
    if history.ratings.has_gddr6x and mhz is not None and mhz < _WITH_HOT_MEMORY * boost_mhz:
        yield f"{_COOL_CORE}, to {mhz} MHz of a rated {boost_mhz:.0f}"


def _costs(history: CardHistory, everyone: Sequence[CardHistory]) -> Iterator[tuple[float, str]]:
    """Yield the share of clock cycles lost to thermal throttling under each load, with its basis.

    The basis is a phrase for what the clock was compared with: the card's own unthrottled clock, or
    that of comparable cards. A load yields a pair for each basis that is available.
    """
    for load, clocks in history.regulation.by_load.copy().items():
        if clocks.flagged_mhz.count < HELD_SAMPLES:
            continue
        least_power_w = 0.0
        if history.is_logged:
            least_power_w = _SAME_LOAD_POWER_SHARE * clocks.flagged_w.value
        own_mhz = clocks.baseline_mhz(least_power_w)
        if own_mhz is not None:
            yield clocks.cost(own_mhz), "its own clock when not thermally throttled"
        peers = (x for x in everyone if x is not history and are_alike(history, x))
        theirs = filter(None, (peer.regulation.by_load.get(load) for peer in peers))
        baselines_mhz = list(filter(None, (x.baseline_mhz(least_power_w) for x in theirs)))
        if baselines_mhz:
            yield clocks.cost(median(baselines_mhz)), "comparable cards"


def _held_at(mhz: int) -> str:
    return f"Heat held the card at {mhz} MHz under load, with power to spare"


def _outcome_of_loss(history: CardHistory) -> Outcome:
    if history.ratings.is_laptop:
        return "warn"
    return "fail"


def _finding(history: CardHistory, outcome: Outcome, seen: str, cool_core: bool) -> Check:
    advice = ""
    if history.ratings.is_laptop and outcome == "warn":
        advice = _LAPTOP
    elif cool_core:
        advice = _PADS
    check = Check(name=_NAME, outcome=outcome, seen=seen, advice=advice)
    slowed, boost_mhz = history.regulation.slowed_mhz, history.ratings.boost_mhz
    if outcome == "warn" and slowed.count and boost_mhz and slowed.value < boost_mhz:
        # By this figure, the reports tell whether heat explains a speed that failed.
        return replace(check, value=round(slowed.value / boost_mhz, 2), unit="of its rated clock")
    return check
