"""The load that trains ResNet-50, and the functions that its worker processes run.

Importing this is cheap: PyTorch or TensorFlow is imported only when a function is called.
TensorFlow never gives a card's memory back, so close the worker once it has trained.
"""

from collections.abc import Generator

from .results import Learning, Refusal, Smoke, TimedStep, Window
from .setup import Framework, TrainingSetup


def warm_up(framework: Framework) -> None:
    """Import the framework, which takes seconds, without touching CUDA."""
    from .backend import load_backend

    load_backend(framework)


def smoke_test(setup: TrainingSetup) -> Smoke:
    """Check that the framework computes on the card, by multiplying a matrix by its inverse.

    Raise SoftwareError if it cannot use the card.
    """
    from . import loop

    return loop.smoke_test(setup)


def train(
    setup: TrainingSetup, prove_learning: bool
) -> Generator[Learning | Window | Refusal, None, None]:
    """Train ResNet-50 without end, under PyTorch or TensorFlow, and yield its speed each second.

    Each speed comes as a Window. With `prove_learning`, the losses of the first steps come first,
    as a Learning. If TensorFlow refuses to train deterministically, only a Refusal is yielded,
    since determinism cannot be turned off again in that process.
    """
    from . import loop

    yield from loop.train(setup, prove_learning)


def time_steps(
    setup: TrainingSetup, warm_up_steps: int, steps: int
) -> Generator[TimedStep | Window, None, None]:
    """Train, and yield the time of each step as tf_cnn_benchmarks does, then a Window of all."""
    from . import loop

    yield from loop.time_steps(setup, warm_up_steps, steps)
