"""`gpuaccept bench --model=transformer`: one card's training speed in tokens/sec.

The model is the decoder that the acceptance tests train.
"""

import math
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from pytest_gpuaccept.loads import transformer
from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.loads.job import command_job
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.failures import not_installed
from pytest_gpuaccept.loads.training.setup import choose_framework
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.standalone import results_or_error

from . import printout
from .replay import ReplayFollower
from .request import Request


def transformer_lines(runner: Runner, duts: list[Dut], request: Request) -> Iterator[str]:
    """Train the transformer, and yield the lines to print: its progress, then its tokens/sec."""
    if choose_framework(None, "torch") is None:
        raise not_installed(None, "torch")
    device = "cpu" if is_simulation() else request.device
    setup = transformer.DecoderSetup(device=device)
    if request.replay_seed is not None:
        plan = replace(transformer.PLAN, seed=request.replay_seed, cycles_a_seed=None)
        setup = replace(setup, replay=plan)
    if is_simulation():
        yield "SIMULATED: no GPU trains, so no figure below is a card's"
    warm_up = request.num_warmup_batches
    follower = ReplayFollower([x.card.label for x in duts] or ["the CPU"])
    job = command_job(transformer.train, worker_environment(setup.framework))
    steps, seconds = warm_up + request.num_batches, 0.0
    with closing(results_or_error(runner, duts, job, setup, steps)) as windows:
        for number, window in enumerate(windows, 1 - warm_up):
            yield from follower.add(window.replayed)
            if not math.isfinite(window.loss):
                raise CudaError(f"the loss is {window.loss}")
            if number == 1:
                yield f"{'PyTorch:':13}{window.versions['torch']}"
                yield f"{'Model:':13}transformer, {window.shape.variant}"
                yield "Step\tTokens/sec\tloss"
            if number >= 1:
                seconds += window.seconds
                speed = number * window.shape.tokens / seconds
                if number == 1 or number % request.display_every == 0:
                    yield f"{number}\ttokens/sec: {speed:.1f}\t{window.loss:.3f}"
    yield from follower.closing_lines()
    total = f"total tokens/sec: {speed:.2f} ({window.shape.tflops(speed):.4g} TFLOPS)"
    if is_simulation():
        total += "  SIMULATED"
    yield from (printout.RULE, total, printout.RULE)
