"""`gpuaccept hardware-check`: turns its soak's speeds into new rows for limits/measured.csv."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.limits import measured
from pytest_gpuaccept.limits.measured import MeasuredSpeed
from pytest_gpuaccept.limits.models import Model, model_of
from pytest_gpuaccept.loads.training.fallbacks import fallbacks_in
from pytest_gpuaccept.loads.training.setup import FRAMEWORK_NAMES, default_setup
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import TRAINING_SPEED, kind_of
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import read_journal
from pytest_gpuaccept.record.reading import known, known_or
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.record.result_builder import ResultBuilder

ROWS_NAME = "measured.csv"
_SLOWING = ("throttle.", "gpu.idle")  # checks whose warnings mean that a speed may be low


def offered_rows(folder: Path) -> str:
    """Return the speeds of a hardware check's soak as CSV rows to add to limits/measured.csv.

    Of several cards of one model, the slowest gives the row. Comment lines say why a card gave
    none. Return "" if `folder` holds no readable journal of a soak.
    """
    builder = ResultBuilder()
    try:
        journal = list(read_journal(folder / "soak"))
        for entry in journal:
            builder.add(entry)
    except InputError:
        return ""
    result, fell_back = builder.result(), bool(fallbacks_in(journal))
    lines = ["# Rows for src/pytest_gpuaccept/limits/measured.csv, the slowest of like cards:"]
    slowest: dict[MeasuredSpeed, MeasuredSpeed] = {}
    for card in builder.inventory.cards:
        if card.index not in builder.inventory.selected:
            continue
        model = model_of(card)
        if model is None:
            lines.append(f"# No rows for GPU {card.index}: its model is not in the card table")
            continue
        reason = _why_unrepresentative(card, model, result)
        if reason:
            lines.append(f"# No rows for GPU {card.index}: {reason}")
            continue
        for row in _rows(card, model, result):
            if fell_back and row.load == TRAINING_SPEED:
                continue  # it is not the speed of the default way to train
            key = replace(row, speed=0.0)
            slowest[key] = min(row, slowest.get(key, row), key=lambda each: each.speed)
    mark = ""
    if result.source != "hardware":
        mark = "# SIMULATED, not for the table: "
    lines += [mark + line for line in measured.as_csv(slowest.values()).splitlines()]
    return "\n".join([*lines, ""])


def _why_unrepresentative(card: Card, model: Model, result: Result) -> str:
    """Return why this card's speeds are not typical of its model, or "" if they are."""
    if known(card.mig_enabled) or not measured.is_as_specified(card, model):
        return "it is in MIG mode, or differs from its model's entry in the card table"
    checks = [check for check in result.checks if check.gpu == card.index]
    if not any(check.name == "power.limit" and check.outcome == "pass" for check in checks):
        return "its power limit is lowered or unknown"
    if result.ending != "completed":
        return "the soak did not end"
    doubts = [
        check.name
        for check in checks
        if check.outcome == "fail" or (check.is_finding and check.name.startswith(_SLOWING))
    ]
    if doubts:
        return f"it has findings in {', '.join(doubts)}"
    return ""


def _rows(card: Card, model: Model, result: Result) -> Iterator[MeasuredSpeed]:
    blank = MeasuredSpeed(
        model=model.name,
        sm_count=model.sm_count,
        vram_gib=model.vram_gib,
        mem_gbps=model.mem_gbps,
        power_limit_w=int(known_or(card.default_power_limit_w, 0.0)),
        load="",
        version=0,
        speed=0.0,
        source=f"{result.started[:10]}; hardware check; driver {result.driver}",
    )
    for figure in result.measurements:
        if figure.gpu != card.index or not kind_of(figure.name).version:
            continue
        version, speed = kind_of(figure.name).version, float(f"{figure.value:.4g}")
        row = replace(blank, load=figure.name, version=version, speed=speed, variant=figure.variant)
        if figure.name == TRAINING_SPEED:
            yield from _training_rows(row, card, result)
        else:
            yield row


def _training_rows(row: MeasuredSpeed, card: Card, result: Result) -> Iterator[MeasuredSpeed]:
    """Yield a training speed's row, with the framework, its release and the batch size filled in.

    Yield nothing unless the card trained with a framework's default setup.
    """
    for framework in FRAMEWORK_NAMES:
        setup, release = default_setup(card, framework), result.software.get(framework)
        if release and setup.device == "gpu" and setup.variant == row.variant:
            yield replace(
                row,
                variant=setup.precision,
                framework=framework,
                release=release,
                batch=setup.batch_size,
            )
