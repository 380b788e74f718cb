"""The certificate's tables, as rows of text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.catalogue import kind_of, title_of
from pytest_gpuaccept.record.check import Check, Limit, show, worst
from pytest_gpuaccept.record.reading import Absent, Reading, known
from pytest_gpuaccept.record.result import Figure, GpuResult, Result

from . import words
from .plot_limits import slowdown_c
from .timeline import Timeline

_CARDS_ACROSS = 8  # what fits the width of A4
_LAST_SECONDS = 8
_NOTHING = "\N{EN DASH}"
_SIGNS = {"pass": "✓", "warn": "WARN", "fail": "FAIL", "not-run": "not run", "not-available": "n/a"}


@dataclass(frozen=True)
class Cell:
    """One cell of a table: its text, a small note, an outcome for its colour, and a tooltip."""

    text: str = ""
    note: str = ""
    outcome: str = ""
    hint: str = ""

    @property
    def sign(self) -> str:
        """The outcome as a symbol or a word, so that it is not shown by colour alone."""
        return _SIGNS.get(self.outcome, "")


@dataclass(frozen=True)
class Table:
    """A table's headings and rows, and its CSS class."""

    head: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    style: str = ""


def card_checks(result: Result) -> Iterator[Table]:
    """Yield tables with a row for each check and a column for each card."""
    rows: dict[str, dict[int, Check]] = defaultdict(dict)
    for check in result.checks:
        if check.gpu is not None:
            rows[check.name][check.gpu] = check
    rows = {name: row for name, row in rows.items() if not _none_applies(row.values())}
    yield from _across(
        "Check",
        [
            (_check_label(name, list(row.values())), {g: _check_cell(row[g]) for g in row})
            for name, row in rows.items()
        ],
    )


def machine_checks(result: Result) -> Table:
    rows = [
        (Cell(_title(x), x.name), Cell(outcome=x.outcome), Cell(words.clip(x.summary, 240)))
        for x in result.checks
        if x.gpu is None and x.outcome != "not-available"
    ]
    return Table(("Check of the machine", "Outcome", "Seen"), rows, "machine")


def not_applicable(result: Result) -> dict[str, list[str]]:
    """Return the titles of the checks that do not apply to this machine, grouped by reason."""
    groups: dict[tuple[str, bool], list[Check]] = defaultdict(list)
    for check in result.checks:
        groups[check.name, check.gpu is None].append(check)
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    for (_, of_machine), checks in groups.items():
        if not of_machine and not _none_applies(checks):
            continue
        for check in checks:
            if _none_applies([check]):
                titles[check.seen.rstrip(".") or "No reason was recorded"][_title(check)] = None
    return {reason: list(names) for reason, names in titles.items()}


def _none_applies(checks: Iterable[Check]) -> bool:
    return all(check.outcome == "not-available" and not check.lacks_limit for check in checks)


def order(result: Result, timeline: Timeline) -> Table:
    """Return the table that compares what was ordered with what was found."""

    def outcome(name: str) -> str:
        checks = [check for check in result.checks if check.name == name]
        if not checks:
            return "not-run"
        return worst(*checks).outcome

    rows = [
        (Cell(line.item), Cell(line.ordered), Cell(line.found), Cell(outcome=outcome(line.check)))
        for line in timeline.order
    ]
    return Table(("Item", "Ordered", "Found", "Outcome"), rows)


def measurements(result: Result) -> Iterator[Table]:
    """Yield the tables of measured figures: of each card, of all together, and of other parts."""
    rows: dict[Cell, dict[int, Cell]] = defaultdict(dict)
    others: dict[str, list[tuple[Cell, Cell]]] = defaultdict(list)
    for figure in result.measurements:
        if kind_of(figure.name).checked_by:
            continue  # the certificate gives these in a sentence
        if figure.gpu is None:
            value = Cell(f"{show(figure.value)} {figure.unit}")
            head = "Other parts" if figure.subject else "All cards together"
            others[head].append((_figure_label(figure), value))
        elif figure.peer is None:
            rows[_figure_label(figure)][figure.gpu] = Cell(show(figure.value))
    yield from _across("Each card", list(rows.items()))
    yield from (Table((head, ""), others[head], "machine") for head in sorted(others))


def peer_copies(result: Result) -> Iterator[Table]:
    rows: dict[tuple[int, str], dict[int, Cell]] = defaultdict(dict)
    for x in result.measurements:
        if x.gpu is not None and x.peer is not None:
            rows[x.gpu, x.unit][x.peer] = Cell(show(x.value), x.variant)
    labelled = [(Cell(f"From GPU {gpu}, {unit}"), rows[gpu, unit]) for gpu, unit in sorted(rows)]
    yield from _across("Peer copies to", labelled)


def identities(result: Result) -> Table:
    """Return the table of each card's model, place, serial and UUID."""
    rows = [
        [
            Cell(str(x.index)),
            *map(_fact, (x.name, x.module or None, x.pci, x.slot, x.serial, x.uuid)),
        ]
        for x in result.gpus
    ]
    head = ("GPU", "Model", "Module", "PCI", "Slot", "Serial", "UUID")
    return _without_blank_columns(head, rows)


def card_facts(result: Result, timeline: Timeline) -> Table:
    """Return the table of each card's memory, firmware, limits and modes."""
    facts = [
        _facts(result, card, timeline.first_states.get(card.index, State()), gpu)
        for card, gpu in zip(timeline.inventory.cards, result.gpus, strict=True)
    ]
    if not facts:
        return Table([], [], "facts")
    rows = [list(map(_fact, card.values())) for card in facts]
    return _without_blank_columns(list(facts[0]), rows)


def last_seconds(result: Result, timeline: Timeline) -> Iterator[Table]:
    """Yield tables of each card's power and temperature in the journal's last seconds."""
    rows: dict[int, dict[int, Cell]] = defaultdict(dict)
    for x in timeline.last_samples:
        peak = _amount(max(x.sampled_peak_w or 0, x.instant_power_w or 0) or None, "W")
        notes = (_amount(x.temperature_c, "°C"), peak and f"short peak {peak}")
        cell = Cell(_amount(x.power_w, "W") or _NOTHING, ", ".join(filter(None, notes)))
        rows[int(result.duration_s - x.t)][x.gpu] = cell
    ages_s = sorted(rows)[:_LAST_SECONDS][::-1]
    labelled = [(Cell(_age_label(age)), rows[age]) for age in ages_s]
    yield from _across("Before the end", labelled)


def _age_label(age_s: int) -> str:
    if age_s:
        return f"{age_s} s"
    return "the last second"


def _across(corner: str, rows: Sequence[tuple[Cell, Mapping[int, Cell]]]) -> Iterator[Table]:
    """Yield tables with a column for each card, split so that each fits the page's width.

    Each row is a label and its cells by card. `corner` is the heading over the labels.
    """
    gpus = sorted({gpu for _, cells in rows for gpu in cells})
    for first in range(0, len(gpus), _CARDS_ACROSS):
        some = gpus[first : first + _CARDS_ACROSS]
        body = [[label, *(cells.get(gpu, Cell()) for gpu in some)] for label, cells in rows]
        yield Table([corner, *(f"GPU {gpu}" for gpu in some)], body, "across")


def _check_label(name: str, checks: list[Check]) -> Cell:
    unit = next((check.unit for check in checks if check.unit), "")
    limits = dict.fromkeys(x.limit for x in checks if x.limit)
    if len(limits) > 1:
        held_to = "limit differs by card"
    else:
        held_to = "".join(map(_held_to, limits))
    title, notes = title_of(name), [unit, words.clip(held_to, 120)]
    if name != title:
        notes.insert(0, name)
    return Cell(title, " · ".join(filter(None, notes)))


def _held_to(limit: Limit) -> str:
    if isinstance(limit.equals, bool):  # the title has said which answer is right
        return limit.origin
    return f"{str(limit) or 'no limit'} ({limit.origin})"


def _check_cell(check: Check) -> Cell:
    value = ""
    if check.value is not None and not isinstance(check.value, bool):
        value = show(check.value)
    note = "waived" if check.waiver else ""
    return Cell(words.clip(value, 20), note, check.outcome, words.clip(check.summary, 240))


def _title(row: Check | Figure) -> str:
    if isinstance(row.subject, str):
        return f"{title_of(row.name)}, {words.clip(row.subject, 80)}"
    return title_of(row.name)


def _figure_label(figure: Figure) -> Cell:
    title = _title(figure)
    if figure.unit and figure.gpu is not None:
        title += f", {figure.unit}"
    return Cell(title, figure.variant or kind_of(figure.name).method)


def _facts(result: Result, card: Card, state: State, gpu: GpuResult) -> dict[str, Reading[object]]:
    generation, lanes = known(card.pcie_max_gen), known(card.pcie_max_width)
    link = f"Gen {generation} x{lanes}" if generation and lanes else ""
    vgpu = "guest" if card.vgpu is True else ""
    under_load = words.duration(gpu.load_s) if gpu.selected else "not selected"
    return {
        "GPU": card.index,
        "Memory": _amount(card.vram_mib, "MiB"),
        "VBIOS": card.vbios,
        "Part number": card.part_number,
        "Capability": ".".join(map(str, known(card.capability) or ())),
        "SMs": card.sm_count,
        "Best link": link,
        "Power limit": _amount(state.power_limit_w, "W"),
        "Throttles at": _amount(slowdown_c(result, card, state), "°C"),
        "ECC": state.ecc_enabled,
        "MIG": card.mig_enabled,
        "vGPU": vgpu,
        "Under load": under_load,
    }


def _amount(value: Reading[float] | None, unit: str) -> str:
    if value is None or isinstance(value, Absent):
        return ""
    return f"{value:,.0f} {unit}"


def _fact(reading: object) -> Cell:
    if reading is True:
        return Cell("on")
    if reading is False:
        return Cell("off")
    if isinstance(reading, Absent):
        return Cell(_NOTHING, hint=str(reading))
    if reading in (None, ""):
        return Cell(_NOTHING)
    return Cell(words.clip(str(reading), 120))


def _without_blank_columns(head: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Table:
    kept = [i for i in range(len(head)) if any(row[i].text != _NOTHING for row in rows)]
    return Table([head[i] for i in kept], [[row[i] for i in kept] for row in rows], "facts")
