"""Shares a soak's time out among the phases that the loads declare."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_gpuaccept.loads.base import SoakPhase

# A change of process idles the cards for up to a minute, so cycles are long.
_CYCLE_S, _LONGEST_CYCLE_S, _USUAL_MOST_CYCLES = 1800, 3600, 4
_JOIN_GAP_S = (1.0, 10.0)


@dataclass(frozen=True)
class Slot:
    """One phase's place in the soak's schedule.

    Its end is fixed in advance, so a phase that overruns shortens the next one.
    """

    phase: SoakPhase
    ends_s: float  # since the soak began
    join_gap_s: float = 0.0  # the cards start this far apart


def plan_soak(seconds: float, cards: int, phases: Iterable[SoakPhase]) -> list[Slot]:
    """Divide a soak into cycles of these phases, and return every phase with its planned end."""
    cycle = sorted(phases, key=lambda phase: phase.order)
    cycles = max(
        1, min(int(seconds // _CYCLE_S), _USUAL_MOST_CYCLES), math.ceil(seconds / _LONGEST_CYCLE_S)
    )
    per_share_s = max(seconds, 0) / cycles / sum(phase.share for phase in cycle)
    slots: list[Slot] = []
    ends_s = 0.0
    for phase in cycle * cycles:
        ends_s += phase.share * per_share_s
        gap_s = 0.0
        if not slots:  # the cards join one at a time only in the first phase
            gap_s = min(max(ends_s / 4 / cards, _JOIN_GAP_S[0]), _JOIN_GAP_S[1])
        slots.append(Slot(phase, ends_s, gap_s))
    return slots
