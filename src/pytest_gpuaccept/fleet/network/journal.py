"""The network test's journal: which nodes joined and what each pair measured, in JSON lines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.files import replace_files

JOURNAL_NAME = "network.jsonl"
_MOST_RAILS = 256
MAX_JOURNAL_BYTES = 256 << 20

Moment = Annotated[float, Meta(ge=0, lt=1e11)]  # seconds since 1970


class Arrival(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a node reports as it joins the network test.

    `rails` is its number of cards, each of which is tested with its own network port. It is 1 in a
    test between CPUs, and 0 if the node cannot take part.
    """

    node: str
    rails: Annotated[int, Meta(ge=0, le=_MOST_RAILS)]
    problem: str = ""  # why it cannot take part
    rdma_ports: int = 0  # that are active, and that NCCL is not told to leave alone
    hardware: str = ""  # its models of card and adapter, which like nodes share


class PairResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a pair of nodes, or all of them, measured. Speeds are bus bandwidths."""

    nodes: tuple[str, ...]
    gbps: float | None = None  # of all-reduce; None unless every rank finished
    all_gather_gbps: float | None = None
    all_to_all_gbps: float | None = None
    wrong: dict[str, int] = {}  # values that arrived wrong, by the node that received them
    error: str = ""  # why the traffic stopped
    # The nodes whose own process died or fell silent, and how. That says nothing of a link.
    lost: dict[str, str] = {}
    transports: tuple[str, ...] = ()
    adapters: dict[str, tuple[str, ...]] = {}  # by node


class NetworkStart(Struct, frozen=True, kw_only=True, tag="start"):
    """Records which nodes joined. Another is written after each takeover or resume."""

    format: Literal[1] = 1
    time: Moment
    arrivals: tuple[Arrival, ...]
    absent: dict[str, str] = {}  # the other nodes, and why


class NetworkStep(Struct, frozen=True, kw_only=True, tag="step"):
    """The results of one round of pairs on one rail or, if `rail` is None, of all nodes at once."""

    round: int
    rail: Annotated[int, Meta(ge=0, lt=_MOST_RAILS)] | None
    measurements: tuple[PairResult, ...]


class NetworkEnd(Struct, frozen=True, tag="end"):
    """Records that the network test has finished."""

    time: Moment


NetworkEntry = NetworkStart | NetworkStep | NetworkEnd
_DECODER: msgspec.json.Decoder[NetworkEntry] = msgspec.json.Decoder(NetworkEntry)


def write_journal(folder: Path, lines: Sequence[bytes]) -> None:
    """Replace the journal whole, so that a crash leaves the old one or the new."""
    replace_files(folder, {JOURNAL_NAME: b"".join(line + b"\n" for line in lines)})


def read_journal(folder: Path) -> list[NetworkEntry]:
    """Return the entries, or none where there is no journal. A damaged one is an InputError."""
    path = folder / JOURNAL_NAME
    try:
        if path.stat().st_size > MAX_JOURNAL_BYTES:
            raise InputError(f"{path} is over {MAX_JOURNAL_BYTES >> 20} MiB.")
        entries = _DECODER.decode_lines(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
    if entries and not isinstance(entries[0], NetworkStart):
        raise InputError(f"{path} has lost its first line.")
    pairs = (x for step in steps_of(entries) if step.rail is not None for x in step.measurements)
    if any(len(pair.nodes) != 2 for pair in pairs):
        raise InputError(f"{path} has a pair that is not two nodes.")
    return entries


def steps_of(entries: Sequence[NetworkEntry]) -> list[NetworkStep]:
    return [entry for entry in entries if isinstance(entry, NetworkStep)]


def fullest(journals: Sequence[list[NetworkEntry]]) -> list[NetworkEntry]:
    """Of several ranks' copies of the journal, return the one with the most measurements.

    Measurements of wrong data that only another copy has are added to it. Copies differ if a
    coordinator died, or if a network partition split the nodes into two groups.
    """

    def size(entries: list[NetworkEntry]) -> tuple[int, int]:
        return sum(len(step.measurements) for step in steps_of(entries)), len(entries)

    best = list(max(journals, key=size, default=[]))
    for step in (step for entries in journals for step in steps_of(entries)):
        wrong = tuple(x for x in step.measurements if x.wrong)
        if wrong and step not in best:
            best.insert(1, msgspec.structs.replace(step, measurements=wrong))
    return best
