"""The table of speeds that this product's own loads reached on healthy cards."""

import csv
import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import kind_of
from pytest_gpuaccept.record.reading import NOT_CAPTURED, known, known_or

from .models import Model, model_of, peak_memory_gbps

# The card table's clocks and bandwidths are within 3% of what drivers report.
_SAME_CLOCK_SHARE = 0.97


class MeasuredSpeed(msgspec.Struct, frozen=True, kw_only=True):
    """One row. The head of measured.csv explains the fields."""

    model: str
    sm_count: int
    vram_gib: int
    mem_gbps: float
    power_limit_w: int
    load: str
    version: int
    variant: str = ""
    framework: str = ""
    release: str = ""
    batch: int | None = None
    speed: float
    source: str

    def is_of_release(self, release: str) -> bool:
        """Whether the row was measured with this framework release.

        The build suffix (+cu130) is compared only if both versions have one.
        """
        ours, theirs = self.release.split("+"), release.split("+")
        return all(one == other for one, other in zip(ours, theirs, strict=False))


def measured_speeds(
    card: Card, load: str, variant: str = "", framework: str = "", batch: int | None = None
) -> list[MeasuredSpeed]:
    """Return the rows of measured.csv that apply to this card and load, slowest first.

    A row must match the board, the load's current version and its settings, and must not have been
    measured under a higher power limit than the card's default.
    """
    model = model_of(card)
    if model is None or not is_as_specified(card, model):
        return []
    board = (model.name, model.sm_count, model.vram_gib, model.mem_gbps)
    work = (load, kind_of(load).version, variant, framework, batch)
    rows = (
        row
        for row in all_measured()
        if (row.model, row.sm_count, row.vram_gib, row.mem_gbps) == board
        and (row.load, row.version, row.variant, row.framework, row.batch) == work
        and _has_power(card, row.power_limit_w)
    )
    return sorted(rows, key=lambda row: row.speed)


def is_as_specified(card: Card, model: Model) -> bool:
    """Whether the card's SM count and memory match the card table, and its clocks are not slower.

    A reading that is unknown counts as a match. Makers sometimes sell a slower board under the same
    name.
    """
    vram_mib = known(card.vram_mib)
    return (
        known_or(card.sm_count, model.sm_count) == model.sm_count
        and (vram_mib is None or model.has_vram(vram_mib))
        and known_or(card.max_sm_mhz, model.boost_mhz) >= _SAME_CLOCK_SHARE * model.boost_mhz
        and (peak_memory_gbps(card) or model.mem_gbps) >= _SAME_CLOCK_SHARE * model.mem_gbps
    )


@cache
def all_measured() -> tuple[MeasuredSpeed, ...]:
    lines = Path(__file__).with_name("measured.csv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    filled = [{column: text for column, text in row.items() if text} for row in rows]
    return msgspec.convert(filled, tuple[MeasuredSpeed, ...], strict=False)


def as_csv(rows: Iterable[MeasuredSpeed]) -> str:
    """Return the rows as text in the format of measured.csv, with no header line."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(msgspec.structs.astuple, rows))
    return text.getvalue()


def _has_power(card: Card, needed_w: int) -> bool:
    """Whether the card's default power limit is at least `needed_w`.

    A limit that a saved capture does not include counts as enough. One that the driver refuses to
    report does not, since it may be lower.
    """
    default_w = card.default_power_limit_w
    return default_w == NOT_CAPTURED or known_or(default_w, 0.0) >= needed_w
