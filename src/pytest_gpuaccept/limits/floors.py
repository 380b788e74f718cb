"""Helpers that compute speed floors, the lowest speeds that pass. See docs/floors.md.

Loose floors are fractions of a card's theoretical peak, chosen from other programs' published
results. They are raised where our own load has been measured on the same board. Where no floor
applies, the limit has no bounds and its origin says why.
"""

import math
import re
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit, show
from pytest_gpuaccept.record.reading import known, known_or

from .measured import MeasuredSpeed
from .models import Model, is_laptop, model_of, peak_memory_gbps
from .tensor_cores import has_tensor_cores

# Cards fed by the slot alone (T4, L4, A2) cannot hold their boost clock under a long load.
_SLOT_POWER_W = 75
# The driver's maximum clock is a ceiling, not the rated boost: 3105 against 2520 on an RTX 4090.
_BOOST_OF_MAX_CLOCK = 2 / 3

# Shares of a speed that our own load reached on the same board.
_MEASURED_WARN, MEASURED_FAIL = 0.90, 0.80

_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


class Peaks(NamedTuple):
    """A card's theoretical peak speeds. Each is None where it cannot be worked out."""

    model: Model | None
    capability: tuple[int, int]
    fp32_tflops: float | None
    tensor_tflops: float | None
    mem_gbps: float | None
    slot_powered: bool

    @property
    def source(self) -> str:
        return "card table" if self.model else "the card's own figures"


def tightened(card: Card, published: Limit, rows: list[MeasuredSpeed], *, fail: float) -> Limit:
    """Return a speed floor from published figures, raised by our own measurements of this board.

    `rows` are those measurements, slowest first. The failing bound rises to `fail` times the
    slowest, and the warning bound to `_MEASURED_WARN` times the slowest. Neither is ever lowered.
    """
    if not rows or exemption(card):
        return published
    row = rows[0]
    training = ""
    if row.release:
        training = f" at batch {row.batch} under {row.framework} {row.release}"
    basis = f"{show(row.speed)} measured by this load on a healthy {row.model}{training}"
    measured = share_of(row.speed, basis, fail=fail, warn=_MEASURED_WARN)
    warn_below = max(measured.warn_below or 0, published.warn_below or 0)
    if (published.at_least or 0) <= (measured.at_least or 0):
        return Limit(at_least=measured.at_least, warn_below=warn_below, origin=measured.origin)
    origin = f"{published.origin}; the warning is raised to {_MEASURED_WARN:.2f} of {basis}"
    return Limit(at_least=published.at_least, warn_below=warn_below, origin=origin)


def pcie_gbps(gen: int, width: int) -> float:
    """Return a PCIe link's one-way GB/s after line coding, or 0 for an unknown generation."""
    return _LANE_GBPS.get(gen, 0.0) * width


def exemption(card: Card) -> str:
    """Say why no speed floor applies to this card. Empty where one does."""
    if known(card.vgpu):
        return "a vGPU has a share of a card"
    if known(card.mig_enabled):
        return "a MIG instance has a share of a card"
    if is_laptop(card):
        return "a laptop's speed depends on its maker's power budget"
    return ""


def peaks_of(card: Card) -> Peaks:
    """Work out a card's theoretical peaks, from the card table or else from its own readings."""
    model = model_of(card)
    if model:
        name, capability, sm_mhz = model.name, model.capability, model.sm_count * model.boost_mhz
        mem_gbps: float | None = model.mem_gbps
        power_w: float = model.tdp_w
    else:
        name, capability = known_or(card.name, ""), known_or(card.capability, (0, 0))
        boost_mhz = round(known_or(card.max_sm_mhz, 0) * _BOOST_OF_MAX_CLOCK)
        sm_mhz = 0
        if capability >= (6, 0):
            sm_mhz = known_or(card.sm_count, 0) * boost_mhz
        mem_gbps = peak_memory_gbps(card)
        power_w = known_or(card.default_power_limit_w, math.inf)
    fp32_lanes = 64 if capability in ((6, 0), (7, 0), (7, 5), (8, 0)) else 128
    return Peaks(
        model=model,
        capability=capability,
        fp32_tflops=sm_mhz * fp32_lanes * 2 / 1e6 or None,
        tensor_tflops=sm_mhz * _tensor_flops_a_clock(name, capability) / 1e6 or None,
        mem_gbps=mem_gbps,
        slot_powered=power_w <= _SLOT_POWER_W,
    )


def _tensor_flops_a_clock(name: str, capability: tuple[int, int]) -> int:
    """Return one SM's tensor FLOPs per clock cycle, for dense fp16 with fp32 accumulation."""
    if not has_tensor_cores(capability, name):
        return 0
    if re.search(r"\bH20\b", name):
        return 958  # held to 148 TFLOPS for export
    if re.search(r"GeForce|\b(L40|L20|A10G)$", name):
        return 512  # these accumulate in fp32 at half rate
    if capability == (8, 0):
        return 2048
    return {9: 4096, 10: 8192}.get(capability[0], 1024)


def share_of(
    reference: float, basis: str, *, fail: float | None = None, warn: float | None = None
) -> Limit:
    """Return a floor that fails and warns below these fractions of a reference speed."""
    shares = " and ".join(f"{share:.2f}" for share in (fail, warn) if share)
    at_least = warn_below = None
    if fail:
        at_least = _round_down(fail * reference)
    if warn:
        warn_below = _round_down(warn * reference)
    return Limit(at_least=at_least, warn_below=warn_below, origin=f"{shares} of {basis}")


def scaled(floor: Limit, share: float, why: str) -> Limit:
    """Return the floor with its lower bounds multiplied by `share`."""
    bounds = {"at_least": floor.at_least, "warn_below": floor.warn_below}
    shrunk = {name: _round_down(share * bound) for name, bound in bounds.items() if bound}
    return replace(floor, origin=f"{floor.origin}; scaled to {why}", **shrunk)


def no_floor(reason: str) -> Limit:
    """Return a limit with no bounds, whose origin says why no speed floor applies."""
    return Limit(origin=f"no floor: {reason}")


def _round_down(value: float) -> int | float:
    """Round a floor down to three significant digits or, from 100 up, to a whole number."""
    if value >= 100:
        return math.floor(value)
    scale: int = 10 ** (2 - math.floor(math.log10(value)))
    return math.floor(round(value * scale, 6)) / scale
