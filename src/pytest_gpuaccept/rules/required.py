"""Lists the checks that a run must make before it may pass, however its tests were selected."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from pytest_gpuaccept.record.burn import is_in_burn
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import TIERS, Check, Tier
from pytest_gpuaccept.record.entries import Requirement

_MOST_LOST = 0.1  # of a soak's time, to gaps in the record


def required(
    scope: Tier | Literal["burn"], gpus: Sequence[int], ordered: Collection[str]
) -> Iterator[Requirement]:
    """Yield each check, with its card and tier, that a run needs in order to pass.

    `scope` is the run's last tier, or "burn". A check that exists only to verify an order is needed
    only if it is named in `ordered`.
    """
    tiers = TIERS
    if scope != "burn":
        tiers = TIERS[: TIERS.index(scope) + 1]
    for name, kind in CATALOGUE.items():
        if kind.ordered and name not in ordered:
            continue
        if scope == "burn" and not is_in_burn(name):
            continue
        for tier in tiers:
            if tier in kind.tiers or (kind.again and tier != "gate"):
                subjects: Sequence[int | None] = gpus if kind.per == "gpu" else [None]
                yield from (Requirement(name, gpu, tier) for gpu in subjects)


def long_enough(soak_s: float, minimum_s: float) -> Check:
    """Check the soak's length against the spec's minimum. Too short is incomplete, not failed."""
    minutes = soak_s // 6 / 10  # never rounded up
    asked = f"The spec asks for a soak of {minimum_s / 60:g} min, after the other checks"
    check = Check(name="run.soak", outcome="pass", value=minutes, unit="min", seen=asked)
    if soak_s >= minimum_s:
        return check
    seen = f"{asked}, and this run's soak was {minutes:g} min"
    return replace(check, outcome="not-run", seen=seen, advice=CATALOGUE["run.soak"].advice)


def lost_to_gaps(soak_s: float, gap_s: float) -> Check | None:
    """Return a not-run check if the run was paused for over a tenth of its soak, else None."""
    if gap_s <= _MOST_LOST * (soak_s + gap_s):
        return None
    return Check(
        name="run.soak",
        outcome="not-run",
        seen=(
            f"The run was stalled for {gap_s:,.0f} s and soaked for {soak_s:,.0f} s, "
            "so over a tenth of the soak was lost"
        ),
        advice="Run it again, and keep the machine awake and the run's process from being stopped.",
    )


def no_time_for(function: str) -> Check:
    """Return a not-run check for a user's soak function that the budget left no time for."""
    return Check(
        name="run.soak",
        outcome="not-run",
        seen=f"The time budget had no time left for the soak with {function}",
        advice="Give the run more time, or give soak_with its own `seconds`.",
    )
