"""Builds the zip of evidence with which a card is returned to its supplier (an RMA)."""

import csv
import io
import re
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import read_journal
from pytest_gpuaccept.record.result import GpuResult, Result
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.reports.causes import findings
from pytest_gpuaccept.reports.own_files import RECORD_NAME
from pytest_gpuaccept.reports.run_files import own_logs

from .enclosures import Enclosures
from .kept_inputs import KEPT_INPUTS, kept_inputs
from .reproduce import INPUTS_FOLDER, how_to_reproduce

_COLUMNS = ("t", *(name for name in e.Sample.__struct_fields__ if name not in ("t", "gpu")))
DRIVER_DUMP = "logs/nvidia-smi.txt"
MISSING = "missing"  # names a card that is not there
_FINDING = "finding.txt"
_OF_MISSING_CARDS = ("gpu.count", "order.serials")
_SHORTEST_MARK = 7  # of a serial or a PCI address, so that no count in a finding is taken for one


@dataclass(frozen=True)
class Return:
    """A card to return, and the findings against it.

    For a missing card `gpu` is None, and `mark` is its serial or PCI address if the user gave one.
    """

    checks: list[Check]
    gpu: GpuResult | None = None
    mark: str = ""


def has_grounds(result: Result) -> bool:
    """Say whether a run has a failure or a hardware warning that could justify returning a card."""
    return any(map(_is_grounds, result.checks))


def find_card(result: Result, wanted: str, of_fleet: Sequence[Check] = ()) -> Return:
    """Return the card that `wanted` names, with its findings, for a return to its supplier.

    `wanted` is an index, a serial, a PCI address, the start of a UUID, or "missing". `of_fleet` has
    the failures that only the comparison with other machines found. Raise InputError unless it
    names one card, with grounds for a return.
    """
    word = wanted.strip().lower()
    found = [
        gpu
        for gpu in result.gpus
        if word in (str(gpu.index), f"gpu{gpu.index}")
        or word in [mark.lower() for mark in (gpu.serial, gpu.pci) if mark]
        or (word.startswith("gpu-") and (gpu.uuid or "").lower().startswith(word))
    ]
    if not found and is_missing(result.checks, word):
        mark = "" if word == MISSING else wanted.strip()
        return Return(_findings(result, None), mark=mark)
    hint = ""
    if is_missing(result.checks, MISSING):
        hint = f" For a card that is not there, use --return={MISSING}."
    if len(found) != 1:
        choices = "; ".join(words.physical_card(result, x.index) for x in found or result.gpus)
        problem = "names several cards" if found else "names no card of this run"
        raise InputError(f"--return={wanted} {problem}. There are: {choices or 'none'}.{hint}")
    checks = _findings(result, found[0].index)
    checks += [check for check in of_fleet if check.gpu == found[0].index]
    if not any(map(_is_grounds, checks)):
        failed = {x.gpu for x in result.checks if x.outcome == "fail" and x.gpu is not None}
        cards = "; ".join(words.physical_card(result, index) for index in sorted(failed))
        raise InputError(
            f"GPU {found[0].index} has no failure, and no warning about its hardware, to return "
            f"it for. Cards that failed: {cards or 'none'}.{hint} "
            "For a card that failed only in a fleet, name the fleet's folder and its serial."
        )
    return Return(checks, found[0])


def is_missing(checks: Sequence[Check], word: str) -> bool:
    """Say whether a failed check reports a card as missing.

    `word` is that card's serial or PCI address, or the word "missing" for any card.
    """
    absences = [x for x in checks if x.name in _OF_MISSING_CARDS and x.outcome == "fail"]
    return any(word == MISSING or _mentions(check, word) for check in absences)


def _mentions(check: Check, mark: str) -> bool:
    said = " ".join((check.seen, *check.evidence)).lower()
    return len(mark) >= _SHORTEST_MARK and bool(re.search(rf"\b{re.escape(mark)}\b", said))


def _is_grounds(check: Check) -> bool:
    is_of_the_card = check.cause not in ("set-up", "software")
    return check.outcome == "fail" or (check.outcome == "warn" and is_of_the_card)


def bundle_name(result: Result, card: Return) -> str:
    """Return the bundle's file name, which gives the host, the card and the run's start."""
    started = words.start_of(result)
    if card.gpu:
        which = f"gpu{card.gpu.index}"
    else:
        which = f"missing-{card.mark}".rstrip("-")
    name = re.sub(r"[^\w.-]", "_", f"{result.hostname[:64]}-{which[:64]}")
    if started:
        name += f"-{started:%Y%m%d-%H%M%S}"
    return f"return-{name}.zip"


def return_bundle(
    folder: Path,
    builder: ResultBuilder,
    result: Result,
    card: Return,
    outputs: dict[str, bytes],
    added: Enclosures,
) -> bytes:
    """Return the bundle's zip file. `outputs` are the run's certificate and result, by name."""
    inputs = kept_inputs(folder)
    logs = _logs_about(card, folder)
    lines = (
        *_finding(result, card),
        "",
        *how_to_reproduce(builder.start, result, card.gpu, card.checks, inputs),
        f"The run was started as: {shlex.join(builder.start.command)}",
        "",
        *_contents(card, has_dump=folder / DRIVER_DUMP in logs),
        *(f"Added by the owner: {path.relative_to(folder)}" for path in added.files),
    )
    files = {
        _FINDING: "".join(f"{words.printable(line)}\n" for line in lines).encode(),
        **outputs,
        "machine.json": msgspec.json.format(msgspec.json.encode(builder.inventory), indent=1),
        **{f"{INPUTS_FOLDER}/{name}": data for name, data in inputs.items()},
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
        if card.gpu:
            with archive.open("readings.csv", "w") as file:
                states = _write_readings(folder, card.gpu.index, file)
            archive.writestr("states.jsonl", msgspec.json.Encoder().encode_lines(states))
        for path in (*logs, *added.files):
            name = words.printable(path.relative_to(folder).as_posix())
            while name in archive.NameToInfo:
                name = f"added/{name}"
            archive.write(path, name)
    return content.getvalue()


def is_replaceable(earlier: Path, bundle: bytes) -> bool:
    """Say whether a file is an earlier bundle that the new one can overwrite with no loss."""
    try:
        with zipfile.ZipFile(earlier) as old, zipfile.ZipFile(io.BytesIO(bundle)) as new:
            return _FINDING in old.namelist() and set(old.namelist()) <= set(new.namelist())
    except zipfile.BadZipFile:
        return False


def _logs_about(card: Return, run: Path) -> list[Path]:
    """Return the run's logs, without those of workers that served only another card."""
    own = [str(card.gpu.index)] if card.gpu else []
    return [
        path
        for path in own_logs(run)
        if re.findall(r"\d+", path.name) in ([], own)
        and path.name != RECORD_NAME
        and path != run / KEPT_INPUTS
    ]


def _findings(result: Result, gpu: int | None) -> list[Check]:
    """Return a card's findings, or the machine's if `gpu` is None, with causes before effects."""
    ordered: list[Check] = []
    for finding in findings(result):
        ordered += finding.checks
        ordered += [replace(x, cause=finding.cause, advice="") for x in finding.effects]
    return [check for check in ordered if check.subject == gpu]


def _finding(result: Result, card: Return) -> Iterator[str]:
    gpu = card.gpu
    if gpu:
        yield f"Card: {gpu.name or 'unknown model'}, {words.physical_card(result, gpu.index)}"
        yield f"VBIOS: {gpu.vbios or 'unknown'}; driver: {result.driver or 'unknown'}"
    else:
        yield f"Missing card: {card.mark or 'see the findings below'}"
        yield from (f"Found: {words.physical_card(result, x.index)}" for x in result.gpus)
        yield f"Driver: {result.driver or 'unknown'}"
    yield f"Run on {result.hostname}: {words.headline(result)}"
    yield from (f"{mark}: {meaning}" for mark, meaning in words.marks(result).items())
    yield from (f"{label}: {text}" for label, text in result.labels.items())
    for check in card.checks:
        yield from ("", f"{check.outcome.upper()} {check.name}: {check.summary}")
        details = (("Cause", check.cause), ("Waived", check.waiver), ("Try first", check.advice))
        yield from (f"  {label}: {text}" for label, text in details if text)
        yield from (f"  Log: {line}" for line in check.evidence)


def _contents(card: Return, *, has_dump: bool) -> Iterator[str]:
    yield "machine.json has what the driver said of each card, and the cards on the PCI bus."
    if has_dump:
        yield f"{DRIVER_DUMP} is the output of nvidia-smi -q at the end of the run."
    else:
        yield "The run saved no output of nvidia-smi."
    if card.gpu:
        yield "readings.csv has this card's readings, and states.jsonl its full counters."
        yield "In readings.csv and states.jsonl, t is seconds since the run began."


def _write_readings(folder: Path, gpu: int, file: IO[bytes]) -> list[e.Snapshot]:
    """Write the card's sensor samples from the journal to `file`, as CSV.

    Return the journal's snapshots of the card's full state, which are found in the same pass.
    """
    states = []
    with io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        rows = csv.writer(text)
        rows.writerow(_COLUMNS)
        for entry in read_journal(folder):
            if isinstance(entry, e.Sample) and entry.gpu == gpu:
                rows.writerow(_csv_cell(getattr(entry, name)) for name in _COLUMNS)
            elif isinstance(entry, e.Snapshot) and entry.gpu == gpu:
                states.append(entry)
    return states


def _csv_cell(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return value
