"""`gpuaccept baseline RUN...`: a spec with limits learnt from known-good runs."""

import argparse
from pathlib import Path

from pytest_gpuaccept.reports.baseline import DEFAULT_MARGIN_PERCENT, baseline_spec
from pytest_gpuaccept.reports.destination import check_new_file
from pytest_gpuaccept.reports.outputs import result_of
from pytest_gpuaccept.reports.printing import as_input_errors, emit, say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="a passing run's folder or result.json"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new file; default: print it")
    parser.add_argument(
        "--margin",
        type=float,
        default=DEFAULT_MARGIN_PERCENT,
        metavar="PERCENT",
        help="put each floor this many percent under the slowest card's (default: %(default)g)",
    )


@as_input_errors()
def run(arguments: argparse.Namespace) -> int:
    spec = baseline_spec({str(path): result_of(path) for path in arguments.runs}, arguments.margin)
    if arguments.out is None:
        emit(spec)
        return 0
    check_new_file(arguments.out)
    with arguments.out.open("xb") as file:
        file.write(spec.encode())
    say([f"Written. Hold a machine to it with --gpu-spec={arguments.out}"])
    return 0
