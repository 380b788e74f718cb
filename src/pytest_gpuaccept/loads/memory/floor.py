"""The lowest acceptable bandwidth of a card's memory."""

from pytest_gpuaccept.limits.floors import (
    MEASURED_FAIL,
    exemption,
    no_floor,
    peaks_of,
    share_of,
    tightened,
)
from pytest_gpuaccept.limits.measured import measured_speeds
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit, show


def memory_floor(card: Card) -> Limit:
    """Return the lowest acceptable GB/s of our memory test, reads and writes together."""
    rows = measured_speeds(card, "memory.bandwidth")
    return tightened(card, published_memory_floor(card), rows, fail=MEASURED_FAIL)


def published_memory_floor(card: Card) -> Limit:
    """Return the lowest acceptable memory bandwidth in GB/s, from the published peak alone."""
    reason = exemption(card)
    if reason:
        return no_floor(reason)
    peaks = peaks_of(card)
    if not peaks.mem_gbps:
        return no_floor(
            "this model is not in gpuaccept's card table, "
            "and the card does not report its memory clock and bus width"
        )
    basis = f"the peak of {show(peaks.mem_gbps)} GB/s ({peaks.source})"
    if peaks.model is None:
        return share_of(peaks.mem_gbps, basis, fail=0.45, warn=0.55)
    if "unsure-memory" in peaks.model.marks:
        # NVIDIA's DCGM passes these models at 0.33 and 0.38 of their peak.
        return share_of(peaks.mem_gbps, f"{basis}, extrapolated", fail=0.30, warn=0.55)
    return share_of(peaks.mem_gbps, basis, fail=0.55)
