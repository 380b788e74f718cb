"""Converts one row of a telemetry log into a card and its state, through the XML reader."""

import re
from collections.abc import Sequence
from functools import reduce
from operator import or_
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent, Reading

from ..readings import card_and_state
from ..snapshots import UNNUMBERED, CardSnapshot, why_lost
from .cells import BadCell, flags_of, number_of, words_of
from .fields import Field
from .layout import Layout

_ONLY_LIFETIME = Absent(
    "unsupported", "The log has only the lifetime count of ECC errors, so they may be old"
)
_BASICS = ("temperature.gpu", "utilization.gpu", "clocks.current.sm", "memory.used")
_ROUNDED_SERIAL = re.compile(r"[\d.,]+E\+?\d+", re.I)  # by a spreadsheet


def row_snapshot(layout: Layout, cells: Sequence[str]) -> CardSnapshot:
    """Return the card and state that a row describes. Raise BadCell if a cell is invalid."""
    # A log of few columns may hold little but the one sensor that fails.
    basics = [words_of(layout.cell(cells, name)) for name in _BASICS]
    may_be_lost = any(isinstance(x, Absent) and x.why == "error" for x in basics)
    card, state = card_and_state(_element(layout, cells), may_be_lost=may_be_lost)
    card = replace(card, index=_index(layout.cell(cells, "index")))
    if why_lost(state) is not None:
        return CardSnapshot(card, state)
    state = replace(state, clock_events=_clock_events(layout, cells))
    state = _with_inforom(state, layout.cell(cells, "inforom.checksum_validation"))
    return CardSnapshot(_with_capability(card, layout.cell(cells, "compute_cap")), _with_ecc(state))


def _element(layout: Layout, cells: Sequence[str]) -> Element:
    texts: dict[str, str] = {}
    for at, field in layout.columns("key", "sensor", "state", "counter", "varying"):
        text = _text(field, cells[at])
        if field.path and texts.get(field.path, "N/A") == "N/A":
            texts[field.path] = text
    if texts.get("fabric/status", "N/A") == "N/A":
        texts.pop("fabric/status", None)
    else:
        texts.setdefault("fabric/state", "Completed")  # only then is there a status
    gpu = Element("gpu")
    for path, text in texts.items():
        if not _is_in_a_total(path, texts):
            reduce(_child, path.split("/"), gpu).text = text
    return gpu


def _text(field: Field, cell: str) -> str:
    """Return the cell's value as nvidia-smi's XML would write it."""
    is_number = field.unit or field.role in ("sensor", "counter") or "width" in field.name
    if is_number:
        number = number_of(field, cell)
        if number is not None:
            return f"{number:.2f}"
    words = words_of(cell)
    if words in (UNSUPPORTED, NOT_CAPTURED):
        return "N/A"
    if isinstance(words, Absent):
        return cell.strip().strip("[]")
    if is_number or words == "-" or (field.name == "serial" and _ROUNDED_SERIAL.fullmatch(words)):
        return "N/A"
    return words


def _is_in_a_total(path: str, texts: dict[str, str]) -> bool:
    """Whether the ECC count at this XML path is part of a total that the row also gives."""
    period, _, part = path.rpartition("/")
    totals = []
    if "_uncorrectable" in part:
        totals.append(f"{period}/double_bit/total")
    if "sram_uncorrectable_" in part:
        totals.append(f"{period}/sram_uncorrectable")
    if "_correctable" in part:
        totals.append(f"{period}/single_bit/total")
    return any(texts.get(total, "N/A") != "N/A" for total in totals)


def _child(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return SubElement(parent, tag) if found is None else found


def _index(cell: str) -> int:
    if re.fullmatch(r"\d{1,4}(?:[.,]0+)?", cell):
        return int(float(cell.replace(",", ".")))
    if isinstance(words_of(cell), Absent):
        return UNNUMBERED
    raise BadCell(f'index is "{cell[:40]}"')


def _clock_events(layout: Layout, cells: Sequence[str]) -> Reading[int]:
    flags = [flags_of(field, cells[at]) for at, field in layout.columns("flag")]
    read = [each for each in flags if each is not None]
    if read:
        return reduce(or_, read)
    return UNSUPPORTED if flags else NOT_CAPTURED


def _with_capability(card: Card, cell: str) -> Card:
    version = re.fullmatch(r"(\d\d?)(?:[.,](\d))?", cell)
    if not version:
        return card
    return replace(card, capability=(int(version[1]), int(version[2] or 0)))


def _with_inforom(state: State, cell: str) -> State:
    if re.search("invalid|corrupt", cell, re.I):
        return replace(state, inforom_valid=False)
    if cell.lower() == "valid" and state.inforom_valid == NOT_CAPTURED:
        return replace(state, inforom_valid=True)
    return state


def _with_ecc(state: State) -> State:
    """Fill in missing volatile ECC counts (since the driver loaded) from the lifetime counts.

    Corrected errors are copied, since both counts rise by the same amount during a log. Uncorrected
    errors are copied only if there are none, since any others may be old.
    """
    if state.corrected_errors == NOT_CAPTURED:
        state = replace(state, corrected_errors=state.lifetime_corrected_errors)
    lifetime = state.lifetime_uncorrected_errors
    if state.uncorrected_errors != NOT_CAPTURED:
        return state
    if isinstance(lifetime, Absent) or lifetime == 0:
        return replace(state, uncorrected_errors=lifetime)
    return replace(state, uncorrected_errors=_ONLY_LIFETIME)
