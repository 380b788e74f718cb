"""`gpuaccept hardware-check`: runs each step in a fresh worker, within the command's time limit."""

import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module

from msgspec import structs

from pytest_gpuaccept.loads.cuda.failures import translated
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.setup import default_setup
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.worker import WorkerError, WorkerTimeout
from pytest_gpuaccept.running.standalone import open_cards, why_stopped

from .steps import DeclaredStep, StepCheck, StepInput, holds

# Together with starting and the archive, these keep the usual check under 8 minutes.
_STEPS_BUDGET_S = 250
_RUNS_OVERRUN_S = 30
_LEAST_TIME_S = 5


def run_steps(
    rig: Rig, runner: Runner, steps: Sequence[DeclaredStep], given: StepInput, patience: float = 1
) -> Iterator[StepCheck]:
    """Run the steps in order and yield each one's check, going on past any failure.

    The time limits are multiplied by `patience`, and by `given.round_s`, the seconds of one round
    of a speed comparison, if that is above 1.
    """
    stretch, duts = patience * max(1, given.round_s), rig.duts
    ends = time.monotonic() + stretch * _STEPS_BUDGET_S
    runs_end = ends + 60 * (given.soak_minutes + given.burn_minutes) + patience * _RUNS_OVERRUN_S
    for step in steps:
        started = time.monotonic()
        due_s, left_s = stretch * step.deadline_s, ends - started
        its_input = given
        if not step.all_cards:
            its_input = replace(given, cards=given.cards[:1])
        reason = why_stopped(duts)
        if reason:
            check = StepCheck(outcome="not-run", seen=reason)
        elif step.is_soak:
            rig.close()  # a run locks and watches the cards itself
            soak_s = max(runs_end - started, patience * _LEAST_TIME_S)
            visible = {"CUDA_VISIBLE_DEVICES": ",".join(str(x.cuda_id) for x in duts)}
            with open_cards(count=0, logs=given.folder / "logs") as (_, on_host):
                check = _attempt(on_host, [], step, its_input, visible, soak_s, hurried=True)
        elif left_s < _LEAST_TIME_S:
            check = _out_of_time(step)
        else:
            extra = {}
            if step.trains:
                extra = worker_environment(default_setup(given.cards[0], "torch"))
            check = _attempt(
                runner, duts, step, its_input, extra, min(due_s, left_s), left_s < due_s
            )
        yield structs.replace(check, name=step.name, seconds=time.monotonic() - started)


def _attempt(
    runner: Runner,
    selected: list[Dut],
    step: DeclaredStep,
    given: StepInput,
    environment: dict[str, str],
    deadline_s: float,
    hurried: bool,
) -> StepCheck:
    """Run one step in a new worker, on the first `len(given.cards)` of the `selected` cards.

    `hurried` says that the step has less than its usual time, so a timeout does not fail it.
    """
    duts, role = selected[: len(given.cards)], Role(step.name, environment)
    job = Job[StepCheck](step.name, _perform, (), role, "foreign", deadline_s, start_s=0)
    try:
        [check] = runner.stream(duts, job, (step, given))
    except SoftwareError as error:
        check = StepCheck(outcome="not-run", seen=str(error))
    except WorkerError as error:
        check = holds(False, str(error))
        if hurried and isinstance(error, WorkerTimeout):
            check = _out_of_time(step)
    runner.release(duts)
    reason = why_stopped(selected)
    if reason:
        return holds(False, reason)
    return check


def _out_of_time(step: DeclaredStep) -> StepCheck:
    seen = f"the time ran out; try --only={step.name} or --patience=2"
    return StepCheck(outcome="not-run", seen=seen)


def _perform(step: DeclaredStep, given: StepInput) -> StepCheck:
    """Call the step's function in the worker, whose output goes to the step's log."""
    try:
        with translated():
            module = import_module(f"{__package__}.{step.module}")
        check: StepCheck = getattr(module, step.function)(given)
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, SoftwareError):
            raise
        return holds(False, f"{type(error).__name__}: {error}")
    return check
