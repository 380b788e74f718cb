"""Decides whether the cards meet a test's requirements: their number, memory and capability."""

from collections.abc import Sequence

from pytest_gpuaccept.limits.models import VRAM_ALLOWANCE
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.reports.words import counted


def unmet_need(
    cards: Sequence[Card],
    gpu: int | None,
    /,
    count: int = 1,
    vram_gib: float = 0,
    capability: float | str | tuple[int, int] = 0,
) -> str:
    """Return why the cards do not meet these requirements, or "" if they do.

    With a `gpu` index, that card must be one of those that meet them.
    """
    if isinstance(capability, tuple | list):
        major, minor = map(int, capability)
    else:
        major, minor = map(int, str(float(capability)).split("."))
    fit = [
        card.index
        for card in cards
        if known_or(card.vram_mib, 0) >= vram_gib * 1024 * VRAM_ALLOWANCE
        and known_or(card.capability, (0, 0)) >= (major, minor)
    ]
    if len(fit) >= count and gpu in (None, *fit):
        return ""
    wants = []
    if vram_gib:
        wants.append(f"{vram_gib:g} GiB")
    if major or minor:
        wants.append(f"capability {major}.{minor}")
    needed = counted(count, "GPU")
    if wants:
        needed += f" with {' and '.join(wants)}"
    return f"needs {needed}; {len(fit)} of {len(cards)} here qualify"
