"""Decides whether a slow link warns or fails. It fails only if no healthy fabric is so slow."""

from collections.abc import Sequence

from pytest_gpuaccept.probes.nccl_log import SOCKETS
from pytest_gpuaccept.record.check import Outcome

from .journal import PairResult

FAILS_UNDER_LIKE = 0.5
FAILS_UNDER_ORDERED = 0.2  # a healthy adapter behind the CPU, with no GPUDirect, gives a third
# From here on a socket's speed may be that of the one core which feeds it, and not the link's.
_CORE_BOUND_GBPS = 2.0


def slowness(
    gbps: float,
    tries: Sequence[PairResult],
    *,
    like_gbps: float = 0.0,
    ordered_gbps: float | None = None,
    sharing: int = 1,
    tries_needed: int = 2,
) -> tuple[Outcome, str]:
    """Decide whether a slow link warns, fails or is inconclusive ("not-run").

    Return the outcome, and the reason if it is inconclusive. `gbps` is the best speed of `tries`,
    `like_gbps` is that of comparable links, and `ordered_gbps` is the rate that was ordered.
    `sharing` is how many pairs may have been using one switch uplink at the same time.
    """
    least_of_like = FAILS_UNDER_LIKE * like_gbps
    least_gbps = max(least_of_like, FAILS_UNDER_ORDERED * (ordered_gbps or 0.0))
    if gbps >= least_gbps:
        return "warn", ""
    if len(tries) < tries_needed:
        return "not-run", "Tried once"
    if gbps * sharing >= least_gbps:
        return "not-run", f"{sharing} paths were slow, as when switches are oversubscribed"
    is_on_sockets = any(SOCKETS in x.transports for x in tries)
    if is_on_sockets and gbps >= max(_CORE_BOUND_GBPS, least_of_like):
        return "not-run", "Over sockets the CPU may be what limits it"
    return "fail", ""
