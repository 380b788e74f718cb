"""Judges a saved nccl-tests log by its rows, and not by its closing summary.

That says OK even if nothing was checked, and its mean speed includes tiny messages.
"""

import math

from msgspec.structs import replace

from pytest_gpuaccept.probes.capture.tools.nccl_tests import CollectiveRun
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent

_NAME = "collective.integrity"
_NONE_WRONG = Limit(at_most=0, origin="what nccl-tests expected")
_LARGE_BYTES = 2**30  # smaller messages do not fill an NVSwitch board's links


def integrity(run: CollectiveRun) -> Check:
    """Check that nccl-tests found no wrong values, and that it really looked for them."""
    wrong = sum(transfer.wrong for transfer in run.transfers)
    if wrong:
        seen = f"nccl-tests found wrong values at {len(run.wrong_rows)} of its message sizes"
        check = judge(_NAME, wrong, _NONE_WRONG, unit="wrong values", seen=seen)
        return replace(check, evidence=tuple(run.wrong_rows[:8]))
    if run.out_of_bounds:
        seen = "nccl-tests found values out of bounds"
        return judge(_NAME, run.out_of_bounds, _NONE_WRONG, unit="wrong results", seen=seen)
    why = _why_unproven(run)
    if why:
        return unmeasured(_NAME, Absent("not-run", why))
    seen = f"nccl-tests checked {len(run.transfers)} transfers"
    return judge(_NAME, 0, _NONE_WRONG, unit="wrong values", seen=seen)


def all_reduce_gbps(run: CollectiveRun) -> float | None:
    """Return the best bus bandwidth of large all-reduces within one machine, if it ran any.

    Older versions do not name their collective, but only an all-reduce has this bus bandwidth.
    """
    ranks = len(run.ranks)
    if len(run.hosts) != 1 or ranks < 3:
        return None
    factor = 2 * (ranks - 1) / ranks
    speeds = (
        x.bus_gbps
        for x in run.transfers
        if x.size_bytes >= _LARGE_BYTES
        and 0 < x.bus_gbps < math.inf
        and math.isclose(x.bus_gbps, factor * x.algorithm_gbps, rel_tol=0.02)
    )
    return max(speeds, default=None)


def speed(bus_gbps: float, floor: Limit) -> Check:
    """Check an all-reduce's bus bandwidth against its minimum, `floor`.

    A slower one only warns, since the log does not show NCCL's settings.
    """
    seen = "nccl-tests' best bus bandwidth, from 1 GiB up"
    return judge("collective.allreduce", bus_gbps, floor, unit="GB/s", severity="warn", seen=seen)


def _why_unproven(run: CollectiveRun) -> str:
    if run.failure:
        return f"nccl-tests stopped with an error: {run.failure}"
    if not any(transfer.size_bytes for transfer in run.transfers):
        return "nccl-tests' log shows no transfer"
    if not any(transfer.is_checked for transfer in run.transfers):
        return "nccl-tests did not check its results. It does with -c 1"
    if len(run.ranks) == 1:
        return "nccl-tests ran on one card, so nothing passed between cards"
    if run.out_of_bounds is None:
        return "nccl-tests' log stops before its end"
    return ""
