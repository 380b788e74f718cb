"""How a soak's time is shared out. Pure."""

import math
from dataclasses import dataclass
from typing import Literal

Activity = Literal["burn", "memory", "steps", "copies", "training"]

# In order: memory follows the burn, while it is hot. Each has its share, and its fewest seconds.
_CYCLE: tuple[tuple[Activity, float, float], ...] = (
    ("burn", 0.25, 8.0),
    ("memory", 0.12, 3.0),
    ("steps", 0.06, 5.0),
    ("copies", 0.05, 1.0),
    ("training", 0.52, 0.0),
)
# A change of process idles the cards for up to a minute, so cycles are long.
_CYCLE_S, _LONGEST_CYCLE_S, _USUAL_MOST_CYCLES = 1800, 3600, 4
_JOIN_GAP_S = (1.0, 10.0)


@dataclass(frozen=True)
class Phase:
    """Ends are fixed in advance, so a phase that overruns shortens the next, not the budget."""

    activity: Activity
    ends_s: float  # since the soak began
    least_s: float  # counted from its first result
    join_gap_s: float = 0.0  # the cards start this far apart


def plan_soak(seconds: float, cards: int, *, power_steps: bool) -> list[Phase]:
    cycle = [part for part in _CYCLE if power_steps or part[0] != "steps"]
    cycles = max(
        1, min(int(seconds // _CYCLE_S), _USUAL_MOST_CYCLES), math.ceil(seconds / _LONGEST_CYCLE_S)
    )
    per_share_s = max(seconds, 0) / cycles / sum(share for _, share, _ in cycle)
    phases: list[Phase] = []
    ends_s = 0.0
    for activity, share, least_s in cycle * cycles:
        ends_s += share * per_share_s
        gap_s = 0.0 if phases else min(max(ends_s / 4 / cards, _JOIN_GAP_S[0]), _JOIN_GAP_S[1])
        phases.append(Phase(activity, ends_s, least_s, gap_s))
    return phases
