"""Finds the output of nvidia-smi -L, lspci, ibstat, nccl-tests and DCGM anywhere in a file."""

from dataclasses import dataclass, field

from pytest_gpuaccept.probes.kernel_log import COLOUR

from .tools.card_list import CardListReader
from .tools.dcgm import DiagRun
from .tools.dcgm_json import json_diagnoses
from .tools.dcgm_table import DcgmTableReader
from .tools.ibstat import IbstatReader
from .tools.lspci import LspciReader
from .tools.nccl_tests import NcclReader

_LONGEST_LINE = 2000


@dataclass
class ToolOutput:
    """What one file holds of the output of nvidia-smi -L, lspci, ibstat, nccl-tests and DCGM."""

    card_lists: CardListReader = field(default_factory=CardListReader)
    bus: LspciReader = field(default_factory=LspciReader)
    ports: IbstatReader = field(default_factory=IbstatReader)
    collectives: NcclReader = field(default_factory=NcclReader)
    diagnoses: list[DiagRun] = field(default_factory=list)
    understood: set[int] = field(default_factory=set)  # lines, counted from 0

    @property
    def has_readings(self) -> bool:
        found = (self.card_lists.listings(), self.bus.cards(), self.ports.adapters())
        return any(found) or bool(self.collectives.runs or self.diagnoses)


def read_tool_output(text: str) -> ToolOutput:
    found, table = ToolOutput(), DcgmTableReader()
    text = COLOUR.sub("", text)
    for diagnoses, lines in json_diagnoses(text):
        found.diagnoses += diagnoses
        found.understood.update(lines)
    for reader in (found.card_lists, found.bus, found.ports, found.collectives, table):
        if any(sign in text for sign in reader.SIGNS):
            lines_of_text = enumerate(text.split("\n"))
            found.understood.update(n for n, x in lines_of_text if reader.take(x[:_LONGEST_LINE]))
    table.end()
    found.diagnoses += table.diagnoses
    return found
