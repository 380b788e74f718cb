"""Judges the PCIe link. An idle card drops to Gen 1, so generation is judged under load only."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import is_beside_cpu, is_laptop, model_of
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, Severity, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, Reading, known, known_or

from .history import CardHistory

# What a bit error rate of 1e-12 allows in a minute on 16 lanes; NVIDIA's DCGM uses the same.
_REPLAYS_A_MINUTE_AT_X16 = {1: 3, 2: 5, 3: 8, 4: 16, 5: 31, 6: 62}
_WORN_REPLAYS = 500
_SATURATED_REPLAYS = 65535
_NOT_PCIE = Absent("unsupported", "This GPU is joined to its CPU without PCIe")


def width(history: CardHistory) -> Check:
    """Check that the card's PCIe link has all its lanes."""
    name, card, lanes = "pcie.width", history.card, history.state.pcie_width
    if is_beside_cpu(card):
        return unmeasured(name, _NOT_PCIE)
    if isinstance(lanes, Absent):
        return unmeasured(name, lanes)
    if is_laptop(card):  # wired x4 or x8 whatever NVML's maximum, and narrower still at rest
        return judge(name, lanes, Limit(warn_below=4, origin="a laptop's wiring"), unit="lanes")
    model = model_of(card)
    if model is not None and model.pcie_lanes:
        limit = Limit(at_least=model.pcie_lanes, origin="card table")
    elif isinstance(card.pcie_max_width, Absent):
        return unmeasured(name, card.pcie_max_width)
    else:
        limit = Limit(at_least=card.pcie_max_width, origin="the driver")
    port_offers_more = known_or(card.port_width, 0) > lanes
    severity: Severity = "warn"
    if lanes <= 2 or (lanes <= 4 and port_offers_more):
        severity = "fail"
    return judge(name, lanes, limit, unit="lanes", severity=severity)


def generation_reached(history: CardHistory, under_load: Sequence[int]) -> Check:
    """Check the highest PCIe generation in `under_load` against what card and slot both offer.

    `under_load` holds the readings taken under load. The highest counts, since a link takes a
    moment to speed up from idle.
    """
    if under_load:
        return _generation(history.card, max(under_load))
    at_rest = history.state.pcie_gen
    if isinstance(at_rest, Absent):
        return _generation(history.card, at_rest)
    return _generation(history.card, Absent("not-run", "Not read under load"))


def sustained_generation(history: CardHistory) -> Check | None:
    """Check the lowest PCIe generation that lasted under load. Return None if none was read."""
    lowest = history.working_pcie_gen.lowest
    if lowest is None:
        return None
    return _generation(history.card, lowest)


def replays(history: CardHistory) -> Check:
    """Check the rate of PCIe replays during the run. A high lifetime count alone only warns."""
    name, lifetime = "pcie.replays", history.state.pcie_replays
    if isinstance(lifetime, Absent):
        return unmeasured(name, lifetime)
    gen = min(max(known_or(history.card.pcie_max_gen, 5), 1), max(_REPLAYS_A_MINUTE_AT_X16))
    lanes = known(history.state.pcie_width) or 16
    allowed = math.ceil(_REPLAYS_A_MINUTE_AT_X16[gen] * lanes / 16)
    rate = round(history.counters["pcie_replays"].most_in_a_minute)
    limit = Limit(at_most=allowed, origin=f"Gen {gen} x{lanes}")
    check = judge(name, rate, limit, unit="replays/min")
    if check.outcome == "pass" and lifetime >= _WORN_REPLAYS:
        seen = f"{lifetime} replays since the last reset"
        if lifetime == _SATURATED_REPLAYS:
            seen += ": the counter is full, so no rise can show"
        return replace(check, outcome="warn", seen=seen)
    return check


def bus_errors(history: CardHistory) -> Check:
    """Check for PCIe errors (AER) during the run: uncorrectable ones fail, and others warn."""
    name = "pcie.aer"
    rise = history.counters["aer_uncorrectable"].rise
    if rise:
        return Check(name=name, outcome="fail", value=rise, unit="uncorrectable errors")
    rise = history.counters["aer_correctable"].rise
    if rise:
        return Check(name=name, outcome="warn", value=rise, unit="correctable errors")
    if isinstance(history.state.aer_uncorrectable, Absent):
        return unmeasured(name, history.state.aer_uncorrectable)
    return Check(name=name, outcome="pass", value=0, unit="errors")


def _generation(card: Card, under_load: Reading[int]) -> Check:
    name = "pcie.generation"
    if is_beside_cpu(card):
        return unmeasured(name, _NOT_PCIE)
    if isinstance(card.pcie_max_gen, Absent):
        return unmeasured(name, card.pcie_max_gen)
    offered = Limit(at_least=card.pcie_max_gen, origin="what card and slot both offer")
    return judge(name, under_load, offered, unit="generation")
