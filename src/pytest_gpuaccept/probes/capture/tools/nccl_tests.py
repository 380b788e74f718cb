"""Parses the saved output of NVIDIA's nccl-tests, such as all_reduce_perf."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gpuaccept.probes.pci import pci_address
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.reading import NOT_CAPTURED

from ..snapshots import UNNUMBERED, CardSnapshot

_LAUNCHER_TAG = re.compile(r"^\s*(?:\[\d+,\d+]<std\w+>:|\d+:\s)")  # of mpirun and srun
_SETTINGS = re.compile(r"# ?nThread \d+ nGpus \d+")
_RANK = re.compile(r"# ?Rank \d+ .*?on (\S+) device \d+ \[([0-9a-fx:]+)] (.{1,80})")
_ROW = re.compile(r"\d+ \d+ [a-z]\w+ .*\d.*")
_OUT_OF_BOUNDS = re.compile(r"#? ?Out of bounds values ?: ?(\d{1,18})")
_FAILURE = re.compile(r"Test (?:NCCL |CUDA )?failure|^(?:NCCL|Cuda) failure")
_COMMENT = re.compile(
    r"#(?:$| ?(?:Using devices|out-of-place|\(B\)|Avg bus|Collective test|nccl-tests|Reducing"
    r"|NCCL|Blocking|Parallel|GPU memory))"
)


class NcclRank(NamedTuple):
    host: str
    bus: str
    name: str


class Transfer(NamedTuple):
    """The result of nccl-tests for one message size, either out of place or in place."""

    size_bytes: int
    algorithm_gbps: float
    bus_gbps: float
    is_checked: bool
    wrong: int


@dataclass
class CollectiveRun:
    """One run of an nccl-tests program: its ranks, and each transfer that it timed."""

    ranks: list[NcclRank] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    out_of_bounds: int | None = None  # the closing count of transfers that were wrong
    wrong_rows: list[str] = field(default_factory=list)
    failure: str = ""

    @property
    def hosts(self) -> set[str]:
        return {rank.host for rank in self.ranks}

    @property
    def cards(self) -> list[CardSnapshot]:
        """The cards that this nccl-tests run used.

        Empty if the run spans several machines, or if two of its ranks name the same card.
        """
        if len(self.hosts) != 1 or len(set(self.ranks)) < len(self.ranks):
            return []
        cards = []
        for rank in self.ranks:
            address = pci_address(re.sub(r"^0x(\w\w)$", r"\1:00", rank.bus))
            card = Card(index=UNNUMBERED, name=rank.name, pci=address or NOT_CAPTURED)
            cards.append(CardSnapshot(card, State()))
        return cards


class NcclReader:
    SIGNS = ("nThread", "busbw")

    def __init__(self) -> None:
        self.runs: list[CollectiveRun] = []
        self._headings: list[str] = []

    def take(self, raw: str) -> bool:
        line = " ".join(_LAUNCHER_TAG.sub("", raw).split())
        if _SETTINGS.match(line):
            self.runs.append(CollectiveRun())
            self._headings = []
            return True
        rank = _RANK.fullmatch(line)
        is_heading = line.startswith("#") and "algbw" in line and "busbw" in line
        if (rank or is_heading) and (not self.runs or self.runs[-1].transfers):
            self.runs.append(CollectiveRun())  # an excerpt
        if rank:
            self.runs[-1].ranks.append(NcclRank(rank[1], rank[2], rank[3]))
        elif is_heading:
            self._headings = line.removeprefix("#").split()
        elif not _COMMENT.match(line):
            return bool(self.runs) and self._take_result(self.runs[-1], line)
        return True

    def _take_result(self, run: CollectiveRun, line: str) -> bool:
        closing = _OUT_OF_BOUNDS.match(line)
        if closing:
            run.out_of_bounds = int(closing[1])
        elif _FAILURE.search(line):
            run.failure = run.failure or line
        else:
            return self._take_row(run, line)
        return True

    def _take_row(self, run: CollectiveRun, line: str) -> bool:
        if not _ROW.fullmatch(line):
            return False
        transfers = self._transfers(line.split())
        run.transfers += transfers
        if any(each.wrong for each in transfers):
            run.wrong_rows.append(line)
        return bool(transfers)

    def _transfers(self, cells: list[str]) -> list[Transfer]:
        """Parse one row of results. Some versions leave the column of the operation blank."""
        headings = self._headings
        blank = 0
        if headings[3:4] == ["redop"] and not cells[3][0].isalpha():
            blank = 1
        found = []
        for at in (at for at, heading in enumerate(headings) if heading == "algbw"):
            row = dict(zip(headings[at : at + 4], cells[at - blank :], strict=False))
            # Older versions give the largest "error", which rounding alone makes more than 0.
            is_checked = row.get("#wrong", row.get("error", "N/A")) != "N/A"
            try:
                wrong = round(float(row.get("#wrong", 0))) if is_checked else 0
                speeds = float(row["algbw"]), float(row["busbw"])
                found.append(Transfer(int(cells[0]), *speeds, is_checked, wrong))
            except (ValueError, KeyError, OverflowError):
                break  # the run stopped in this row, or another's output broke into it
        return found
