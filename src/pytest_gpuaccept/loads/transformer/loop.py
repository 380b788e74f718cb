"""Trains and times the largest transformer that fits in the card's memory."""

import time
from collections.abc import Generator
from typing import Any

import torch

from pytest_gpuaccept.loads.training.failures import explain, is_out_of_memory
from pytest_gpuaccept.loads.training.loop import WINDOW_S, release_memory, windows
from pytest_gpuaccept.loads.training.replay import Replay
from pytest_gpuaccept.loads.training.with_torch import devices_for, versions

from . import DecoderSetup, DecoderWindow
from .decoder import Decoder
from .shape import ON_CPU, DecoderShape, shape_for

_TRIAL_STEPS = 2  # the second shows that the allocator's blocks can be used again
_UNIFIED_MEMORY_SHARE = 0.25  # the host needs the rest, and kills a process that takes too much


def train(setup: DecoderSetup, steps: int | None) -> Generator[DecoderWindow, None, None]:
    """Train the largest transformer that fits, and yield each timed stretch."""
    run = None
    try:
        run = _largest_that_fits(setup)
        if steps is None:
            timings = windows(run.timed, 1, WINDOW_S[setup.device])
        else:
            timings = ((1, *run.timed(1)) for _ in range(steps))
        for timing in timings:
            yield run.window(*timing)
    except Exception as error:
        raise explain(error, setup.framework, has_trained=run is not None) from error
    finally:
        if run:
            run.close()
        release_memory("torch")


class _DecoderRun:
    """A transformer whose trial steps have succeeded, ready to be timed."""

    def __init__(self, setup: DecoderSetup, shape: DecoderShape, device: Any, shrunk: bool) -> None:
        self._shape, self._is_shrunk = shape, shrunk
        self._decoder = Decoder(shape, device, checked=bool(setup.replay))
        self._replay = setup.replay and Replay(self._decoder, setup.replay, _TRIAL_STEPS)
        if not self._replay:
            self.timed(_TRIAL_STEPS)
        self._versions = versions()

    def close(self) -> None:
        del self._decoder, self._replay

    def timed(self, steps: int) -> tuple[float, float]:
        started = time.perf_counter()
        if self._replay:
            self._replay.train(steps)
        else:
            for _ in range(steps):
                self._decoder.step()
        loss = self._decoder.loss()  # reading it waits for the card
        return time.perf_counter() - started, loss

    def window(self, steps: int, seconds: float, loss: float) -> DecoderWindow:
        replayed = self._replay.report() if self._replay else None
        return DecoderWindow(
            shape=self._shape,
            steps=steps,
            seconds=seconds,
            loss=loss,
            is_shrunk=self._is_shrunk,
            versions=self._versions,
            replayed=replayed,
        )


def _largest_that_fits(setup: DecoderSetup) -> _DecoderRun:
    [device] = devices_for(setup.framework)
    shape = first = setup.shape or _shape_on(device)
    while True:
        try:
            return _DecoderRun(setup, shape, device, shape != first)
        except Exception as error:
            smaller = shape.smaller()
            if not is_out_of_memory(error) or smaller is None:
                raise
        release_memory("torch")  # only now: the error's traceback held the decoder
        shape = smaller


def _shape_on(device: Any) -> DecoderShape:
    """Return the transformer's size for this device, by the memory that CUDA reports.

    For a MIG instance, that is less than the whole card's.
    """
    if device.type == "cpu":
        return ON_CPU
    card = torch.cuda.get_device_properties(device)
    share = _UNIFIED_MEMORY_SHARE if card.is_integrated else 1
    return shape_for(card.name, (card.major, card.minor), int(card.total_memory * share))
