"""`gpuaccept doctor`: what is installed, what these cards need, and the command that mends it."""

import argparse
import os
import platform
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress

from pytest_gpuaccept import __version__
from pytest_gpuaccept.installing.diagnosis import Installation, Problem, problems
from pytest_gpuaccept.installing.extras import Target, extras_for, with_extras
from pytest_gpuaccept.installing.packages import PROJECT, installed_versions, release
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import Absent, known, known_or
from pytest_gpuaccept.reports.printing import say
from pytest_gpuaccept.running.deadlines import Deadlines
from pytest_gpuaccept.running.parallel import in_parallel
from pytest_gpuaccept.running.reader import Reader, ask_driver
from pytest_gpuaccept.running.worker import Worker, WorkerError

_SHOWN = ("pytest", "nvidia-ml-py", "numba-cuda", "cuda-bindings", "numpy", "tensorflow", "torch")
_LIBRARIES = ("nvvm", "nvJitLink", "cublas", "cudnn", "nccl")
_LOAD_LIBRARIES_S = 120
_RUN_THE_GATE = "pytest --gpu-tier=gate says what is wrong."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gate", action="store_true", help="ask only for what the gate needs")


def run(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        say(["Cards are tested on Linux. Captures, reports and bundles work here."])
        return 1
    driver, cards, obstacles = _read_machine()
    version = known(driver.version)
    capabilities = tuple(filter(None, (known(card.capability) for card in cards)))
    found = Installation(
        Target(capabilities, release(version)[0] if version else None),
        installed_versions(),
        _libraries_found_by_worker(),
        has_compiler=any(map(shutil.which, _compilers())),
        trains_on_cpu=is_simulation(),
    )
    say(_inventory(driver, cards, found))
    decisive = ("gate",) if arguments.gate else ("gate", "standard")
    ready = True
    for problem in [*obstacles, *problems(found)]:
        ready &= problem.stops not in decisive
        word = "PROBLEM" if problem.stops in decisive else "Note"
        say(["", f"{word}: {problem.seen}", f"  {problem.fix}"])
    command = "pytest --gpu-tier=gate" if arguments.gate else "pytest --gpu-hours=2"
    say(["", f"Ready. To test the cards: {command}" if ready else "Not ready."])
    return 0 if ready else 1


def _read_machine() -> tuple[Driver, list[Card], list[Problem]]:
    deadlines = Deadlines(gate_only=True)
    with closing(Worker("nvml")) as worker:
        driver, check = ask_driver(worker, deadlines)
    if check.outcome != "pass":
        return driver, [], [Problem("gate", f"{check.seen}.", check.advice or _RUN_THE_GATE)]

    def read(index: int) -> Card | Absent:
        with closing(Worker(f"nvml-{index}")) as worker:
            return Reader(index, worker, deadlines).ask(nvml.read_card)

    cards, obstacles = [], []
    for index, card in enumerate(in_parallel(read, range(driver.card_count))):
        why = card if isinstance(card, Absent) else card.name
        if isinstance(why, Absent):
            obstacles.append(Problem("gate", f"GPU {index} does not answer: {why}.", _RUN_THE_GATE))
        elif not isinstance(card, Absent):
            cards.append(card)
    if not driver.card_count:
        obstacles.append(Problem("gate", "The driver lists no card.", _RUN_THE_GATE))
    return driver, cards, obstacles


def _libraries_found_by_worker() -> frozenset[str]:
    with closing(Worker("libraries")) as worker, suppress(WorkerError, ImportError):
        return worker.call(_loadable_libraries, timeout_s=_LOAD_LIBRARIES_S)
    return frozenset()


def _loadable_libraries() -> frozenset[str]:
    """Look for the libraries from a worker, where the loads do: wheels, conda and the system."""
    from cuda import pathfinder

    found = set()
    for name in _LIBRARIES:
        with suppress(RuntimeError, OSError):
            pathfinder.load_nvidia_dynamic_lib(name)
            found.add(name)
    return frozenset(found)


def _compilers() -> list[str]:
    return shlex.split(os.environ.get("CC", ""))[:1] or ["cc", "gcc", "clang"]


def _inventory(driver: Driver, cards: list[Card], found: Installation) -> Iterator[str]:
    if is_simulation():
        yield "SIMULATED cards. Training runs on the CPU, and needs no CUDA library."
    yield f"Python     {platform.python_version()} on {platform.machine()}, {sys.executable}"
    packages = [f"{name} {found.versions[name]}" for name in _SHOWN if name in found.versions]
    yield f"Installed  {', '.join([f'{PROJECT} {__version__}', *packages])}"
    yield f"Libraries  {', '.join(x for x in _LIBRARIES if x in found.libraries) or 'none'}"
    cuda = known(driver.cuda)
    serves = ", for CUDA up to {}.{}".format(*cuda) if cuda else ""
    yield f"Driver     {known_or(driver.version, 'none')}{serves}"
    for (name, capability), count in Counter((x.name, known(x.capability)) for x in cards).items():
        kind = ", capability {}.{}".format(*capability) if capability else ""
        yield f"Cards      {count} x {name}{kind}"
    purpose = "" if found.target.capabilities else ", to rehearse without a card"
    yield f"Suits it   {with_extras(PROJECT, extras_for(found.target))}{purpose}"
