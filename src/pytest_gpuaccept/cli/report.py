"""`gpuaccept report DIR`: rebuild a run's reports from its journal."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from pytest_gpuaccept.evidence.enclosures import enclosures
from pytest_gpuaccept.evidence.return_bundle import (
    bundle_name,
    find_card,
    is_replaceable,
    return_bundle,
)
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME, Result
from pytest_gpuaccept.reports.destination import check_file, write_folder
from pytest_gpuaccept.reports.files import changed, replace_files
from pytest_gpuaccept.reports.github import annotations, summary_markdown
from pytest_gpuaccept.reports.outputs import CERTIFICATE_NAME, replay
from pytest_gpuaccept.reports.printing import as_input_errors, emit, say
from pytest_gpuaccept.reports.prometheus import metrics
from pytest_gpuaccept.reports.results import result_json
from pytest_gpuaccept.reports.signed import signed_folder
from pytest_gpuaccept.reports.terminal import verdict_lines
from pytest_gpuaccept.reports.words import printable

_FORMATS = {
    "markdown": summary_markdown,
    "prometheus": metrics,
    "annotations": annotations,
    "json": result_json,
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="a run's folder; with --return, a fleet's folder will do too",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write here, not in the run")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--format",
        choices=_FORMATS,
        help="print the result in this format, in place of the summary",
    )
    either.add_argument(
        "--return",
        dest="card",
        metavar="GPU",
        help="zip the evidence for returning this card to its supplier; "
        "give its index, UUID, serial or PCI address, or 'missing'",
    )


@as_input_errors()
def run(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    if folder.is_file() and (folder.parent / JOURNAL_NAME).exists():
        folder = folder.parent
    if arguments.card is not None:
        _write_bundle(folder, arguments.card, arguments.out or Path())
        return 0
    outputs, unfinished = replay(folder)
    result, files = outputs.render(unfinished)
    out = arguments.out
    if out and out.resolve() != folder.resolve():
        if (out / JOURNAL_NAME).exists():
            raise InputError(f"{out} holds another run: give --out a folder of its own.")
        write_folder(out, files)
    else:
        obstacle = _refresh(folder, result, files)
        if obstacle:
            print(printable(f"{folder} is left as it was: {obstacle}."), file=sys.stderr)
        if obstacle and not arguments.format:
            out = Path(tempfile.mkdtemp(prefix="gpuaccept-report-"))
            replace_files(out, files)
    if arguments.format:
        emit(_FORMATS[arguments.format](result))
    else:
        say([*verdict_lines(result, folder), f"Certificate: {(out or folder) / CERTIFICATE_NAME}"])
    return result.exit_code


def _refresh(folder: Path, result: Result, files: dict[str, bytes]) -> str:
    """Update the run's report files if they differ from `files`.

    Return why they could not be updated, or "" if they are now up to date.
    """
    if not changed(folder, files):
        return ""
    if signed_folder(folder):
        return "it is signed"
    if result.ending == "in-progress":
        return "the run is still writing to it"
    try:
        replace_files(folder, files)
    except OSError as error:
        return error.strerror or str(error)
    return ""


def _write_bundle(folder: Path, wanted: str, out: Path) -> None:
    """Write the zip of evidence for returning a card, from a run or from any run of a fleet."""
    from pytest_gpuaccept.fleet.publish.returns import (  # a slow import
        failures_in_fleet,
        find_in_fleet,
    )

    of_fleet = None
    if folder.is_dir() and not any((folder / x).exists() for x in (JOURNAL_NAME, RESULT_NAME)):
        folder, wanted, of_fleet = find_in_fleet(folder, wanted)
    outputs, unfinished = replay(folder)
    result, files = outputs.render(unfinished)
    if of_fleet is None:
        of_fleet = failures_in_fleet(folder, among_neighbours=result.verdict != "fail")
    card = find_card(result, wanted, of_fleet)
    added = enclosures(folder)
    reports = {name: files[name] for name in (CERTIFICATE_NAME, RESULT_NAME)}
    bundle = return_bundle(folder, outputs.result_builder, result, card, reports, added)
    path = out / bundle_name(result, card)
    check_file(path, "unchanged return bundle", partial(is_replaceable, bundle=bundle))
    out.mkdir(parents=True, exist_ok=True)
    replace_files(out, {path.name: bundle})
    say(f"Enclosed: {file}" for file in added.files)
    say(f"Left out: {file}, since {reason}." for file, reason in added.left_out.items())
    say([f"Return bundle: {path}"])
