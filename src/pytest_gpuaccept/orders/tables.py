"""The tables of a sheet, and which of their columns hold the cards' serials and the node."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_gpuaccept.record.errors import InputError

from .headings import PartKind, Role, is_quantity, kind_of_part, lower_words, role_of
from .serials import holds_nvidia_serial
from .sheets import Sheet, SheetRow

_NO_ROW = SheetRow(0, ())
_SERIAL_ROLES = ("gpu-serial", "node-serial", "serial")
_NUMBERED_GPU = re.compile(r"(gpu|card|slot|sxm) ?\d{1,2}")
_REMARK = re.compile(r"\d{4}|:\s*\S|follow|pending|missing|unknown|unread|^no s|without", re.I)
_NODE_LABEL = re.compile(r"([^:]{2,20}):\s*([^\s:]+( \d+)?)")


class SheetTable(NamedTuple):
    """Rows under one heading row. Columns are counted from 0."""

    rows: Sequence[SheetRow]
    serials: tuple[int, ...] = ()
    only_gpus: bool = False  # the heading says so; otherwise rows may list other parts
    node: int | None = None
    node_serial: int | None = None
    descriptions: tuple[int, ...] = ()
    quantity: int | None = None
    parts: tuple[tuple[int, PartKind], ...] = ()  # columns of drives' or adapters' serials


def tables_of(sheet: Sheet) -> Iterator[SheetTable]:
    """Split a sheet into tables, starting a new one at each row of column headings."""
    starts = _heading_places(sheet.rows)
    for start, end in zip([-1, *starts], [*starts, len(sheet.rows)], strict=True):
        heading = above = _NO_ROW
        if start >= 0:
            heading = sheet.rows[start]
        if start > 0:
            above = sheet.rows[start - 1]
        rows = sheet.rows[start + 1 : end]
        # Above the last heading, a title or an address block may hold any long number.
        is_last = end == len(sheet.rows)
        if heading.is_lone and not is_last and not _is_page(heading, sheet.rows[end], rows):
            yield SheetTable(rows)
            continue
        try:
            yield _table(_headings(heading, above, rows), rows)
        except InputError as error:
            first_row = heading if start >= 0 else rows[0]
            raise InputError(f"{sheet.place(first_row)}: {error}") from None


def node_label(row: SheetRow) -> str:
    """Return the node's name from a row such as "Host: node01", or "" for any other row."""
    filled = [cell for cell in row.cells if cell]
    if len(filled) > 2:
        return ""
    label = _NODE_LABEL.fullmatch(" ".join(filled))
    if label and role_of(label[1]) == "node":
        return label[2]
    return ""


def _is_page(heading: SheetRow, following: SheetRow, rows: Sequence[SheetRow]) -> bool:
    """Whether `rows`, which have no column headings, list cards and are not a letterhead.

    They do if `heading`, the title above them, is repeated in `following`, the next heading row.
    They also do if more than one of them, and more than half, hold a GPU's serial.
    """
    found = sum(any(map(holds_nvidia_serial, row.cells)) for row in rows)
    return heading.cells == following.cells or found > max(1, len(rows) // 2)


def _heading_places(rows: Sequence[SheetRow]) -> list[int]:
    places: list[int] = []
    for place, row in enumerate(rows):
        # Inside a table of several columns, one cell about serials is a remark.
        if _is_heading(row) and not (places and row.is_lone and not rows[places[-1]].is_lone):
            places.append(place)
    if places:
        return places
    # No wording that we know: the heading, if any, is the row above the first serial.
    first = (n for n, row in enumerate(rows) if any(map(holds_nvidia_serial, row.cells)))
    place = next(first, 0)
    return [place - 1] if place else []


def _is_heading(row: SheetRow) -> bool:
    if any(map(holds_nvidia_serial, row.cells)):
        return False
    words = [cell for cell in row.cells if cell and not _REMARK.search(cell)]
    if sum(bool(_NUMBERED_GPU.fullmatch(lower_words(cell))) for cell in words) > 2:
        return True
    serial_headings = [cell for cell in words if role_of(cell) in _SERIAL_ROLES or _part_kind(cell)]
    # A remark about a serial has a node, a slot or a quantity beside it.
    others = (cell for cell in row.cells if cell not in serial_headings)
    return bool(serial_headings) and not any(re.search(r"\d$", cell) for cell in others)


def _part_kind(heading: str) -> PartKind | None:
    if role_of(heading) != "other-serial":
        return None
    return kind_of_part(heading)


def _headings(heading: SheetRow, above: SheetRow, rows: Sequence[SheetRow]) -> list[str]:
    """Return each column's heading, completed from a merged cell above or to the left."""
    width = max(len(row.cells) for row in (heading, *rows))
    if above.is_lone or any(map(holds_nvidia_serial, above.cells)):
        above = _NO_ROW  # it is a title or data, and no upper row of headings
    headings: list[str] = []
    group = ""
    for column in range(width):
        own, over = heading.cell(column), above.cell(column)
        group = over or group
        vague = lower_words(own) == "name" or (
            role_of(own) == "serial" and heading.cells.count(own) > 1
        )
        text = own or over
        if vague:
            text = f"{group} {own}".strip()
        if not text and headings and role_of(headings[-1]) in ("gpu-serial", "serial", "gpu"):
            text = headings[-1]
        headings.append(text)
    return headings


def _table(headings: list[str], rows: Sequence[SheetRow]) -> SheetTable:
    def columns(*roles: Role | None) -> list[int]:
        return [column for column, text in enumerate(headings) if role_of(text) in roles]

    filled = {n for row in rows for n, cell in enumerate(row.cells) if re.search(r"\d{4}", cell)}
    shaped = {n for row in rows for n, cell in enumerate(row.cells) if holds_nvidia_serial(cell)}
    named = [n for n in columns("gpu-serial") if n in filled | shaped]
    named = named or [n for n in columns("gpu") if n in shaped]
    general = [n for n in columns("serial") if n in shaped]
    serials = named or general or [n for n in columns("serial") if n in filled]
    if not columns("gpu-serial", "serial"):
        serials = serials or [n for n in columns(None) if n in shaped]
    kinds = enumerate(map(_part_kind, headings))
    parts = tuple((column, kind) for column, kind in kinds if kind)
    if not (serials or parts):
        return SheetTable(rows)
    _refuse_ambiguous_columns(headings, serials, rows)
    return SheetTable(
        rows,
        serials=tuple(serials),
        only_gpus=bool(named),
        node=_node_column(headings, [n for n in columns("node") if n not in serials], rows),
        node_serial=next(iter(columns("node-serial")), None),
        descriptions=tuple(columns("description")),
        quantity=next((n for n, text in enumerate(headings) if is_quantity(text)), None),
        parts=parts,
    )


def _refuse_ambiguous_columns(
    headings: list[str], serials: list[int], rows: Sequence[SheetRow]
) -> None:
    """Refuse a table in which it is unclear which column holds the cards' serials.

    "Old S/N" and "New S/N" are refused. Numbered columns, such as "GPU 1" and "GPU 2", are not.
    """
    if len({re.sub(r"[\d ]|\b[a-h]\b", "", lower_words(headings[n])) for n in serials}) > 1:
        rivals = " and ".join(repr(headings[n]) for n in serials[:4])
        raise InputError(
            f"the columns {rivals} could each hold the cards' serials. "
            "Head only the right one 'GPU serial'."
        )
    beside = (cell for row in rows for n, cell in enumerate(row.cells) if n not in serials)
    if not any(headings) and any(beside):
        raise InputError("the columns have no headings. Add a row with 'Node' and 'GPU serial'.")


def _node_column(
    headings: list[str], candidates: list[int], rows: Sequence[SheetRow]
) -> int | None:
    candidates = [n for n in candidates if any(row.cell(n) for row in rows)]
    for telling in ("host|fqdn", "name", "node"):
        best = [n for n in candidates if re.search(telling, lower_words(headings[n]))]
        candidates = best or candidates
    if len(candidates) > 1:
        rivals = " and ".join(repr(headings[n]) for n in candidates[:4])
        raise InputError(
            f"the columns {rivals} could each name the node. Rename the right one to 'Host name'."
        )
    return candidates[0] if candidates else None
