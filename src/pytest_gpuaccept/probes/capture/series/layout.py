"""The layout of a telemetry log: which field each column holds, as its header row says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .fields import FIELDS, Field, Role

_RANK = {name: rank for rank, name in enumerate(FIELDS)}


@dataclass(frozen=True)
class Layout:
    tool: str
    command: str  # one that makes a good log
    fields: tuple[Field | None, ...]  # one for each cell; None for those that are not judged
    split: Callable[[str], list[str]]

    def columns(self, *roles: Role) -> list[tuple[int, Field]]:
        """List (column number, field) for the fields with these roles, in the order of FIELDS."""
        found = [(at, x) for at, x in enumerate(self.fields) if x and x.role in roles]
        return sorted(found, key=lambda column: _RANK[column[1].name])

    def place(self, name: str) -> int | None:
        return next((at for at, x in enumerate(self.fields) if x and x.name == name), None)

    def cell(self, cells: Sequence[str], name: str) -> str:
        """Return a row's cell under this name. It is empty where the log has no such column."""
        at = self.place(name)
        return "" if at is None else cells[at].strip()
