"""The `gpuaccept` command. Each verb is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from pytest_gpuaccept import __version__
from pytest_gpuaccept.quick_import import without_collecting
from pytest_gpuaccept.record.errors import INTERRUPTED_EXIT_CODE, USAGE_EXIT_CODE, InputError

from .strict_options import Once, Repeatable

_BROKEN_PIPE_EXIT_CODE = 141  # as after SIGPIPE

VERBS = {
    "doctor": "say what is installed, what these cards need, and how to fix what is missing",
    "limits": "print the limits that a card model must meet",
    "simulate": "run a command on simulated cards",
    "bench": "ResNet-50 images/sec, with tf_cnn_benchmarks' flags",
    "locate": "load one card, so that you can find it in the case by its fans",
    "health": "read the cards without loading them, and say in one line whether they are fit",
    "report": "rebuild a run's certificate from its journal, also after a crash",
    "compare": "show what changed between two runs of a machine",
    "history": "chart each card's figures over many runs, and name those that are getting worse",
    "baseline": "write a spec with limits learnt from known-good runs",
    "sign": "sign a run's files with your SSH key",
    "verify": "check a signed run",
    "bundle": "make an archive that installs on nodes with no network",
    "fleet": "certify many nodes through HTCondor, Slurm, Kubernetes, ssh or Vertex AI",
    "hardware-check": "test this product itself against a real GPU, and leave one archive",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE_EXIT_CODE, f"{self.prog}: {message}\n")


class _StrictParser(_Parser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, Once)
        self.register("action", "append", Repeatable)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
    words = list(argv)
    chosen = _overview().parse_args(words[:1]).verb
    # Only the chosen verb is imported, so that none pays for another's libraries.
    with without_collecting():
        verb = importlib.import_module(f"{__name__}.{chosen.replace('-', '_')}")
    # A simulated card may have an empty name, and a later option adjusts a described machine.
    kind = _Parser if chosen == "simulate" else _StrictParser
    parser = kind(prog=f"gpuaccept {chosen}", description=VERBS[chosen], allow_abbrev=False)
    verb.configure(parser)
    try:
        code = int(verb.run(parser.parse_args(words[1:])))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader has had enough, and Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE_EXIT_CODE
    except InputError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return USAGE_EXIT_CODE
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_CODE


def _overview() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpuaccept", epilog="To certify this machine: pytest --gpu-hours=2")
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    for name, summary in VERBS.items():
        verbs.add_parser(name, help=summary)
    return parser
