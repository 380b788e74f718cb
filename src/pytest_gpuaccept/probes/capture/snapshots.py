"""Merges the readings of a card that appears twice, as in an idle dump and a busy one."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from pytest_gpuaccept.probes.plausible import Readings, all_absent, unreachable
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, known_or

UNNUMBERED = -1  # as a card's index, where nvidia-smi's number for it is not known


class CardSnapshot(NamedTuple):
    card: Card
    state: State


def lost_card(card: Card, why: Absent) -> CardSnapshot:
    return CardSnapshot(unreachable(card, why), all_absent(State(), why))


def why_lost(state: State) -> Absent | None:
    """Return why the card in this state is unreachable, or None if it answered."""
    why = state.temperature_c
    if isinstance(why, Absent) and why.why == "lost":
        return why
    return None


def _other_than(healthy: str) -> Callable[[str, str], str]:
    """Return a function that picks the worse of two readings.

    It picks the second if the first equals `healthy`, and otherwise the first.
    """

    def worse(one: str, other: str) -> str:
        if one == healthy:
            return other
        return one

    return worse


# So that no dump's fault is lost in another's good reading. Flags are ordered, False < True.
_WORSE: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("margin_c", "power_limit_w", "pcie_width"), min),
    **dict.fromkeys(("ecc_enabled", "licensed", "inforom_valid"), min),
    "clock_events": operator.or_,
    "processes": lambda one, other: tuple({p.pid: p for p in (*other, *one)}.values()),
    "nvlinks": lambda one, other: min(one, other, key=lambda links: links.active),
    "fabric": _other_than("ready"),
    "recovery_action": _other_than("None"),
}
# These mean something only beside each other, so they all come from the busier dump.
# A table has no clocks, so a dump that has them counts as the busier.
_UNDER_LOAD = ("utilization_percent", "sm_mhz", "memory_mhz", "power_w", "pcie_gen")


def merged(one: CardSnapshot, other: CardSnapshot) -> CardSnapshot:
    """Merge two snapshots of one card, keeping the worse value of each reading.

    Utilization, clocks, power draw and PCIe generation come from the busier snapshot instead. If
    the card is lost in either, it is lost in the result.
    """
    for lost, seen in ((one, other), (other, one)):
        why = why_lost(lost.state)
        if why is not None:
            return CardSnapshot(unreachable(_filled(seen.card, lost.card), why), lost.state)
    idler, busier = sorted(
        (one.state, other.state),
        key=lambda s: (not isinstance(s.sm_mhz, Absent), known_or(s.utilization_percent, 0)),
    )
    worse = {
        name: _WORSE.get(name, max)(value, getattr(idler, name))
        for name, value in asdict(busier).items()
        if name not in _UNDER_LOAD
        and not isinstance(value, Absent)
        and not isinstance(getattr(idler, name), Absent)
    }
    return CardSnapshot(_filled(one.card, other.card), replace(_filled(busier, idler), **worse))


def _filled(readings: Readings, other: Readings) -> Readings:
    """Fill in missing readings from another snapshot. A fan's read error in either one is kept."""
    taken = {}
    for name, theirs in asdict(other).items():
        ours = getattr(readings, name)
        if isinstance(ours, Absent) and (ours.by_design or ours.why == "not-captured"):
            if theirs != NOT_CAPTURED:
                taken[name] = theirs
        elif name == "fans_percent" and isinstance(theirs, Absent) and theirs.why == "error":
            taken[name] = theirs
    return replace(readings, **taken)
