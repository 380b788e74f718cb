"""ResNet-50 training. Importing this is cheap: a framework loads only in the worker that calls.

TensorFlow never gives a card's memory back, so close the worker once it has trained.
"""

from collections.abc import Generator

from .resnet.environment import worker_environment
from .resnet.failures import not_installed
from .resnet.results import Learning, Smoke, Step, Window
from .resnet.setup import (
    FRAMEWORK_NAMES,
    DataFormat,
    Framework,
    Precision,
    TrainingSetup,
    choose_framework,
    default_setup,
    for_this_machine,
)

__all__ = [
    "FRAMEWORK_NAMES",
    "DataFormat",
    "Framework",
    "Learning",
    "Precision",
    "Smoke",
    "Step",
    "TrainingSetup",
    "Window",
    "choose_framework",
    "default_setup",
    "for_this_machine",
    "not_installed",
    "smoke_test",
    "time_steps",
    "train",
    "warm_up",
    "worker_environment",
]


def warm_up(framework: Framework) -> None:
    """Import the framework, which takes seconds, without touching CUDA."""
    from .resnet.backend import load_backend

    load_backend(framework)


def smoke_test(setup: TrainingSetup) -> Smoke:
    """Multiply a matrix by its inverse. SoftwareError where the framework cannot use the card."""
    from .resnet import loop

    return loop.smoke_test(setup)


def train(setup: TrainingSetup, prove_learning: bool) -> Generator[Learning | Window, None, None]:
    """Train without end: first a Learning if asked, then a Window about each second."""
    from .resnet import loop

    yield from loop.train(setup, prove_learning)


def time_steps(
    setup: TrainingSetup, warm_up_steps: int, steps: int
) -> Generator[Step | Window, None, None]:
    """Wait for and time each step, as tf_cnn_benchmarks does; a Window sums them up at the end."""
    from .resnet import loop

    yield from loop.time_steps(setup, warm_up_steps, steps)
