"""fleet.xlsx: the fleet's summary, cards, nodes and swaps, for a reader with a spreadsheet."""

from collections.abc import Iterator, Sequence

from pytest_gpuaccept import __version__
from pytest_gpuaccept.fleet.verdict.fleet_report import MARKS, FleetReport, node_marks
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.record.catalogue import compared_figures, kind_of
from pytest_gpuaccept.record.result import Figure
from pytest_gpuaccept.reports.words import duration

from . import wording
from .cards import card_rows
from .page import fleet_labels
from .spreadsheet import Row, Spreadsheet

_FigureKey = tuple[str, str, str]  # its name, variant and unit
_MOST_DIFFERENCES = 2000


def fleet_workbook(fleet_report: FleetReport) -> bytes:
    book = Spreadsheet(creator=f"pytest-gpuaccept {__version__}")
    book.add_pairs("Summary", _summary(fleet_report))
    _add_cards(book, fleet_report.nodes)
    _add_nodes(book, fleet_report.nodes)
    _add_swaps(book, fleet_report.nodes)
    return book.content()


def _summary(fleet_report: FleetReport) -> Iterator[tuple[str, str]]:
    yield "GPU acceptance", " ".join([*fleet_report.marks, fleet_report.verdict.upper()])
    yield from fleet_labels(fleet_report).items()
    yield "Nodes", wording.counts(fleet_report)
    yield "Cards tested", f"{fleet_report.cards_tested:,} of {fleet_report.cards_present:,}"
    yield "Kind of test", ", ".join(fleet_report.scopes) or "unknown"
    yield "Shortest time under load", duration(fleet_report.load_s)
    yield "Date", " to ".join(fleet_report.dates) or "no run yet"
    yield from ((mark, MARKS[mark]) for mark in fleet_report.marks)
    yield from (("Network", network.summary) for network in fleet_report.networks)
    yield from (("Not tested", text) for text in fleet_report.not_tested)
    if fleet_report.packing_list:
        differences = fleet_report.packing_list.differences
        yield "Packing list", fleet_report.packing_list.summary
        yield from (("Difference", text) for text in differences[:_MOST_DIFFERENCES])
        if len(differences) > _MOST_DIFFERENCES:
            yield "Difference", "The rest are in fleet.json."


def _add_cards(book: Spreadsheet, reports: Sequence[NodeReport]) -> None:
    figures = _figure_keys(reports)
    columns = {"Node": 16, "GPU": 6, "Serial": 16, "Verdict": 11, "Marks": 20, "Model": 26}
    columns |= {"PCI address": 14, "Slot": 7, "Module": 9}
    columns |= dict.fromkeys(map(_heading, figures), 14)
    columns |= {"Replaces": 16, "UUID": 43, "VBIOS": 15, "Reason": 30}
    rows = (row for report in reports for row in _card_rows(report, figures))
    book.add_table("Cards", columns, rows)


def _card_rows(report: NodeReport, figures: Sequence[_FigureKey]) -> Iterator[Row]:
    values = {(x.gpu, _key(x)): round(x.value, 1) for x in report.measurements}
    marks = ", ".join(node_marks(report))
    for card in card_rows(report):
        gpu = card.gpu
        module = gpu.module if isinstance(gpu.module, int) else None
        yield [
            *(report.name, gpu.index, gpu.serial, card.verdict, marks, gpu.name),
            *(gpu.pci, gpu.slot, module),
            *(values.get((gpu.index, key)) for key in figures),
            *(card.replaces, gpu.uuid, gpu.vbios, card.reason),
        ]


def _figure_keys(reports: Sequence[NodeReport]) -> list[_FigureKey]:
    """Return the name, variant and unit of each speed or temperature that some card has.

    Each becomes a column of the Cards sheet. They are in the catalogue's order.
    """
    order = {name: place for place, name in enumerate(compared_figures())}
    keys = {
        _key(figure)
        for report in reports
        for figure in report.measurements
        if figure.gpu is not None and figure.name in order and figure.contended is not True
    }
    return sorted(keys, key=lambda key: (order[key[0]], key))


def _key(figure: Figure) -> _FigureKey:
    return figure.name, figure.variant, figure.unit


def _heading(key: _FigureKey) -> str:
    name, variant, unit = key
    return f"{', '.join(filter(None, (kind_of(name).title, variant)))} ({unit})"


def _add_nodes(book: Spreadsheet, reports: Sequence[NodeReport]) -> None:
    columns = {"Node": 16, "Verdict": 11, "Marks": 20, "Cards tested": 9, "Cards present": 10}
    columns |= {"Kind of test": 10, "Minutes under load": 10, "Started": 26, "Driver": 11}
    columns |= {"Labels": 26, "Earlier runs": 14, "Repair": 20, "Reason": 80}
    rows = (
        [
            *(x.name, x.verdict, ", ".join(node_marks(x)), x.cards_tested, x.cards_present),
            *(x.scope, round(x.load_s / 60, 1), x.started, x.driver),
            "; ".join(f"{name}: {text}" for name, text in x.labels.items()),
            *(", ".join(x.earlier), x.repair, x.reason),
        ]
        for x in reports
    )
    book.add_table("Nodes", columns, rows)


def _add_swaps(book: Spreadsheet, reports: Sequence[NodeReport]) -> None:
    columns = {"Node": 16, "GPU": 6, "PCI address": 14, "Date": 12, "Removed": 43, "Fitted": 43}
    rows = (
        [report.name, swap.gpu, swap.pci, swap.date, swap.removed, swap.fitted]
        for report in reports
        for swap in report.swaps
    )
    book.add_table("Swaps", columns, rows)
