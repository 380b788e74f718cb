"""Runs and times a Trainer, the same way for PyTorch and TensorFlow."""

import gc
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import structs

from pytest_gpuaccept.loads.errors import SoftwareError

from .backend import load_backend
from .failures import cause_of, explain, may_fit_if_smaller, refuses_determinism
from .network import Layers, first_weights
from .replay import Replay
from .results import Learning, Refusal, Replayed, Smoke, TimedStep, Window
from .setup import Framework, TrainingSetup

_SMOKE_SIZE = 256
_SMOKE_TOLERANCE = 5e-3  # from Ampere on, float32 products are TF32, with 10 bits of mantissa
_LEARNING_STEPS = 10
_TRIAL_STEPS = {"gpu": 3, "cpu": 1}  # a batch that only just fits a card may fail after the first
_WARM_UP_STEPS = {"gpu": 10, "cpu": 1}
WINDOW_S = {"gpu": 1.0, "cpu": 0.1}  # only a simulated card is timed in windows on the CPU
# Once the batch is learnt by heart, gradients vanish and the card draws less power. Starting
# again also keeps a run of days to ground that its first minute has covered.
_RESTART_STEPS = 200  # a replay has shorter cycles of its own
# Cards of different generations may round the same update differently.
_AGREEMENT = 1e-4


def smoke_test(setup: TrainingSetup) -> Smoke:
    """Multiply a matrix by its inverse in the framework, and return the error and the device."""
    backend = load_backend(setup.framework)
    identity = np.eye(_SMOKE_SIZE, dtype=np.float32)
    noise = np.random.default_rng(0).standard_normal(identity.shape, np.float32)
    well_conditioned = identity + noise / (4 * math.sqrt(_SMOKE_SIZE))
    try:
        product = backend.times_inverse(setup, well_conditioned)
        return Smoke(
            device=product.device,
            on_card=product.on_card,
            error=float(np.abs(product.values - identity).max()),
            tolerance=_SMOKE_TOLERANCE,
            versions=backend.versions(),
        )
    except Exception as error:
        raise explain(error, setup, has_trained=False) from error


def train(
    setup: TrainingSetup, prove_learning: bool
) -> Generator[Learning | Window | Refusal, None, None]:
    """Train ResNet-50 without end, and yield each timed stretch."""
    has_begun = False
    try:
        with _training(setup) as run:
            has_begun = True
            if prove_learning:
                yield run.learn()
            for timing in windows(run.timed, _WARM_UP_STEPS[setup.device], WINDOW_S[setup.device]):
                yield run.window(*timing)
    except SoftwareError as error:
        cause = error.__cause__ or error
        if has_begun or not setup.replay or not refuses_determinism(cause):
            raise
        yield Refusal(cause_of(cause))  # the run tries again, unchecked


def windows(
    timed: Callable[[int], tuple[float, float]], warm_up_steps: int, window_s: float
) -> Iterator[tuple[int, float, float]]:
    """Warm up, then yield the steps, seconds and last loss of each window, without end."""
    steps, (seconds, _) = warm_up_steps, timed(warm_up_steps)
    while True:
        steps = max(1, round(steps * window_s / seconds))
        seconds, loss = timed(steps)
        yield steps, seconds, loss


def time_steps(
    setup: TrainingSetup, warm_up_steps: int, steps: int
) -> Generator[TimedStep | Window, None, None]:
    """Train for a number of steps. Yield each step's time, and then a Window of them all."""
    total_s, loss = 0.0, math.nan
    with _training(setup) as run:
        for number in range(1 - warm_up_steps, steps + 1):
            seconds, loss = run.timed(1)
            total_s += seconds if number > 0 else 0
            yield TimedStep(
                number=number,
                seconds=seconds,
                loss=loss,
                batch_size=run.setup.batch_size,
                replayed=run.replayed(),
            )
        yield run.window(steps, total_s, loss)


class _ResNetRun:
    """A ResNet-50 trainer whose trial steps have succeeded, ready to be timed."""

    def __init__(self, setup: TrainingSetup) -> None:
        self.setup = setup
        weights = first_weights(Layers(setup.blocks))
        self.trainer = load_backend(setup.framework).trainer(setup, weights)
        self._steps_since_restart, self._replicas_diverged = 0, False
        trial_steps = _TRIAL_STEPS[setup.device]
        self._replay = setup.replay and Replay(
            self.trainer, setup.replay, trial_steps, self._compare_replicas
        )
        self._first_losses: list[float] = []
        if self._replay:
            self.trainer.reset_memory_peaks()
        else:
            self._first_losses = self._losses(trial_steps)

    def close(self) -> None:
        del self.trainer, self._replay

    def replayed(self) -> Replayed | None:
        if not self._replay:
            return None
        near_limit = self.trainer.near_memory_limit()
        return structs.replace(self._replay.report(), near_memory_limit=near_limit)

    def learn(self) -> Learning:
        rest = self._losses(_LEARNING_STEPS - len(self._first_losses))
        return Learning((*self._first_losses, *rest))

    def timed(self, steps: int) -> tuple[float, float]:
        """Train for some steps. Return the seconds taken, and the total loss after them."""
        if not self._replay and self._steps_since_restart >= _RESTART_STEPS:
            self.trainer.restart()
            self._steps_since_restart = 0
        self._steps_since_restart += steps
        started = time.perf_counter()
        self._step(steps)
        # Only reading a value back waits for the cards, so it comes before the clock stops.
        loss = self.trainer.loss() + self.setup.weight_decay * self.trainer.squared_kernels() / 2
        return time.perf_counter() - started, loss

    def window(self, steps: int, seconds: float, loss: float) -> Window:
        if self.setup.replicas > 1:
            self._compare_replicas()
        return Window(
            images_per_s=steps * self.setup.batch_size * self.setup.replicas / seconds,
            steps=steps,
            seconds=seconds,
            loss=loss,
            batch_size=self.setup.batch_size,
            on_card=self.trainer.on_card(),
            replicas_agree=not self._replicas_diverged,
            notes=tuple(dict.fromkeys(self.trainer.notes)),
            replayed=self.replayed(),
        )

    def _step(self, steps: int) -> None:
        if self._replay:
            self._replay.train(steps)
        else:
            for _ in range(steps):
                self.trainer.step()

    def _losses(self, steps: int) -> list[float]:
        losses = []
        for _ in range(steps):
            self._step(1)
            losses.append(self.trainer.loss())
        return losses

    def _compare_replicas(self) -> None:
        """Note whether the replicas' weights have diverged, before a restart hides it."""
        first, *others = self.trainer.row_sums()
        alike = (np.allclose(first, x, rtol=0, atol=_AGREEMENT, equal_nan=True) for x in others)
        self._replicas_diverged |= not all(alike)


@contextmanager
def _training(setup: TrainingSetup) -> Iterator[_ResNetRun]:
    run = _largest_that_fits(setup)
    try:
        yield run
    except Exception as error:
        raise explain(error, setup, has_trained=True) from error
    finally:
        run.close()
        release_memory(setup.framework)


def _largest_that_fits(setup: TrainingSetup) -> _ResNetRun:
    while True:
        try:
            return _ResNetRun(setup)
        except Exception as error:
            if setup.batch_size < 4 or not may_fit_if_smaller(error):
                raise explain(error, setup, has_trained=False) from error
        release_memory(setup.framework)  # only now: the error's traceback held the trainer
        setup = structs.replace(setup, batch_size=setup.batch_size // 2)


def release_memory(framework: Framework) -> None:
    gc.collect()
    load_backend(framework).release_memory()
