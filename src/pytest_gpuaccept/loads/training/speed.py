"""Judges each card's training speed against its minimum (its floor) and comparable cards."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.loads.speeds import Speeds, judge_speed
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.rules import peers
from pytest_gpuaccept.rules.history import CardHistory

from .effort import HOST_ADVICE, Effort, clock_explains, median_or_none

_CARD_OR_LIBRARY = (
    "Either the card or a library's choice of kernels is slow. Run again, and if the same card "
    "is slow, swap it with another to see whether the slowness follows it."
)
_FAR_TOO_SLOW = (
    "Either the card or the framework is slow. Compare the card's other speeds with their floors, "
    "and try another release of the framework."
)


@dataclass(frozen=True)
class TimedTraining:
    """One card's speed in training, and the floor that applies to it."""

    speed: float
    variant: str  # what was trained, and how: only equal ones compare
    floor: Limit
    effort: Effort
    # Where the floor only warns, the share of its level under which no innocent cause is enough.
    incomplete_below: float = 0.0


Timings = Mapping[CardHistory, TimedTraining]


def timing_on_cpu(speed: float, variant: str) -> TimedTraining:
    """Wrap a simulated card's training speed, with no minimum, since it trained on the CPU."""
    floor = Limit(origin="no floor: a simulated card trains on the CPU")
    return TimedTraining(speed, variant, floor, Effort(busy_share=0))


@dataclass(frozen=True)
class SpeedRule:
    """Judges one model's training speed on each card, against its floor and the other cards."""

    check_name: str
    model: str

    def judge(
        self,
        spec: Spec,
        first: Timings,
        again: Callable[[], Timings],
        reference: tuple[str, Callable[[], Timings]] | None = None,
    ) -> Iterator[tuple[CardHistory, Check]]:
        """Yield two checks of each card's speed: against its floor, and against the other cards.

        `first` holds the measured speeds. `again` repeats that measurement, and `reference` is the
        name and timing function of another way to train. Both are called only if some card is slow.
        """
        best = dict(first)

        def speeds_again() -> dict[CardHistory, float]:
            second = again()
            for card in best.keys() & second.keys():
                best[card] = max(best[card], second[card], key=lambda timing: timing.speed)
            return _speeds_of(second)

        routine = None
        if reference:
            routine = reference[0], lambda: _speeds_of(reference[1]())
        speeds = Speeds(spec, _speeds_of(first), speeds_again, routine)
        for card in first:
            check = speeds.confirmed(partial(self._against_floor, card, first[card]))
            if _is_under_built_in_limit(check, spec):
                check = _blame_for_floor(check, best[card], spec)
            yield card, check
            check = speeds.confirmed(partial(self._against_peers, card, best))
            if _is_under_built_in_limit(check, spec):
                check = _blame_for_spread(check, card, best)
            yield card, check

    def _against_floor(
        self, card: CardHistory, timing: TimedTraining, speeds: Mapping[CardHistory, float]
    ) -> Check:
        return judge_speed(self.check_name, speeds.get(card), timing.floor, card, timing.variant)

    def _against_peers(
        self, card: CardHistory, timings: Timings, speeds: Mapping[CardHistory, float]
    ) -> Check:
        """Compare a card's speed with its peers', unless waiting for the host explains the gap."""
        alike = {x: speeds[x] for x in _comparable(card, timings) if x in speeds}
        check = peers.spread(card, self.model, alike)
        while_busy = {x: timings[x].effort.while_busy(speed) for x, speed in alike.items()}
        is_excused = check.is_finding and not peers.spread(card, self.model, while_busy).is_finding
        if is_excused or timings[card].effort.is_starved:
            seen = f"{self.model} was not compared with other cards: this one waited for the host"
            return Check(name=check.name, outcome="not-available", seen=seen)
        return check


def _speeds_of(timings: Timings) -> dict[CardHistory, float]:
    return {card: timing.speed for card, timing in timings.items()}


def _is_under_built_in_limit(check: Check, spec: Spec) -> bool:
    """Say whether the check found a speed below a default limit that no spec changes or waives."""
    if not check.is_finding or check.lacks_limit or isinstance(check.value, str):
        return False
    under_spec = spec.apply(check)
    return under_spec.limit == check.limit and not under_spec.waiver


def _blame_for_floor(check: Check, timing: TimedTraining, spec: Spec) -> Check:
    """Turn a too-low speed into not-run where the host or the framework may be the cause.

    If the card's idle time explains the outcome, the check blames the host, and a failure becomes
    not-run. Otherwise a warning becomes not-run if the speed is under the share
    `timing.incomplete_below` of the warning limit: so slow a card must not pass with a mere
    warning.
    """
    limit, speed, effort = check.limit, check.value, timing.effort
    assert limit is not None
    assert isinstance(speed, int | float)
    outcome = spec.apply(check).outcome
    if limit.outcome(effort.while_busy(speed)) != limit.outcome(speed):
        seen = f"{check.seen}; the card was busy for only {effort.busy_share:.0%} of the time"
        check = replace(check, seen=seen, cause="set-up", advice=HOST_ADVICE)
        if outcome == "fail":
            return replace(check, outcome="not-run")
    elif outcome == "warn" and speed < timing.incomplete_below * (limit.warn_below or 0):
        return replace(check, outcome="not-run", advice=_FAR_TOO_SLOW)
    return check


def _comparable(card: CardHistory, timings: Timings) -> list[CardHistory]:
    return [
        other
        for other, timing in timings.items()
        if timing.variant == timings[card].variant and not timing.effort.is_starved
    ]


def _blame_for_spread(check: Check, card: CardHistory, timings: Timings) -> Check:
    """Turn the check of a card that is slower than its peers into not-run, if no cause shows.

    The outcome stands if a lower SM clock explains the gap, or if the card throttled and not all of
    its peers did. Otherwise the software may be the cause, as each process tunes its own kernels.
    """
    assert isinstance(check.value, float)
    effort = timings[card].effort
    others = [
        timings[other].effort
        for other in _comparable(card, timings)
        if other is not card and other.card.name == card.card.name
    ]
    usual_mhz = median_or_none([x.sm_mhz for x in others if x.sm_mhz])
    if clock_explains(check.value, effort.sm_mhz, usual_mhz):
        seen = f"{check.seen}, at {effort.sm_mhz:.0f} MHz against their {usual_mhz:.0f}"
        return replace(check, seen=seen)
    if effort.is_throttled and not all(x.is_throttled for x in others):
        return replace(check, seen=f"{check.seen}, while the card throttled")
    seen = f"{check.seen}, and neither its clock nor throttling explains that"
    return replace(check, outcome="not-run", seen=seen, advice=_CARD_OR_LIBRARY)
