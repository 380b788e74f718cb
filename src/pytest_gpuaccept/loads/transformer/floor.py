"""The transformer's floor: the training speed below which a card gets a warning.

A low speed never fails a card, because this load has not been measured on a real one.
"""

from pytest_gpuaccept.limits.floors import exemption, no_floor, peaks_of, share_of
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit, show

from .shape import DecoderShape

# A decoder of the same layers reached 537 TFLOPS on an H100, half of its tensor peak. The shares
# of the other precisions, which have no flash attention, are guesses on the safe side.
_WARN_SHARE = {"bf16": 0.30, "fp16": 0.15, "fp32": 0.25}
INCOMPLETE_BELOW = 1 / 3  # of that level: a wrong guess does not explain so low a speed


def transformer_floor(card: Card, shape: DecoderShape) -> Limit:
    """Return the tokens a second below which this card's transformer training gets a warning."""
    reason = exemption(card)
    if reason:
        return no_floor(reason)
    peaks = peaks_of(card)
    tflops = peaks.fp32_tflops if shape.precision == "fp32" else peaks.tensor_tflops
    if not tflops:
        return no_floor(
            "this model is not in gpuaccept's card table, "
            "and the card does not report its SMs and clock"
        )
    at_peak = tflops * 1e12 / shape.flops_a_token
    basis = f"{show(at_peak)} tokens/s at the peak of {show(tflops)} TFLOPS ({shape.variant})"
    share = _WARN_SHARE[shape.precision]
    if peaks.slot_powered:
        share /= 2
    return share_of(at_peak, basis, warn=share)
