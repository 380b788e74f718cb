"""The card table: the specification of each known GPU model, and ways to look one up."""

import csv
import re
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import known, known_or

from . import model_names

# ECC on GDDR memory takes a sixteenth, and the driver a little more: a T4 shows 15,079 of 16,384.
VRAM_ALLOWANCE = 0.92

# Until Ampere, laptop parts carried the desktop card's name (pci.ids, 2023).
_LAPTOP_IDS = """
    1BA0 1BA1 1BA2 1BB5 1BB6 1BB7 1BB8 1BB9 1BBB 1BE0 1BE1 1C20 1C21 1C22 1C23 1C35 1C60 1C61 1C62
    1C8C 1C8D 1C8F 1C91 1C92 1CBA 1CBB 1CBC 1CCC 1CCD 1D33 1E90 1E91 1E93 1EB5 1EB6 1ED0 1ED1 1ED3
    1EF5 1F10 1F11 1F12 1F14 1F15 1F36 1F50 1F51 1F54 1F55 1F76 1F91 1F92 1F94 1F95 1F96 1F99 1F9D
    1FB0 1FB2 1FB8 1FB9 1FBA 1FBB 1FD9 1FDD 1FF9 2191 2192 21D1
"""
_LAPTOP_NAME = re.compile(r"Laptop|Mobile|Max-Q Design|\bMX ?\d|RTX 2050")
_BESIDE_CPU_NAME = re.compile(r"\b(G[HB]\d|(Thor|Orin)\b)")


class Model(Struct, frozen=True, kw_only=True):
    """One board. The head of cards.csv explains the fields."""

    name: str  # the driver's, without "NVIDIA "
    pci_device_ids: tuple[int, ...]
    capability: tuple[int, int]
    sm_count: int
    boost_mhz: int
    vram_gib: int
    bus_bits: int | None
    mem_gbps: float
    tdp_w: int
    pcie_gen: int | None  # None on Grace systems
    pcie_lanes: int | None
    nvlink_links: int
    ecc: Literal["yes", "optional", "no"]
    gemm16_tflops: float | None
    marks: frozenset[str]

    @property
    def variants(self) -> tuple["Model", ...]:
        """Every board sold under this name, this one among them."""
        return _boards_by_name()[self.name]

    @property
    def gddr6x(self) -> bool:
        return "gddr6x" in self.marks

    @property
    def socket(self) -> str:
        """The form factor: SXM2 to SXM6, PCIE, or empty on a Grace system."""
        named = re.search(r"SXM\d", " ".join([self.name, *self.marks]))
        if named:
            return named[0]
        return "PCIE" if self.pcie_gen else ""

    def has_vram(self, vram_mib: int) -> bool:
        """Whether this memory size, as a driver reports it, is right for this board."""
        return VRAM_ALLOWANCE <= vram_mib / (self.vram_gib * 1024) <= 1.02


def model_of(card: Card) -> Model | None:
    """Return the card's row of the card table, or None for a laptop, vGPU or unknown name."""
    boards = boards_named(known_or(card.name, ""))
    if not boards or is_laptop(card) or known(card.vgpu):
        return None
    return min(boards, key=lambda board: _distance(board, card))


def boards_named(driver_name: str) -> tuple[Model, ...]:
    return _boards_by_name().get(short_name(driver_name), ())


def short_name(driver_name: str) -> str:
    """Return the name without "NVIDIA ", which older drivers leave out."""
    return re.sub("(?i)^NVIDIA ", "", " ".join(driver_name.split()))


def models_with_pci_id(device_id: int) -> tuple[Model, ...]:
    """Return the models with this id. A2 and A16 share one, as do Quadro RTX 6000 and 8000."""
    return tuple(model for model in all_models() if device_id in model.pci_device_ids)


def all_models() -> tuple[Model, ...]:
    """Return one row of the card table for each model name: the first, if it has variants."""
    return tuple(boards[0] for boards in _boards_by_name().values())


def find_model(words: str) -> Model:
    """Return the model that a user means by "RTX 2070S" or "h100 sxm", or raise InputError."""
    boards = [board for model in all_models() for board in model.variants]
    forms = [model_names.Form.of(board.name, board.vram_gib, board.socket) for board in boards]
    found: dict[str, Model] = {}
    for place in model_names.matching(words, forms):
        found.setdefault(boards[place].name, boards[place])
    if len(found) == 1:
        return next(iter(found.values()))
    if found:
        raise InputError(f"{words!r} could be {_either(list(found))}: say which.")
    nearest = model_names.nearest(words, list(_boards_by_name()))
    problem = f"{words!r} is not in the card table."
    if nearest:
        problem += f" Did you mean {_either(nearest)}?"
    raise InputError(problem)


def is_laptop(card: Card) -> bool:
    by_id = f"{known_or(card.pci_device_id, 0):04X}" in _LAPTOP_IDS.split()
    return by_id or bool(_LAPTOP_NAME.search(known_or(card.name, "")))


def is_beside_cpu(card: Card) -> bool:
    """Whether the GPU is joined to its CPU by something other than PCIe.

    Grace and Vera systems report NVLink-C2C. A Jetson, which is one chip, is recognised by its
    name, as are the others where an older driver or a short capture does not report the link.
    """
    return bool(known(card.c2c) or _BESIDE_CPU_NAME.search(known_or(card.name, "")))


def peak_memory_gbps(card: Card) -> float | None:
    """Return the peak bandwidth from the driver's clock and bus, at two transfers a clock."""
    mhz, bits = known(card.max_memory_mhz), known(card.bus_bits)
    if not mhz or not bits:
        return None
    return mhz * bits / 4000


def _distance(board: Model, card: Card) -> tuple[bool, bool, float]:
    """Return a sort key that is smallest for the board that best matches the card's readings."""
    vram_mib = known(card.vram_mib)
    gbps = peak_memory_gbps(card) or board.mem_gbps
    return (
        known_or(card.sm_count, board.sm_count) != board.sm_count,
        vram_mib is not None and not board.has_vram(vram_mib),
        abs(gbps - board.mem_gbps),
    )


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


@cache
def _boards_by_name() -> dict[str, tuple[Model, ...]]:
    lines = Path(__file__).with_name("cards.csv").read_text(encoding="utf-8").splitlines()
    table: dict[str, tuple[Model, ...]] = {}
    for row in csv.DictReader(line for line in lines if not line.startswith("#")):
        table[row["name"]] = (*table.get(row["name"], ()), _board(row))
    return table


def _board(row: dict[str, str]) -> Model:
    fields: dict[str, object] = {column: text or None for column, text in row.items()}
    fields["pci_device_ids"] = [int(word, 16) for word in row["pci_device_ids"].split()]
    fields["capability"], fields["marks"] = row["capability"].split("."), row["marks"].split()
    return convert(fields, Model, strict=False)
