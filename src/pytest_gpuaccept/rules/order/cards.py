"""Checks each card against the order."""

import math
from collections.abc import Callable, Iterator

from pytest_gpuaccept.limits.floors import peaks_of
from pytest_gpuaccept.limits.models import VRAM_ALLOWANCE, is_laptop, model_of, short_name
from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Limit, judge, show, unmeasured
from pytest_gpuaccept.record.reading import Absent, known

from .compare import active_nvlinks, at_least, unread, vram_gib


def _model(order: Order, origin: str, card: Card, state: State) -> Iterator[Check]:
    wanted = short_name(order.exact_name or "")
    if order.model:
        wanted = order.model.name
    if isinstance(card.name, Absent):
        yield unread(card.name)
        return
    found = short_name(card.name)
    if order.model and found == wanted and model_of(card) is None:
        found += " (laptop)" if is_laptop(card) else " (vGPU)"
    if found.casefold() == wanted.casefold():
        found = wanted
    yield judge("", found, Limit(equals=wanted, origin=origin))


def _vram(order: Order, origin: str, card: Card, state: State) -> Iterator[Check]:
    if order.vram_gib:
        words = f"{origin}: {show(order.vram_gib)} GiB, less what ECC and the driver reserve"
        yield at_least(vram_gib(card), order.vram_gib * VRAM_ALLOWANCE, "GiB", words)
    if order.min_vram_gib:
        yield at_least(vram_gib(card), order.min_vram_gib, "GiB", origin)


def _link(order: Order, origin: str, card: Card, state: State) -> Iterator[Check]:
    """Check the card's PCIe link against the order: its current width and its maximum generation.

    The current generation is not used, since an idle link drops to Gen 1.
    """
    if order.pcie_lanes:
        yield at_least(state.pcie_width, order.pcie_lanes, "lanes", origin)
    if order.pcie_gen:
        yield at_least(card.pcie_max_gen, order.pcie_gen, "generation", origin)
    if order.tflops_per_lane:
        yield _lanes_for_speed(order.tflops_per_lane, origin, card, state)


def _lanes_for_speed(tflops_per_lane: float, origin: str, card: Card, state: State) -> Check:
    """Warn if the card has too few PCIe lanes for its fp32 TFLOPS, unless it has all it can use."""
    if isinstance(state.pcie_width, Absent):
        return unread(state.pcie_width)
    model = model_of(card)
    if not model or not model.pcie_lanes:
        why = "gpuaccept's table of models does not give this card's TFLOPS or PCIe lanes"
        return unmeasured("", Absent("unsupported", why))
    tflops = peaks_of(card).fp32_tflops or 0.0
    need = min(math.ceil(tflops / tflops_per_lane), model.pcie_lanes)
    words = f"{origin}: one PCIe lane for each {show(tflops_per_lane)} of its {show(tflops)} TFLOPS"
    return judge("", state.pcie_width, Limit(warn_below=need, origin=words), unit="lanes")


def _nvlinks(order: Order, origin: str, card: Card, state: State) -> Iterator[Check]:
    if known(card.mig_enabled):
        yield unread(Absent("not-run", "MIG mode leaves NVLink unused"))
    elif order.nvlinks:
        yield at_least(active_nvlinks(state), order.nvlinks, "links", origin)


def _vbios(order: Order, origin: str, card: Card, state: State) -> Iterator[Check]:
    if isinstance(card.vbios, Absent):
        yield unread(card.vbios)
    elif order.vbios:
        yield judge("", card.vbios.upper(), Limit(equals=order.vbios.upper(), origin=origin))


CARD_RULES: dict[str, Callable[[Order, str, Card, State], Iterator[Check]]] = {
    "order.model": _model,
    "order.vram": _vram,
    "order.link": _link,
    "order.nvlinks": _nvlinks,
    "order.vbios": _vbios,
}
