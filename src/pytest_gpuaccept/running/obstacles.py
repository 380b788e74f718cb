"""Finds, without loading a card, what will keep a burn, standard run or soak from passing.

An example is a missing library. A run reports these problems in its first minute, and `gpuaccept
doctor` reports them without a run.
"""

import os
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pytest_gpuaccept.installing.diagnosis import Installation, Problem, problems
from pytest_gpuaccept.installing.extras import Target
from pytest_gpuaccept.installing.packages import installed_versions, release
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.failures import not_installed
from pytest_gpuaccept.loads.training.readiness import require_cards
from pytest_gpuaccept.loads.training.setup import (
    FRAMEWORK_NAMES,
    TrainingSetup,
    choose_framework,
    default_setup,
)
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.reading import known

from .jobs.runner import Runner
from .machine.rig import Rig
from .processes.deadlines import IMPORT_S
from .processes.worker import WorkerDied, WorkerError, WorkerTimeout
from .processes.workers import Workers

LIBRARIES = ("nvvm", "nvJitLink", "cublas", "cudnn", "nccl")
_START_FRAMEWORK_S = 45
_JOURNAL_BYTES_A_CARD_SECOND = 200  # the mean size of a real H100's samples


def read_installation(rig: Rig, workers: Workers, *, trains: bool = True) -> Installation:
    """Return the installed packages and libraries, with what the cards and driver require."""
    version = known(rig.driver.version)
    capabilities = [known(dut.card.capability) for dut in rig.duts]
    driver_major = release(version)[0] if version else None
    target = Target(
        tuple(filter(None, capabilities)),
        driver_major,
        is_vgpu=any(known(dut.card.vgpu) for dut in rig.duts),
    )
    compilers = shlex.split(os.environ.get("CC", ""))[:1] or ["cc", "gcc", "clang"]
    return Installation(
        target,
        installed_versions(),
        _libraries_found_by_worker(workers),
        has_compiler=any(map(shutil.which, compilers)),
        trains_on_cpu=is_simulation(),
        trains=trains,
    )


def obstacles_to_loads(
    rig: Rig, workers: Workers, runner: Runner, spec: Spec, found: Installation
) -> list[Problem]:
    """Return the problems that will keep a load from running.

    They are faults in the installation `found`, a training framework that does not work, and
    whatever each load's own `obstacles` reports.
    """
    obstacles = [problem for problem in problems(found) if problem.stops in ("burn", "standard")]
    if found.trains and not obstacles:  # else the framework would only fail for the same reason
        obstacles += _obstacles_to_training(rig, workers, spec)
    for load in runner.loads:
        if not found.trains and not load.is_in_burn:
            continue
        for check in load.obstacles():
            obstacles.append(Problem("standard", f"{check.seen}.", check.advice))
    return obstacles


def obstacles_to_soak(
    budget_s: float, cards: int, free_bytes: int, environment: Mapping[str, str]
) -> Iterator[Problem]:
    """Yield what would end a long run early: too little disk space, or Slurm's time limit."""
    needed_bytes = budget_s * cards * _JOURNAL_BYTES_A_CARD_SECOND
    if free_bytes < needed_bytes:
        seen = (
            f"The run's folder has {free_bytes / 1e6:,.0f} MB free, and its journal will take over "
            f"{needed_bytes / 1e6:,.0f} MB."
        )
        yield Problem("standard", seen, "Free some space, or choose a folder with --gpu-out.")
    job_end = environment.get("SLURM_JOB_END_TIME", "")  # in seconds since 1970
    if not job_end.isdecimal():
        return
    left_s = int(job_end) - time.time()
    if 0 < left_s < budget_s:
        seen = f"Slurm will end this job in {left_s / 60:.0f} min, before the run's planned end."
        yield Problem("standard", seen, "Ask Slurm for more time, or shorten the run.")


def framework_problem(rig: Rig, workers: Workers, setup: TrainingSetup) -> Problem | None:
    """Import the framework in a worker, and return why it cannot train; None if it can."""
    cards = ",".join(dut.cuda_id for dut in rig.answering if dut.cuda_id)
    environment = worker_environment(setup) | {"CUDA_VISIBLE_DEVICES": cards}
    name = FRAMEWORK_NAMES[setup.framework]
    worker = workers.start("framework", environment)
    try:
        worker.call(require_cards, setup, timeout_s=_START_FRAMEWORK_S)
    except SoftwareError as error:
        return Problem("standard", f"{name} cannot train here.", str(error))
    except WorkerTimeout:
        return None  # a slow disk is no obstacle
    except WorkerDied as error:
        fix = "TensorFlow's wheels crash on a CPU without AVX: install the `torch` extra there."
        return Problem("standard", f"{name} crashed as it started: {error}.", fix)
    finally:
        workers.end([worker])
    return None


def _obstacles_to_training(rig: Rig, workers: Workers, spec: Spec) -> list[Problem]:
    if not rig.answering:
        return []
    card, wanted = rig.answering[0].card, spec.training.framework
    framework = choose_framework(known(card.capability), wanted)
    if framework is None:
        missing = not_installed(known(card.capability), wanted)
        return [Problem("standard", "No framework can train here.", str(missing))]
    setup = default_setup(card, framework)
    if setup.device == "cpu":  # it needs no card
        return []
    problem = framework_problem(rig, workers, setup)
    if problem is None:
        return []
    return [problem]


def _libraries_found_by_worker(workers: Workers) -> frozenset[str]:
    worker = workers.start("libraries")
    try:
        return worker.call(_loadable_libraries, timeout_s=IMPORT_S)
    except (WorkerError, ImportError):
        return frozenset()
    finally:
        workers.end([worker])


def _loadable_libraries() -> frozenset[str]:
    """Return the names of the NVIDIA libraries that can be loaded. Call it in a worker."""
    from cuda import pathfinder

    found = set()
    for name in LIBRARIES:
        with suppress(RuntimeError, OSError):
            pathfinder.load_nvidia_dynamic_lib(name)
            found.add(name)
    return frozenset(found)
