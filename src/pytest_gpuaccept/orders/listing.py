"""Reads a supplier's sheets into a list of cards, each with its node and its place in the file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.record.errors import InputError

from .headings import PartKind, kind_of_part, may_be_a_card, part_of
from .serials import (
    holds_nvidia_serial,
    is_nvidia_serial,
    part_serials_in,
    restored,
    serial_key,
    serials_in,
)
from .sheets import UNSAVED_FORMULA, Sheet, SheetRow, read_sheets
from .tables import SheetTable, node_label, tables_of

_TOTAL = re.compile(
    r"(grand |sub[- ]?)?(totals?|sum|summe|gesamt)\b(?![-.]\w)|合计|总计|合計", re.I
)
_DITTO = ('"', "''", "〃", "ditto", "same", "-", "同上")
_MISTYPED = re.compile(r"[\dOIL]{11,14}")
_NODE_SHEET = re.compile(r"(node|host|server|srv|gpu|dgx|hgx)[\w .-]*\d", re.IGNORECASE)


class ListedCard(Struct, frozen=True):
    """A card on the packing list, with the node that it is listed for."""

    serial: str
    node: str  # empty where the list names no nodes
    place: str  # "line 7", or "sheet 'GPUs', row 7"
    node_serial: str = ""


class ListedPart(Struct, frozen=True):
    """A drive or a network adapter on the packing list."""

    kind: PartKind
    serial: str
    node: str
    place: str
    description: str = ""  # the row's, where it lists nothing else


class PackingList(Struct, frozen=True):
    """The cards, drives and network adapters that a supplier says were delivered."""

    name: str
    cards: tuple[ListedCard, ...]
    blanks: tuple[ListedCard, ...] = ()  # rows with words such as "TBD" in place of a serial
    skipped: int = 0  # rows that give the serial of a part that no machine shows
    parts: tuple[ListedPart, ...] = ()

    @property
    def remarks(self) -> tuple[str, ...]:
        """Remarks on how the list was read, to print beside the result."""
        if not self.skipped:
            return ()
        return (f"rows skipped as other parts: {self.skipped}",)


def read_packing_list(path: Path | str) -> PackingList:
    path = Path(path)
    sheets = read_sheets(path)
    try:
        tables = [list(tables_of(sheet)) for sheet in sheets]
        by_sheet = [
            list(_entries(sheet, its_tables, among_several=len(sheets) > 1))
            for sheet, its_tables in zip(sheets, tables, strict=True)
        ]
        cards, blanks = _merged([x for x in each if isinstance(x, ListedCard)] for each in by_sheet)
        _refuse_rounded(cards)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    if not cards:
        raise InputError(
            f"{path}: no GPU serial numbers were found. Head their column 'GPU serial', "
            "and the nodes' column 'Node'."
        )
    skipped = sum(
        _part(table, row) == "other"
        and any(map(row.cell, table.serials))
        and not _described_parts(table, row)
        for table in chain.from_iterable(tables)
        if table.serials
        for row in table.rows
    )
    parts = tuple(x for x in chain.from_iterable(by_sheet) if isinstance(x, ListedPart))
    return PackingList(path.name, cards, blanks, skipped, parts)


def read_packing_lists(paths: Sequence[Path | str]) -> PackingList | None:
    """Read several lists as one delivery. A card that two of them give counts once."""
    files = {Path(path).resolve(): path for path in paths}.values()
    lists = {str(path): read_packing_list(path) for path in files}
    if len(lists) < 2:
        return next(iter(lists.values()), None)
    titles = [each.name for each in lists.values()]
    if len(set(titles)) < len(titles):  # only their folders tell the files apart
        titles = list(lists)
    cards, blanks = _merged(
        [replace(x, place=f"{title}, {x.place}") for x in (*each.cards, *each.blanks)]
        for title, each in zip(titles, lists.values(), strict=True)
    )
    skipped = sum(each.skipped for each in lists.values())
    parts = tuple(
        replace(part, place=f"{title}, {part.place}")
        for title, each in zip(titles, lists.values(), strict=True)
        for part in each.parts
    )
    return PackingList(" and ".join(titles), cards, blanks, skipped, parts)


@lru_cache(maxsize=1 << 12)  # a node is named once for each of its cards
def node_key(name: str) -> tuple[str, ...]:
    """Normalise a node's name, so that "Node 01" and "node1" compare equal."""
    return tuple(word.lstrip("0") for word in re.findall(r"\d+|[^\W\d_]+", name.casefold()))


def _entries(
    sheet: Sheet, tables: Sequence[SheetTable], *, among_several: bool
) -> Iterator[ListedCard | ListedPart]:
    """Yield a sheet's cards and parts. A row with no node belongs to the last one named above."""
    owner = ListedCard("", "", "")
    if among_several and _NODE_SHEET.fullmatch(sheet.name):
        owner = replace(owner, node=sheet.name)
    for table in tables:
        begun = False
        counted: list[tuple[SheetRow, ListedCard, int]] = []
        numeric = any(holds_nvidia_serial(row.cell(n)) for row in table.rows for n in table.serials)
        for row in table.rows:
            label = node_label(row)
            if label:
                owner = ListedCard("", label, "")
            elif (table.serials or table.parts) and not _is_total_or_remark(table, row):
                owner = _owner(table, row, owner)
                for kind, serial, description in _parts(table, row):
                    yield ListedPart(kind, serial, owner.node, sheet.place(row), description)
                if not table.serials:
                    continue
                in_body = begun or bool(row.cell(table.node))
                try:
                    serials = list(_serials(table, row, numeric=numeric, in_body=in_body))
                except InputError as error:
                    raise InputError(f"{sheet.place(row)}: {error}") from None
                if serials:
                    begun = True
                    entry = replace(owner, place=sheet.place(row))
                    counted.append((row, entry, len(serials)))
                    yield from (replace(entry, serial=serial) for serial in serials)
        yield from _shortfalls(table, counted)


def _shortfalls(
    table: SheetTable, counted: Sequence[tuple[SheetRow, ListedCard, int]]
) -> Iterator[ListedCard]:
    """Yield one placeholder card for each group of rows with fewer serials than its quantity.

    Rows with the same node, description and quantity are counted as one group.
    """
    first: dict[tuple[str, str, int], ListedCard] = {}
    given: Counter[tuple[str, str, int]] = Counter()
    group = ("", "", 0)
    for row, entry, serials in counted:
        quantity = re.match(r"\d{1,6}", row.cell(table.quantity))
        if quantity:
            group = (entry.node, _description(table, row), int(quantity[0]))
            first.setdefault(group, entry)
        given[group] += serials
    for group, entry in first.items():
        if given[group] < group[2]:
            yield replace(entry, serial=repr(f"quantity {group[2]}, {given[group]} listed"))


def _is_total_or_remark(table: SheetTable, row: SheetRow) -> bool:
    """Whether the row is a total, a page number, or a sentence in place of a node's name."""
    first = next(cell for cell in row.cells if cell)
    if row.is_lone and row.cell(table.node):
        return bool(_TOTAL.match(first)) or len(first.split()) > 2 or first.startswith("Page ")
    return any(_TOTAL.match(cell) for cell in (first, row.cell(table.node)))


def _unless_ditto(cell: str) -> str:
    """Return a cell's text with single spaces, or "" if it is a ditto mark, such as "same"."""
    if cell.lower() in _DITTO:
        return ""
    return " ".join(cell.split())


def _owner(table: SheetTable, row: SheetRow, above: ListedCard) -> ListedCard:
    """Work out which node a row belongs to, given `above`, the node of the rows before it.

    The result is a ListedCard in which only the node's name and chassis serial are filled in.
    """
    name = _unless_ditto(row.cell(table.node))
    serial = _unless_ditto(row.cell(table.node_serial))
    if _part(table, row) == "node":
        serial = serial or row.cell(table.serials[0])
    if name and node_key(name) != node_key(above.node):
        return ListedCard("", name, "", serial)
    if serial and not name and above.node_serial not in ("", serial):
        return ListedCard("", serial, "", serial)  # another chassis, as yet unnamed
    return ListedCard("", above.node or serial, "", above.node_serial or serial)


def _part(table: SheetTable, row: SheetRow) -> str | None:
    """Return "gpu", "node" or "other" for what the row lists, or None if it does not say.

    One column may mix the serials of all three.
    """
    if not table.serials:
        return "other"
    if table.only_gpus:
        return "gpu"
    part = part_of(_description(table, row))
    # "GPU server" may describe the machine that the card in this row belongs to.
    if part == "node" and holds_nvidia_serial(row.cell(table.serials[0])):
        return "gpu"
    return part


def _parts(table: SheetTable, row: SheetRow) -> Iterator[tuple[PartKind, str, str]]:
    """Yield the kind, serial and description of each drive and adapter in a row."""
    for column, kind in table.parts:
        for serial in part_serials_in(row.cell(column)):
            yield kind, serial, ""
    yield from _described_parts(table, row)


def _described_parts(table: SheetTable, row: SheetRow) -> list[tuple[PartKind, str, str]]:
    if _part(table, row) != "other":
        return []
    description = _description(table, row)
    kind = kind_of_part(description)
    if kind is None:
        return []
    cells = map(row.cell, table.serials)
    return [(kind, serial, description) for cell in cells for serial in part_serials_in(cell)]


def _description(table: SheetTable, row: SheetRow) -> str:
    return " ".join(row.cell(column) for column in table.descriptions)


def _refuse_unclear(table: SheetTable, row: SheetRow) -> None:
    cells, node = list(map(row.cell, table.serials)), row.cell(table.node)
    if _part(table, row) in ("node", "other"):
        description = _description(table, row)
        if may_be_a_card(description) and any(map(holds_nvidia_serial, cells)):
            raise InputError(
                f"{description[:60]!r} could be a card or another part. "
                "Reword it to name only one, or remove the row."
            )
    elif UNSAVED_FORMULA in (node, *cells):
        raise InputError("a formula has no saved value. Open the workbook, and save it again.")
    elif holds_nvidia_serial(node):
        raise InputError(
            "a serial stands in the column of nodes. Move it, or add a heading row. A column for "
            "each node cannot be read: give each node a row, under 'Node' and 'GPU serial'."
        )


def _serials(table: SheetTable, row: SheetRow, *, numeric: bool, in_body: bool) -> Iterator[str]:
    _refuse_unclear(table, row)
    if _part(table, row) in ("node", "other"):
        return
    cells = [cell for cell in map(row.cell, table.serials) if cell]
    if in_body and not cells and part_of(_description(table, row)) == "gpu":
        yield repr("")
    for cell in cells:
        words = serials_in(cell)
        mistyped = []
        if numeric:  # among 13-digit serials, a date or a model is none; a mistyped one stays
            kept = [word for word in words if sum(map(str.isdigit, word)) >= 10]
            mistyped = [word for word in words if word not in kept and _MISTYPED.fullmatch(word)]
            words = kept
        yield from map(restored, filter(_is_serial, words))
        yield from map(repr, mistyped)
        says_something = re.search(r"[^\W_]|\?", cell) and not row.is_lone  # or it is a footer
        if in_body and says_something and not mistyped and not any(map(_is_serial, words)):
            yield repr(cell[:40])


def _is_serial(text: str) -> bool:
    """Whether the text is a serial, and not a placeholder such as "TBD".

    Placeholders are stored with quotes around them, which is how they are told apart.
    """
    return text[0].isalnum() and bool(serial_key(text))


def _merged(by_sheet: Iterable[Sequence[ListedCard]]) -> tuple[tuple[ListedCard, ...], ...]:
    """Merge the sheets' cards into two tuples: those with serials, and those with placeholders.

    A card that another sheet repeats counts once. A repeat within one sheet is kept.
    """
    first: dict[str, ListedCard] = {}
    kept: Counter[str] = Counter()
    entries = []
    for sheet in sorted(by_sheet, key=lambda sheet: not any(entry.node for entry in sheet)):
        seen: Counter[str] = Counter()
        for entry in sheet:
            key = entry.place
            if _is_serial(entry.serial):
                key = serial_key(entry.serial)
            earlier = first.setdefault(key, entry)
            if entry.node and earlier.node and node_key(entry.node) != node_key(earlier.node):
                raise InputError(
                    f"{entry.place}: {entry.serial} is listed for {entry.node!r} here, and for "
                    f"{earlier.node!r} at {earlier.place}. Ask the supplier which is right."
                )
            seen[key] += 1
            if seen[key] > kept[key]:
                kept[key] += 1
                entries.append(entry)
    cards = tuple(entry for entry in entries if _is_serial(entry.serial))
    stray = next((card for card in cards if not card.node), None)
    if stray and any(entry.node for entry in entries):
        raise InputError(
            f"{stray.place}: {stray.serial} has no node, while other cards have one. "
            "Name the node in the first row of its group."
        )
    return cards, tuple(entry for entry in entries if not _is_serial(entry.serial))


def _refuse_rounded(cards: Sequence[ListedCard]) -> None:
    """Refuse a list whose serials are all rounded: 1.65012E+12, saved again, is 1650120000000."""
    if cards and all(is_nvidia_serial(x.serial) and x.serial.endswith("000000") for x in cards):
        raise InputError(
            f"{cards[0].place}: every serial ends in zeros, as {cards[0].serial} does, so a "
            "spreadsheet has rounded them. Ask for the original file."
        )
