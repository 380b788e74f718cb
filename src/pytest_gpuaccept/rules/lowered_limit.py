"""Adjusts the floors on speed for a card whose power limit is set below its default.

A card loses less speed than power, so a floor that shrinks in proportion still clears a healthy
card. That stops holding far under the default, where memory and leakage take most of the power.
"""

from msgspec.structs import replace

from pytest_gpuaccept.limits.floors import scaled
from pytest_gpuaccept.record.check import Check, Limit, show
from pytest_gpuaccept.record.reading import known

from .history import CardHistory

LEAST_PREDICTABLE_SHARE = 0.6

_RAISE_IT = (
    "Raise the power limit (nvidia-smi -pl, as root) and run again, or set this floor in a spec."
)


def power_share(history: CardHistory) -> float:
    """Return the power limit as a share of the default: at most 1, and 1 if either is unknown."""
    default_w = known(history.card.default_power_limit_w)
    limit_w = known(history.state.power_limit_w)
    if not default_w or not limit_w:
        return 1.0
    return min(1.0, limit_w / default_w)


def floor_under_limit(floor: Limit, history: CardHistory) -> Limit:
    """Shrink a speed's floor in proportion to the card's power limit."""
    share = power_share(history)
    if share == 1 or not floor.has_bounds:
        return floor
    return scaled(floor, share, f"a power limit of {_limit_in_words(history)}")


def not_run_if_power_limited(check: Check, history: CardHistory) -> Check:
    """Turn a failed speed check into not-run if the card's power limit is under 60% of its default.

    So low a limit may be all that slows the card.
    """
    if check.outcome != "fail" or power_share(history) >= LEAST_PREDICTABLE_SHARE:
        return check
    why = f"A power limit of {_limit_in_words(history)} may be all that slows it"
    seen = ": ".join(filter(None, (why, check.seen)))
    return replace(check, outcome="not-run", seen=seen, advice=_RAISE_IT, cause="set-up")


def _limit_in_words(history: CardHistory) -> str:
    limit_w = known(history.state.power_limit_w) or 0
    default_w = known(history.card.default_power_limit_w) or 0
    return f"{show(limit_w)} of {show(default_w)} W"
