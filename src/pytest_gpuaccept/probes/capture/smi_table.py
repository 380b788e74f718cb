"""Parses the table that `nvidia-smi` prints with no options.

Columns move between drivers, so rows are split at the vertical bars.
"""

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import Absent, known_or

from .readings import card_and_state, driver_of
from .refusal import MOST_CARDS, CutOff, refuse_over
from .snapshots import CardSnapshot, lost_card

_HEADER = re.compile(r"\| *NVIDIA-SMI +\d")
_VERSIONS = {
    "driver_version": re.compile(r"(?:Driver|KMD) Version: ([\d.]+)"),
    "cuda_version": re.compile(r"CUDA (?:UMD )?Version: ([\d.]+)"),
}
_BORDER = re.compile(r"[+|][-=]{3}[-=+]*[+|]?$")
_DATE = re.compile(r"\w{3} +\w{3} +\d+ +\d\d:\d\d:\d\d +\d{4}")
_NO_VALUE = r"ERR!|N/A|Unknown Error|Not Supported|Insufficient Permissions|GPU is lost"
_NAME = re.compile(r"(?P<index>\d{1,4}) (?P<name>.+?)(?: ?(?:On|Off|N/A|ERR!|TCC|WDDM|MCDM)\*?)?")
_BUS_ID = re.compile(r"\w{4,8}:\w\w:\w\w\.\w")
_FIRST_ROW = re.compile(rf"\| *\d+ [^|]*\| *{_BUS_ID.pattern}")
_SENSORS = re.compile(
    rf"(?P<fan>\d+ ?%|{_NO_VALUE}) ?(?P<temperature>-?\d+ ?C|{_NO_VALUE}) ?"
    rf"(?P<performance>P\d+|{_NO_VALUE}) ?(?P<power>\d+ ?W|{_NO_VALUE}) ?/ ?"
    rf"(?P<cap>\d+ ?W|{_NO_VALUE})"
)
_MEMORY = re.compile(rf"(?:\d+% )?(\d+|{_NO_VALUE}) ?(?:Mi?B)? ?/ ?(\d+|{_NO_VALUE}) ?(?:Mi?B)?")
_UTILIZATION = re.compile(rf"\d+ ?%|{_NO_VALUE}")
_PROCESS = re.compile(
    r"(?P<index>\d{1,4}) (?:(?:N/A|\d+) (?:N/A|\d+) )?(?P<pid>\d+) (?:(?P<type>[CGMO+]{1,5}) )?"
    r"(?P<name>.*?) ?(?P<memory>\d+(?= ?Mi?B$)|N/A)(?: ?Mi?B)?"
)
_LONGEST_ROW = 300
_ALL_ERRORS = Absent("lost", "nvidia-smi shows ERR! in place of its readings")


@dataclass
class SmiTable:
    driver: Driver
    snapshots: list[CardSnapshot]
    lists_processes: bool  # they come last, so no card has been cut away


def begins_a_table(line: str) -> bool:
    """Whether the line is the header of nvidia-smi's table, or a card's row pasted without it."""
    return bool(_HEADER.search(line) or (_FIRST_ROW.search(line) and " 0000000" in line))


def fits_a_table(line: str) -> bool:
    return line.endswith("|")


def is_table_trim(line: str) -> bool:
    """Whether the line is a table's border, or the date above a table."""
    return bool(_BORDER.search(line) or _DATE.search(line[-40:]))


def tables(lines: list[str]) -> list[SmiTable]:
    """Read each table of plain `nvidia-smi` among these lines."""
    readers: list[_TableReader] = []
    is_open, cards = False, 0
    for raw in lines:
        if not (is_open or "|" in raw):
            continue
        line = " ".join(raw[:_LONGEST_ROW].split())
        if not line:
            continue
        if _HEADER.search(line) or (not is_open and begins_a_table(line)):
            readers.append(_TableReader())
            refuse_over(MOST_CARDS, len(readers), "tables")
        elif not is_open:
            continue
        cards += bool(_FIRST_ROW.search(line))
        refuse_over(MOST_CARDS, cards, "cards")
        is_open = readers[-1].add(line)
    return [reader.table() for reader in readers]


@dataclass
class _TableReader:
    """Reads one table into the tree that `nvidia-smi -q -x` would have given."""

    root: Element = field(default_factory=lambda: Element("nvidia_smi_log"))
    by_index: dict[str, Element] = field(default_factory=dict)
    rows: list[list[str]] = field(default_factory=list)  # of the card that is being read
    in_processes: bool = False
    last_line: str = ""

    def add(self, line: str) -> bool:
        """Read one line of nvidia-smi's table. Return False if the line is past the table's end."""
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if _BORDER.search(line):
            self._end_card()
        elif not fits_a_table(line):
            if _BUS_ID.search(line) and "|" in line:
                raise CutOff("a row of its table is broken")
            return False
        elif _FIRST_ROW.search(line):
            self._end_card()
            self.rows = [cells[-3:]]
        elif self.rows:
            self.rows.append(cells[-3:])
        elif re.search(r"\| (?:Compute p|P)rocesses:", line):
            self.in_processes = True
        elif self.in_processes and cells:
            self._add_process(cells[-1])
        elif not self.by_index:
            for tag, pattern in _VERSIONS.items():
                match = pattern.search(line)
                if match:
                    _put(self.root, tag, match[1])
        self.last_line = line
        return True

    def table(self) -> SmiTable:
        if self.rows or not self.by_index:
            raise CutOff("its table stops before the end of a card")
        is_whole = self.in_processes and self.last_line.endswith("-+")
        cards = self.root.findall("gpu")
        if is_whole:
            for gpu in cards:
                _find_or_add(gpu, "processes")
        return SmiTable(driver_of(self.root), list(map(_snapshot, cards)), self.in_processes)

    def _end_card(self) -> None:
        rows, self.rows = self.rows, []
        if not rows:
            return
        is_shaped = len(rows) > 1 and all(len(row) == 3 for row in rows)
        name = _NAME.fullmatch(rows[0][0])
        sensors = _SENSORS.fullmatch(rows[1][0]) if is_shaped else None
        if not (name and sensors):
            raise CutOff(f"its table has no whole row of readings for GPU {rows[0][0][:40]}")
        gpu = self.by_index[name["index"]] = SubElement(self.root, "gpu")
        memory, ecc = _MEMORY.fullmatch(rows[1][1]), rows[0][2]
        used = total = rows[1][1]
        if memory:
            used, total = memory[1], memory[2]
        busy = _UTILIZATION.match(rows[1][2])
        utilization = busy[0] if busy else ""
        uncorrected = "N/A" if ecc == "Off" else ecc
        mig_mode = rows[2][2] if len(rows) > 2 else ""
        for path, value in {
            "product_name": name["name"],
            "pci/pci_bus_id": rows[0][1].partition(" ")[0],
            "display_active": {"On": "Enabled", "Off": "Disabled"}.get(rows[0][1].split()[-1], ""),
            "ecc_mode/current_ecc": _ecc_mode(ecc),
            "ecc_errors/volatile/dram_uncorrectable": uncorrected,
            "fan_speed": sensors["fan"],
            "temperature/gpu_temp": sensors["temperature"],
            "performance_state": sensors["performance"],
            "power_readings/power_draw": sensors["power"],
            "power_readings/enforced_power_limit": sensors["cap"],
            "fb_memory_usage/used": used,
            "fb_memory_usage/total": total,
            "utilization/gpu_util": utilization,
            "mig_mode/current_mig": mig_mode,
        }.items():
            _put(gpu, path, value)

    def _add_process(self, row: str) -> None:
        index, _, words = row.partition(" ")
        gpu = self.by_index.get(index)
        if gpu is None:
            return
        match = _PROCESS.fullmatch(row)
        if match:
            entry = SubElement(_find_or_add(gpu, "processes"), "process_info")
            _put(entry, "pid", match["pid"])
            _put(entry, "type", match["type"] or "C")
            _put(entry, "process_name", match["name"])
            _put(entry, "used_memory", match["memory"])
        elif "Not Supported" in words:
            _put(gpu, "processes", "Not Supported")
        else:
            _put(gpu, "processes", "ERR!")


def _ecc_mode(cell: str) -> str:
    """Return the ECC mode from the table's ECC cell, which holds an error count if ECC is on."""
    if cell == "Off":
        return "Disabled"
    if cell.isdigit():
        return "Enabled"
    return cell


def _snapshot(gpu: Element) -> CardSnapshot:
    card, state = card_and_state(gpu)
    # A healthy card may fail to read its fan or its power, but never its temperature and state.
    if {gpu.findtext("temperature/gpu_temp"), gpu.findtext("performance_state")} == {"ERR!"}:
        return lost_card(Card(index=0, pci=card.pci), _ALL_ERRORS)
    if "..." in known_or(card.name, ""):
        why = Absent("not-captured", f"the table cuts its name short: {card.name}")
        card = replace(card, name=why)
    return CardSnapshot(card, state)


def _put(element: Element, path: str, value: str) -> None:
    for tag in path.split("/"):
        element = _find_or_add(element, tag)
    element.text = value


def _find_or_add(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    return SubElement(parent, tag) if child is None else child
