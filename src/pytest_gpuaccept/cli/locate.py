"""`gpuaccept locate`: find a card in the case by loading it, or a lost one by loading the rest."""

import argparse
import itertools
import math
import time
from collections.abc import Generator
from contextlib import closing

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.job import command_job
from pytest_gpuaccept.loads.memory import sweep_memory
from pytest_gpuaccept.loads.products import burn
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.reports.words import printable, subjects
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.standalone import open_cards, results_or_error

from .load_errors import exit_code_of

_PRINT_EVERY_S = 2.0
_LOST = ("lost", "missing")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "gpu",
        metavar="GPU",
        help="the card's index, the start of its UUID, or 'lost' for one that is gone",
    )
    parser.add_argument(
        "--seconds", type=float, default=60.0, help="how long to load it (default: %(default)g)"
    )


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.seconds < math.inf:
        raise InputError(f"--seconds must be a number above 0, not {arguments.seconds:g}")
    if len(arguments.gpu.replace(",", " ").split()) != 1:
        raise InputError(f"name one card, such as 0, not {arguments.gpu!r}")
    return exit_code_of("locate", lambda: _locate(arguments.gpu, arguments.seconds))


def _locate(gpu: str, seconds: float) -> None:
    mark = "SIMULATED: " if is_simulation() else ""
    sought = "the lost card"
    if gpu.lower() not in _LOST:
        with open_cards(select=gpu, skip_lost=True) as (rig, runner):
            duts = rig.duts
            if len(duts) != 1:
                raise InputError(f"{gpu!r} names {len(duts)} cards: name one")
            sought, uuid = duts[0].card.label, known_or(duts[0].card.uuid, "UUID unknown")
            if rig.answering:
                print(printable(f"{mark}Loading {sought}, {uuid}"))
                print(f"For {seconds:g} s, or until Ctrl-C: look for the card whose fans speed up.")
                _load(runner, duts, seconds)
                print(printable(f"{mark}That was {sought}."))
                return
    with open_cards(skip_lost=True) as (rig, runner):
        others = rig.answering
        if not others:
            raise InputError("no card answers, so there is no other card to load")
        hidden = [x.index for x in rig.present if _is_left_out(x, others)]
        if hidden:
            raise InputError(
                f"{subjects(hidden)} would get no load, and so look like the lost card: "
                "unset CUDA_VISIBLE_DEVICES, so that every card can be loaded."
            )
        loaded = subjects(dut.index for dut in others)
        print(printable(f"{mark}Loading every card that answers ({loaded}), to find {sought}"))
        print(f"For {seconds:g} s, or until Ctrl-C: look for the card that stays cool and quiet.")
        _load(runner, others, seconds)
        print(printable(f"{mark}If a card stayed cool, it is {sought}."))


def _is_left_out(dut: Dut, loaded: list[Dut]) -> bool:
    return dut.unreachable is None and dut not in loaded


def _load(runner: Runner, duts: list[Dut], seconds: float) -> None:
    """Heat these cards at the same time, and print their readings at intervals.

    Each card's `seconds` count from when its load first reports, so start-up is not included.
    """

    def heat(dut: Dut) -> None:
        name = f"GPU {dut.index}: " if len(duts) > 1 else ""
        with closing(results_or_error(runner, [dut], command_job(_heat))) as load:
            next(load)
            started, next_line_s = time.monotonic(), 0.0
            elapsed_s = 0.0
            while elapsed_s < seconds:
                if elapsed_s >= next_line_s:
                    line = f"{elapsed_s:4.0f} s  {name}{_readings(dut.latest)}\n"
                    print(line, end="", flush=True)  # one write, since other threads print too
                    next_line_s = elapsed_s + _PRINT_EVERY_S * len(duts)
                next(load)
                elapsed_s = time.monotonic() - started

    in_parallel(heat, duts)


def _heat() -> Generator[object, None, None]:
    """Heat the card until stopped: matrix products or, if those cannot run, the memory test."""
    try:
        yield from burn()
    except SoftwareError:
        for seed in itertools.count():
            yield from sweep_memory(seed, 0.0)


def _readings(sample: Sample | None) -> str:
    if sample is None:
        return "no reading yet"
    parts = []
    if sample.temperature_c is not None:
        parts.append(f"{sample.temperature_c} C")
    if sample.power_w is not None:
        parts.append(f"{sample.power_w:.0f} W")
    if sample.fans_percent:
        parts.append("fans " + " ".join(f"{percent}%" for percent in sample.fans_percent))
    else:
        parts.append("no fan reading: go by its PCI address, slot or serial")
    return ", ".join(parts)
