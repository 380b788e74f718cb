"""Judges a NUMA node's bandwidth by a spec's minimum, even if the run has only some cores."""

from msgspec.structs import replace

from pytest_gpuaccept.limits.overrides import Override
from pytest_gpuaccept.record.check import Check, Limit

_WHOLE_MACHINE = "Run again with the whole machine: all of its cores, and all of its cards."


def held_to(asked: Limit, check: Check, core_share: float, *, is_alone: bool) -> Check:
    """Judge a NUMA node's bandwidth check by `asked`, the limit that a spec sets.

    The limit is multiplied by `core_share`, the fraction of the node's cores that the run may use,
    since bandwidth grows no faster than the number of cores. Too low a speed fails only if the run
    has all of those cores and `is_alone` on the machine. Otherwise it is "not-run".
    """
    if core_share < 1:
        asked = replace(
            asked,
            at_least=_scaled(asked.at_least, core_share),
            warn_below=_scaled(asked.warn_below, core_share),
            origin=f"{asked.origin}, scaled to this job's {core_share:.2g} of the node's cores",
        )
    judged = Override(limit=asked).apply(check, bounded=True)
    if judged.outcome == "fail" and not (is_alone and core_share >= 1):
        seen = "The bandwidth is too low, but other jobs may have been using the same memory"
        return replace(judged, outcome="not-run", seen=seen, advice=_WHOLE_MACHINE, cause="set-up")
    return judged


def _scaled(floor: float | None, share: float) -> float | None:
    if floor is None:
        return None
    return round(floor * share, 2)
