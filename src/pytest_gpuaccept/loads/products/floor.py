"""The lowest acceptable speed of matrix products, in TFLOPS."""

from pytest_gpuaccept.limits.floors import (
    MEASURED_FAIL,
    Peaks,
    exemption,
    no_floor,
    peaks_of,
    share_of,
    tightened,
)
from pytest_gpuaccept.limits.measured import measured_speeds
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit, show


def flops_floor(card: Card, precision: str) -> Limit:
    """Return the floor in TFLOPS for our matrix products."""
    rows = measured_speeds(card, "compute.flops", precision)
    return tightened(card, published_flops_floor(card, precision), rows, fail=MEASURED_FAIL)


def published_flops_floor(card: Card, precision: str) -> Limit:
    """Return the floor in TFLOPS for a large matrix product, from published figures alone."""
    reason = exemption(card)
    if reason:
        return no_floor(reason)
    peaks = peaks_of(card)
    if precision in ("fp16", "bf16"):
        return _tensor_floor(peaks, precision)
    if precision != "fp32":
        return no_floor(f"too few {precision} results are published")
    if not peaks.fp32_tflops:
        return no_floor(
            "this model is not in gpuaccept's card table, "
            "and the card does not report its SMs and clock"
        )
    basis = f"the fp32 peak of {show(peaks.fp32_tflops)} TFLOPS ({peaks.source})"
    if peaks.slot_powered and peaks.tensor_tflops:  # a T4 may fall to 0.37 of its boost clock
        return share_of(peaks.fp32_tflops, basis, fail=0.30)
    if peaks.slot_powered:
        return share_of(peaks.fp32_tflops, basis, fail=0.30, warn=0.45)
    return share_of(peaks.fp32_tflops, basis, fail=0.45)


def _tensor_floor(peaks: Peaks, precision: str) -> Limit:
    """Return the lowest acceptable TFLOPS of fp16 or bf16 matrix products.

    It is a fraction of the model's published median or, lacking that, of its peak. The fractions
    allow for published results being mostly the best of short runs: under a long load, H100s,
    GH200s and GB200s keep 0.83 to 0.93 of those. NVIDIA expects 24 TFLOPS of a 70 W T4, which is
    0.57 of the T4's published median (forums.developer.nvidia.com/t/264462). No sustained figure
    was found for the B200.
    """
    if not peaks.tensor_tflops or (precision == "bf16" and peaks.capability < (8, 0)):
        return no_floor(f"the card is not known to have {precision} tensor cores")
    model = peaks.model
    basis = f"the tensor peak of {show(peaks.tensor_tflops)} TFLOPS ({peaks.source})"
    if model is None and peaks.capability < (8, 0):  # it may have none, under an unreadable name
        return share_of(peaks.tensor_tflops, basis, warn=0.30)
    if model is None:  # its tensor cores may run at half or a quarter of the assumed rate
        return share_of(peaks.tensor_tflops, basis, fail=0.10, warn=0.30)
    if model.gemm16_tflops is not None:
        published = f"the published median of {show(model.gemm16_tflops)} TFLOPS"
        if peaks.slot_powered:
            return share_of(model.gemm16_tflops, published, fail=0.43, warn=0.52)
        return share_of(model.gemm16_tflops, published, fail=0.60, warn=0.70)
    if peaks.slot_powered:
        return share_of(peaks.tensor_tflops, basis, fail=0.28)
    if model.name.startswith("GeForce"):
        return share_of(peaks.tensor_tflops, basis, fail=0.75)
    return share_of(peaks.tensor_tflops, basis, fail=0.30, warn=0.40)
