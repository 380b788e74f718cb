"""Finds the temperature and power limits that are drawn as lines in the certificate's plots."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.rules import thermal
from pytest_gpuaccept.rules.history import captured_history

from . import words
from .timeline import Timeline


@dataclass(frozen=True)
class Bound:
    """A limit that is drawn as a labelled line across a plot."""

    label: str
    value: float


def core_limits(result: Result, timeline: Timeline) -> list[Bound]:
    own = {card.index: slowdown_c(result, card, state) for card, state in _tested(timeline)}
    return _distinct("card slows at", own) + _judged(result, "thermal.core", own)


def memory_limits(result: Result, timeline: Timeline) -> list[Bound]:
    own = {card.index: known(card.memory_max_c) for card, _ in _tested(timeline)}
    return _distinct("card's limit", own) + _judged(result, "thermal.memory", own)


def power_limits(timeline: Timeline) -> list[Bound]:
    return _distinct("power limit", _power_limits_w(timeline))


def machine_power_limit(timeline: Timeline, gpus: Iterable[Subject]) -> list[Bound]:
    each = _power_limits_w(timeline)
    limits_w = [each.get(gpu) for gpu in gpus if isinstance(gpu, int)]
    if None in limits_w:
        return []
    return [Bound("sum of power limits", sum(filter(None, limits_w)))]


def slowdown_c(result: Result, card: Card, state: State) -> int | None:
    """Return the card's slowdown temperature: the one that the run used, or else from `state`."""
    limits = (x.limit for x in result.checks if (x.name, x.gpu) == ("thermal.core", card.index))
    limit = next(limits, None)
    if limit and isinstance(limit.at_most, int):
        judged_c = limit.at_most + 1
        if limit.origin.endswith(thermal.slowdown_limit(judged_c).origin):  # not a spec's bound
            return judged_c
    return captured_history(card, state).slowdown_c


def _tested(timeline: Timeline) -> Iterator[tuple[Card, State]]:
    for card in timeline.inventory.cards:
        if card.index in timeline.inventory.selected:
            yield card, timeline.first_states.get(card.index, State())


def _power_limits_w(timeline: Timeline) -> dict[int, float | None]:
    return {card.index: known(state.power_limit_w) for card, state in _tested(timeline)}


def _judged(result: Result, name: str, own: dict[int, int | None]) -> list[Bound]:
    """Return plot lines for the upper limits by which the check `name` judged the cards.

    `own` maps each card to the limit that it reports itself. A limit equal to that gets no line.
    """
    limits = {
        check.gpu: check.limit.at_most
        for check in result.checks
        if check.name == name and check.limit and check.gpu is not None
    }
    return _distinct("fails over", {g: c for g, c in limits.items() if c != own.get(g)})


def _distinct(label: str, by_card: Mapping[int, float | None]) -> list[Bound]:
    """Return the labelled lines that show the cards' limits on a plot, given each card's limit.

    If the limits differ, only the lowest and the highest get a line, which names its cards. More
    lines would hide the plot.
    """
    cards: dict[float, list[int]] = defaultdict(list)
    for gpu, value in by_card.items():
        if value is not None and math.isfinite(value):
            cards[value].append(gpu)
    if len(cards) < 2:
        return [Bound(label, value) for value in cards]
    return [Bound(f"{words.subjects(cards[x])}: {label}", x) for x in (min(cards), max(cards))]
