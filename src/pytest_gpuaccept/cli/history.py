"""`gpuaccept history DIR... --out=FILE`: one page of each card's figures over its runs."""

import argparse
from pathlib import Path

from pytest_gpuaccept.reports.destination import check_file
from pytest_gpuaccept.reports.files import replace_files
from pytest_gpuaccept.reports.history.gather import gather
from pytest_gpuaccept.reports.history.page import GENERATOR, HistoryReport
from pytest_gpuaccept.reports.printing import as_input_errors, say

_HEAD_BYTES = 200


def configure(parser: argparse.ArgumentParser) -> None:
    runs = "a run's folder or result.json, or a folder with runs anywhere under it"
    parser.add_argument("runs", type=Path, nargs="+", metavar="DIR", help=runs)
    out = "the HTML page to write; an earlier one is replaced (default: %(default)s)"
    parser.add_argument("--out", type=Path, default=Path("history.html"), metavar="FILE", help=out)


@as_input_errors()
def run(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out.resolve()
    check_file(out, "history page", _is_a_history)
    report = HistoryReport(gather(arguments.runs))
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_files(out.parent, {out.name: report.html().encode()})
    *details, headline = report.lines()
    say([*details, f"History: {arguments.out}", headline])
    return 0


def _is_a_history(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or GENERATOR.encode() in head
