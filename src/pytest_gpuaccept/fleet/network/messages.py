"""The messages of the network test: the ranks' instructions, and the keys of their shared store."""

from msgspec import Struct

from .journal import NetworkEntry
from .settings import NetworkSettings, Work

BRIEF_NAME = "network.json"


class Brief(Struct, frozen=True, kw_only=True):
    """The settings and list of nodes that every rank reads at its start: inputs/network.json."""

    token: str
    settings: NetworkSettings
    nodes: tuple[str, ...]
    left_out: dict[str, str]  # the fleet's other nodes, and why
    port: int
    earlier: list[NetworkEntry]  # the journal that is being resumed


class Command(Struct, frozen=True, kw_only=True):
    """The coordinator's order for one step: which groups of nodes measure, and on which rail.

    A command whose `work` is None tells the ranks that the test is over.
    """

    journal_lines: int  # how many the store now holds
    work: Work | None = None
    rail: int | None = None  # None for every rail at once
    groups: tuple[tuple[str, ...], ...] = ()
    rails: dict[str, int] = {}  # of each node, where every rail takes part


def arrival_key(node: str) -> str:
    return f"arrival/{node.lower()}"


def command_key(number: int) -> str:
    return f"command/{number}"


def reply_key(number: int, node: str) -> str:
    return f"reply/{number}/{node.lower()}"


def line_key(number: int) -> str:
    return f"journal/{number}"
