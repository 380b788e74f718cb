"""`gpuaccept hardware-check`: test this product against a real GPU, and leave one archive."""

import argparse
import math
import socket
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec

from pytest_gpuaccept import __version__
from pytest_gpuaccept.installing.commit import current_commit
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import EXIT_CODES, Verdict, verdict_of
from pytest_gpuaccept.reports.destination import check_new_file
from pytest_gpuaccept.reports.words import printable
from pytest_gpuaccept.running.standalone import open_cards
from pytest_gpuaccept.selfcheck.new_rows import ROWS_NAME, offered_rows
from pytest_gpuaccept.selfcheck.replies import RECORDING_NAME, Recording, compare_with_simulator
from pytest_gpuaccept.selfcheck.run import run_steps
from pytest_gpuaccept.selfcheck.steps import STEPS, DeclaredStep, StepCheck, StepInput

_TOP_FOLDER = "hardware-check"
_MOST_RECORDING_BYTES = 4 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="default: hardware-check-HOST-TIME.tar.gz")
    add("--select", metavar="LIST", help="cards by index or UUID prefix; most steps use the first")
    add("--only", metavar="STEPS", help=f"some of: {', '.join(step.name for step in STEPS)}")
    add("--soak-minutes", type=_positive, default=2.0, metavar="M", help="default: 2")
    add("--round-seconds", type=_positive, default=1.0, metavar="S", help="scales each timed load")
    add("--patience", type=_positive, default=1.0, metavar="F", help="multiplies every deadline")
    add(
        "--compare",
        type=Path,
        metavar="ARCHIVE",
        help="load nothing: compare the driver's replies in an archive with the simulator's",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.compare:
        check = compare_with_simulator(_recording_in(arguments.compare))
        print(printable(f"{_outcome(check)}: {check.seen}"))
        return EXIT_CODES[_verdict([check], 1)]
    return EXIT_CODES[_check(_chosen(arguments.only), arguments)]


def _check(steps: Sequence[DeclaredStep], arguments: argparse.Namespace) -> Verdict:
    label = "-SIMULATED" if is_simulation() else ""
    stamp = f"{socket.gethostname()}-{time.strftime('%Y%m%d-%H%M%S')}"
    path = arguments.out or Path(f"{_TOP_FOLDER}{label}-{stamp}.tar.gz")
    check_new_file(path)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        (folder / "logs").mkdir()
        rig, runner = stack.enter_context(open_cards(arguments.select, logs=folder / "logs"))
        cards = tuple(dut.card for dut in rig.duts)
        archive = stack.enter_context(_created(path))
        given = StepInput(cards, folder, arguments.soak_minutes, arguments.round_seconds)
        checks: list[StepCheck] = []
        print(_title(given), flush=True)
        try:
            for check in run_steps(rig, runner, steps, given, arguments.patience):
                checks.append(check)
                print(_line(check), flush=True)
        finally:  # Ctrl-C keeps what was found so far
            verdict = _verdict(checks, len(steps))
            offer = offered_rows(folder)
            if offer:
                (folder / ROWS_NAME).write_text(offer, encoding="utf-8")
            _write(archive, given, checks, verdict)
            for line in offer.splitlines():
                print(printable(line))
            print(_summary(checks, verdict), f"Archive: {path}", sep="\n")
    return verdict


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _chosen(only: str | None) -> Sequence[DeclaredStep]:
    if only is None:
        return STEPS
    names, known = {name.strip() for name in only.split(",")}, [step.name for step in STEPS]
    unknown = sorted(names.difference(known))
    if unknown:
        raise InputError(f"There is no step {unknown[0]!r}. The steps are: {', '.join(known)}.")
    return [step for step in STEPS if step.name in names]


def _created(path: Path) -> BinaryIO:
    """Create and open the archive's file. This comes first, so a bad path wastes no GPU time."""
    try:
        return path.open("xb")
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}.") from error


def _verdict(checks: Sequence[StepCheck], expected: int) -> Verdict:
    outcomes = {check.outcome for check in checks}
    if len(checks) < expected or "pass" not in outcomes:
        outcomes.add("not-run")
    return verdict_of(outcomes)


def _outcome(check: StepCheck) -> str:
    if check.outcome == "not-available":
        return "not-measured"
    return check.outcome


def _line(check: StepCheck) -> str:
    return printable(f"{_outcome(check):<12} {check.name:<21} {check.seconds:4.0f} s  {check.seen}")


def _entry(check: StepCheck) -> dict[str, object]:
    finding = {"outcome": _outcome(check), "seen": check.seen, "figures": check.figures}
    return {"step": check.name, "seconds": check.seconds, "finding": finding}


def _label() -> str:
    return "SIMULATED " if is_simulation() else ""


def _title(given: StepInput) -> str:
    cards = "; ".join(card.label for card in given.cards)
    return printable(f"{_label()}hardware check of pytest-gpuaccept {__version__} on {cards}")


def _summary(checks: Sequence[StepCheck], verdict: Verdict) -> str:
    counts = Counter(map(_outcome, checks))
    return f"{_label()}{verdict.upper()}: {', '.join(f'{n} {word}' for word, n in counts.items())}"


def _write(archive: BinaryIO, given: StepInput, checks: list[StepCheck], verdict: Verdict) -> None:
    folder = given.folder
    lines = [_title(given), *map(_line, checks), _summary(checks, verdict), ""]
    (folder / "summary.txt").write_text("\n".join(lines), encoding="utf-8")
    source = "simulation" if is_simulation() else "hardware"
    findings = {
        "version": __version__,
        "commit": current_commit(),
        "source": source,
        "verdict": verdict,
        "cards": given.cards,
        "steps": list(map(_entry, checks)),
    }
    (folder / "findings.json").write_bytes(msgspec.json.format(msgspec.json.encode(findings)))
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(folder, _TOP_FOLDER)


def _recording_in(path: Path) -> Recording:
    try:
        with tarfile.open(path) as tar:
            member = tar.extractfile(f"{_TOP_FOLDER}/{RECORDING_NAME}")
            text = member.read(_MOST_RECORDING_BYTES) if member else b""
        return msgspec.json.decode(text, type=Recording)
    except (OSError, EOFError, KeyError, tarfile.TarError, msgspec.DecodeError) as error:
        why = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is not a hardware-check archive with recorded driver replies: {why}"
        ) from error
