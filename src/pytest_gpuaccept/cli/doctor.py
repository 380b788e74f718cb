"""`gpuaccept doctor`: say what is installed, what would stop a run from passing, and the fix."""

import argparse
import platform
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from pytest_gpuaccept import __version__
from pytest_gpuaccept.installing.diagnosis import Installation, Problem, problems
from pytest_gpuaccept.installing.extras import with_extras
from pytest_gpuaccept.installing.packages import PROJECT
from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import known, known_or
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.reports.printing import as_input_errors, say
from pytest_gpuaccept.reports.terminal import command_prefix
from pytest_gpuaccept.rules import occupancy
from pytest_gpuaccept.running.failures import describe
from pytest_gpuaccept.running.health import judge_readings
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.obstacles import LIBRARIES, obstacles_to_loads, read_installation
from pytest_gpuaccept.running.parts import start_parts
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

_SHOWN = ("pytest", "nvidia-ml-py", "numba-cuda", "cuda-bindings", "numpy", "tensorflow", "torch")
_RUN_THE_GATE = "pytest --gpu-tier=gate says what is wrong."


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    least = parser.add_mutually_exclusive_group().add_argument
    least("--gate", action="store_true", help="check only what --gpu-tier=gate needs")
    least(
        "--burn",
        action="store_true",
        help="check only what --gpu-tier=burn needs, so not TensorFlow or PyTorch",
    )
    add("--gpu-select", metavar="LIST", help="cards by NVML index or UUID prefix")
    add("--gpu-spec", action="append", metavar="FILE", help="the run's spec; repeatable")


@as_input_errors()
def run(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        say(["Cards are tested on Linux. Captures, reports and bundles work here."])
        return 1
    recorder = Recorder(load_spec(arguments.gpu_spec or ()))
    workers, deadlines = Workers(None, silent=True), Deadlines(gate_only=arguments.gate)
    with closing(Rig(recorder, workers, deadlines, select=arguments.gpu_select)) as rig:
        with deadlines.for_the_host():  # NVIDIA's libraries are large, and a disk may be slow
            found = read_installation(rig, workers, trains=not arguments.burn)
        say(_inventory(rig.driver, [dut.card for dut in rig.answering], found))
        builder = ResultBuilder()
        recorder.listeners.append(builder.add)
        parts = start_parts(rig, recorder, workers, deadlines, "gate")
        judge_readings(rig, recorder, parts.checker, parts.kernel_log)
        obstacles = [*_machine_problems(rig, builder), *problems(found)]
        if not arguments.gate:
            obstacles += obstacles_to_loads(rig, workers, parts.runner, recorder.spec, found)
    decisive = ("gate",) if arguments.gate else ("gate", "burn", "standard")
    ready = True
    for problem in dict.fromkeys(obstacles):
        ready &= problem.stops not in decisive
        word = "PROBLEM" if problem.stops in decisive else "Note"
        say(["", f"{word}: {problem.seen}", f"  {problem.fix}"])
    if not ready:
        say(["", "Not ready."])
        return 1
    say(["", f"Ready. To test the cards: {command_prefix()}{_test_command(arguments)}"])
    return 0


def _test_command(arguments: argparse.Namespace) -> str:
    """Return the pytest command that matches doctor's own options: its tier, specs and cards."""
    length = "--gpu-hours=2"
    if arguments.gate:
        length = "--gpu-tier=gate"
    elif arguments.burn:
        length = "--gpu-tier=burn"
    words = ["pytest", length, *(f"--gpu-spec={spec}" for spec in arguments.gpu_spec or ())]
    if arguments.gpu_select:
        words.append(f"--gpu-select={arguments.gpu_select}")
    return shlex.join(words)


def _machine_problems(rig: Rig, builder: ResultBuilder) -> Iterator[Problem]:
    """Yield each problem that would keep even the quickest run, --gpu-tier=gate, from passing.

    That is a missing, unresponsive or busy card, or a check that failed or could not run.
    """
    missing = rig.no_gpu()
    if missing is not None:
        yield Problem("gate", f"{missing.seen}.", missing.advice or _RUN_THE_GATE)
        return
    lost = set()
    for dut in rig.duts:
        if dut.unreachable is not None:
            lost.add(dut.index)
            seen = f"GPU {dut.index} does not answer: {dut.unreachable}."
            yield Problem("gate", seen, _RUN_THE_GATE)
            continue
        idle = occupancy.free(dut.card, dut.history.state, rig.host)
        if idle.is_finding:
            seen = f"GPU {dut.index} is busy. {idle.seen}."
            yield Problem("gate", seen, idle.advice or CATALOGUE[idle.name].advice)
    for check in builder.result().checks:
        stops_a_pass = check.outcome in ("fail", "not-run") and check.name != "run.completed"
        if stops_a_pass and check.gpu not in lost:
            yield Problem("gate", f"{describe(check)}.", check.advice or _RUN_THE_GATE)


def _inventory(driver: Driver, cards: list[Card], found: Installation) -> Iterator[str]:
    if is_simulation():
        yield "SIMULATED cards. Training runs on the CPU, and needs no CUDA library."
    yield f"Python     {platform.python_version()} on {platform.machine()}, {sys.executable}"
    packages = [f"{name} {found.versions[name]}" for name in _SHOWN if name in found.versions]
    yield f"Installed  {', '.join([f'{PROJECT} {__version__}', *packages])}"
    yield f"Libraries  {', '.join(x for x in LIBRARIES if x in found.libraries) or 'none'}"
    line = f"Driver     {known_or(driver.version, 'none')}"
    cuda = known(driver.cuda)
    if cuda:
        line += ", for CUDA up to {}.{}".format(*cuda)
    yield line
    for (name, capability), count in Counter((x.name, known(x.capability)) for x in cards).items():
        line = f"Cards      {count} x {name}"
        if capability:
            line += ", capability {}.{}".format(*capability)
        yield line
    line = f"Needs      {with_extras(PROJECT, found.extras)}"
    if not found.target.capabilities:
        line += ", to rehearse without a card"
    yield line
