"""Defines the job that trains ResNet-50, and the kind of worker that runs it."""

from __future__ import annotations

import math
from functools import partial

from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.loads.protocols import RecorderView

from . import train, warm_up
from .environment import worker_environment
from .results import Learning, Refusal, Smoke, Window
from .setup import FRAMEWORK_NAMES, TrainingSetup

Report = Smoke | Learning | Window | Refusal

_DETERMINISTIC_TENSORFLOW = "tensorflow-replay"
ROLE_NAMES = (*FRAMEWORK_NAMES, _DETERMINISTIC_TENSORFLOW)
_SETTLING_S = 2.0


def role_for(setup: TrainingSetup) -> Role:
    """Return the kind of worker process that trains with this setup.

    On a GPU, TensorFlow needs separate processes for timing and for deterministic replay. A process
    keeps the algorithms that it autotuned, and cannot turn determinism off again.
    """
    name: str = setup.framework
    if setup.framework == "tensorflow" and setup.replay and setup.device == "gpu":
        name = _DETERMINISTIC_TENSORFLOW
    return Role(name, worker_environment(setup), partial(warm_up, setup.framework))


def training_job(setup: TrainingSetup, checks: tuple[str, ...]) -> Job[Report]:
    """Return the job that trains ResNet-50 in a supervised worker.

    It gets a long time to start, since compiling and tuning can take minutes, above all from PTX.
    """
    is_replicated = setup.replicas > 1
    if is_replicated:
        # By the time that cards train together, each has shown that its code compiles.
        name, may_start_in_s = "Replicated training", 0.0
    else:
        name, may_start_in_s = "Training", math.inf
    return Job(
        name,
        train,
        checks,
        role_for(setup),
        "training",
        timeout_s=180,
        start_s=900,
        may_start_in_s=may_start_in_s,
        optional=is_replicated,
        # A healthy card's clock depends on all of these.
        variant=f"{setup.variant}, {setup.replicas} cards, replayed: {bool(setup.replay)}",
    )


def was_suspended(recorder: RecorderView, window_s: float) -> bool:
    """Say whether the run was suspended in or just before the last `window_s` seconds.

    A speed that was timed over those seconds is then not valid.
    """
    return recorder.had_gap_within(window_s + _SETTLING_S)
