"""Writes fleet.csv, with a row for each card and one for each node that reported no card."""

import csv
import io
from collections.abc import Iterator

from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport, node_marks
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.fleet.verdict.readiness import Readiness
from pytest_gpuaccept.record.catalogue import TRAINING_SPEED
from pytest_gpuaccept.reports.words import printable

from .cards import card_rows

_OF_THE_NODE = (
    "source",
    "scope",
    "started",
    "load_s",
    "cards_tested",
    "cards_present",
    "driver",
    "machine",
)
_OF_THE_CARD = ("index", "name", "serial", "uuid", "pci", "vbios")
_COLUMNS = (
    *("node", "verdict", "marks", "reason", *_OF_THE_NODE, *Readiness.__struct_fields__),
    *("certificate", *(f"gpu_{name}" for name in _OF_THE_CARD)),
    *("gpu_tested", "gpu_images_per_s", "gpu_replaces", "earlier", "gpu_verdict", "node_verdict"),
)


def fleet_csv(fleet_report: FleetReport) -> bytes:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(_COLUMNS)
    for report in fleet_report.nodes:
        table.writerows(map(row.get, _COLUMNS) for row in _rows(report))
    return text.getvalue().encode("utf-8-sig", errors="replace")  # Excel needs the mark


def _rows(report: NodeReport) -> Iterator[dict[str, object]]:
    """Yield a row for each of a node's cards, with that card's own verdict.

    If no card explains the node's verdict, every row has the node's. So a reader of `verdict` alone
    blames no healthy card for another, and misses no failure.
    """
    node = _escaped(
        node=report.name,
        verdict=report.verdict,
        node_verdict=report.verdict,
        marks=", ".join(node_marks(report)),
        reason=report.reason,
        certificate=report.certificate,
        earlier=", ".join(report.earlier),
        **{name: getattr(report, name) for name in _OF_THE_NODE},
        **{name: getattr(report.readiness, name, None) for name in Readiness.__struct_fields__},
    )
    cards = list(card_rows(report))
    if not cards:
        yield node
    speeds = {x.gpu: x.value for x in report.measurements if x.name == TRAINING_SPEED}
    is_explained = any(card.verdict == report.verdict for card in cards)
    for card in cards:
        tested = "yes" if card.gpu.selected and not card.gpu.set_aside else "no"
        row = node | _escaped(
            gpu_tested=tested,
            gpu_images_per_s=speeds.get(card.gpu.index),
            gpu_replaces=card.replaces,
            gpu_verdict=card.verdict,
            **{f"gpu_{name}": getattr(card.gpu, name) for name in _OF_THE_CARD},
        )
        if is_explained:
            row |= _escaped(verdict=card.verdict, reason=card.reason)
        yield row


def _escaped(**cells: object) -> dict[str, object]:
    """Escape text that a spreadsheet would run as a formula."""
    for name, value in cells.items():
        if isinstance(value, str):
            cells[name] = printable(value)
            if value.lstrip().startswith(("=", "+", "-", "@")):
                cells[name] = f"'{cells[name]}"
    return cells
