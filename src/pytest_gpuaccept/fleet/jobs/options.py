"""The options of `gpuaccept fleet list` and `run`, most of which `fleet network` takes too."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.running.settings import checked_repair

from .engines import ENGINES, Engine, engine_for
from .engines.htcondor_submit import UNIVERSES
from .state import Site

N = TypeVar("N", int, float)

# Those of pytest's options that go to each node as they are.
PASSED_ON = {
    "--gpu-count": int,
    "--gpu-min-images-per-sec": float,
    "--gpu-max-temp": float,
    "--gpu-wait": float,
}


def above_zero(kind: Callable[[str], N]) -> Callable[[str], N]:
    """Return an argparse type that accepts a number above 0 and up to a million."""

    def number(text: str) -> N:
        value = kind(text)
        if not (math.isfinite(value) and 0 < value <= 1e6):
            raise argparse.ArgumentTypeError(f"{text} is not a number above 0 and up to a million")
        return value

    return number


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which nodes").add_argument
    add("--engine", choices=ENGINES)
    add(
        "--nodes",
        action="append",
        metavar="LIST",
        help="host names such as 'node[01-64],login', or @FILE; default: all nodes with GPUs",
    )
    add("--constraint", metavar="EXPR", help="htcondor: only machines for which this is true")
    add("--partition", help="slurm: only this partition")
    add("--ssh-config", type=_absolute, metavar="FILE", help="ssh: use this configuration file")
    add("--kubeconfig", type=_absolute, metavar="FILE", help="kubernetes: use this file")
    add("--context", help="kubernetes: default the current one")
    add("--namespace", help="kubernetes: for the jobs; default the context's")
    add("--selector", metavar="LABELS", help="kubernetes: only nodes with these labels")
    add("--machine-type", help="vertex: such as a2-highgpu-1g")
    add("--accelerator", help="vertex, with an n1 machine: such as NVIDIA_TESLA_T4")
    add("--gpus", type=above_zero(int), metavar="N", help="htcondor, vertex: cards for each job")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    count, amount = above_zero(int), above_zero(float)
    start = parser.add_mutually_exclusive_group().add_argument
    start("--out", type=Path, metavar="DIR", help="default gpuaccept-results/fleet-TIME")
    start("--resume", type=Path, metavar="DIR", help="continue the fleet in this folder")
    start(
        "--again",
        type=Path,
        metavar="DIR",
        help="retest the nodes of this fleet that did not pass (or --nodes), and its network",
    )
    add = parser.add_argument
    add(
        "--gpu-repair",
        type=_repair,
        metavar="TEXT",
        help="with --again: what was repaired; without it, a card with wrong data stays failed",
    )
    add(
        "--dry-run",
        action="store_true",
        help="print the job files and commands, and submit nothing; ssh logs in to list cards",
    )
    add("--detach", action="store_true", help="submit, and do not wait")
    add(
        "--poll-seconds",
        type=amount,
        default=20,
        metavar="S",
        help="time between status checks; default 20",
    )
    add_engine_options(parser)

    test = parser.add_argument_group("the test, as for pytest")
    length = test.add_mutually_exclusive_group().add_argument
    length("--gpu-hours", type=amount, metavar="H")
    length("--gpu-minutes", type=amount, metavar="M")
    length("--gpu-tier", choices=("gate", "standard"))
    test.add_argument("--gpu-spec", action="append", metavar="FILE|vast|delivery")
    test.add_argument("--gpu-packing-list", action="append", type=Path, metavar="FILE")
    for option, kind in PASSED_ON.items():
        parse = count if kind is int else amount
        test.add_argument(option, type=parse, metavar="N")

    add = parser.add_argument_group(
        "how a node finds pytest-gpuaccept; default: pytest on PATH"
    ).add_argument
    add("--environment", metavar="DIR", help="a virtual environment that the nodes can see")
    add("--bundle", type=Path, metavar="FILE", help="from gpuaccept bundle; each job installs it")
    add("--image", help="htcondor, kubernetes, vertex: a container image that holds it")
    add("--setup", metavar="SHELL", help="commands to run first, such as 'module load cuda'")
    add("--prefix", metavar="SHELL", help="a command to put before pytest")

    add = parser.add_argument_group("limits").add_argument
    add("--max-parallel", type=count, metavar="N", help="nodes under test at once; default all")
    for name, summary in {
        "deadline-minutes": "time limit of each job; default from the test's length",
        "max-wait-minutes": "longest wait in the queue; default a day",
        "max-ready-minutes": "fail a node that takes longer from submission to its first GPU work",
        "max-startup-percent": "fail a node whose first GPU work starts over P%% into its job",
    }.items():
        metavar = "P" if "percent" in name else "M"
        add(f"--{name}", type=amount, metavar=metavar, help=summary)

    add = parser.add_argument_group("the jobs").add_argument
    add("--sample", type=count, metavar="N", help="htcondor, vertex: N jobs, on any nodes")
    add(
        "--keep",
        metavar="DIR",
        help="keep each node's result in DIR on that node, for fleet classad",
    )
    add(
        "--submit-option",
        action="append",
        metavar="TEXT",
        help="add to each job: a submit file line (htcondor), an sbatch flag (slurm), "
        "or a patch for the Job (kubernetes)",
    )
    add(
        "--universe",
        choices=UNIVERSES,
        help="htcondor: the jobs' universe; default container with --image, else vanilla",
    )
    add("--any-cpu", action="store_true", help="htcondor: do not require x86-64-v3")
    for name in ("--cpus", "--memory-gib"):
        add(name, type=count, metavar="N", help="htcondor, kubernetes: what each job requests")
    add("--disk-gib", type=count, metavar="N", help="htcondor: what each job requests")
    add("--remote-dir", metavar="DIR", help="ssh: where jobs run; default ~/.gpuaccept")
    add("--region", help="vertex")
    add("--bucket", metavar="gs://BUCKET/FOLDER", help="vertex: for inputs and output")


def engine_of(arguments: argparse.Namespace) -> Engine:
    """Return the engine that the command line names, set up with its options."""
    if arguments.engine is None:
        raise InputError(f"Name an --engine: {', '.join(ENGINES)}.")
    given = {name: getattr(arguments, name, None) for name in Site.__struct_fields__}
    engine = engine_for(msgspec.convert({name: x for name, x in given.items() if x}, Site))
    engine.fix_defaults()
    return engine


def _repair(text: str) -> str:
    try:
        return checked_repair(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _absolute(path: str) -> str:
    """Make a path absolute, since a later terminal may be in another folder."""
    return str(Path(path).absolute())
