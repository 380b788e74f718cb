"""Finds the cards that were taken out of a node, or put into it, between its runs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from pytest_gpuaccept.record.result import GpuResult
from pytest_gpuaccept.reports.clearing.runs import identity

from .node_report import NodeReport, Swap


def swaps_of(runs: Sequence[NodeReport]) -> Iterator[Swap]:
    """Yield the cards that were removed, fitted or replaced between a node's successive runs."""
    seen = [run for run in runs if run.source == runs[-1].source and any(map(mark_of, run.gpus))]
    for before, after in pairwise(seen):
        gone, new = _not_among(before.gpus, after.gpus), _not_among(after.gpus, before.gpus)
        for removed, fitted in _paired(gone, new):
            card = fitted or removed
            if card and mark_of(card):  # one that fell silent has not been taken out
                yield Swap(
                    date=after.started[:10],
                    gpu=card.index,
                    pci=card.pci,
                    removed=mark_of(removed),
                    fitted=mark_of(fitted),
                )


def mark_of(gpu: GpuResult | None) -> str | None:
    """Return the card's serial, or else its UUID. Return None for no card, or one with neither."""
    if gpu is None:
        return None
    return gpu.serial or gpu.uuid


def _not_among(cards: Sequence[GpuResult], others: Sequence[GpuResult]) -> list[GpuResult]:
    there = set(filter(None, map(identity, others)))
    return [card for card in cards if identity(card) not in there]


def _paired(
    gone: list[GpuResult], new: list[GpuResult]
) -> Iterator[tuple[GpuResult | None, GpuResult | None]]:
    """Pair each removed card with a new one: by PCI address first, and the rest in order."""
    places = {card.pci for card in gone} & {card.pci for card in new} - {None}
    gone, new = (sorted(x, key=lambda c: (c.pci not in places, c.pci or "")) for x in (gone, new))
    return zip_longest(gone, new)
