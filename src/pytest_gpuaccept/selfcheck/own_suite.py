"""`gpuaccept hardware-check`: steps that try out `gpu.time` and the choice of a test's card.

Both are features for users' own tests, and rest on assumptions about CUDA and the frameworks.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from defusedxml import ElementTree

from pytest_gpuaccept.running.own_code.driver import StartedCuda
from pytest_gpuaccept.running.own_code.timing import CONTEXT_EVENTS_SINCE, time_function

from .steps import StepCheck, StepInput, holds, not_measured
from .torch_peers import lack_of_peer

_MOST_COPIED_BYTES = 1 << 30
_MOST_DIFFERENCE = 0.05
_CALLS, _ROUNDS = 10, 5

# One function queues work on a side stream, and the other times it in ms by CUDA events.
Timed = tuple[Callable[[], object], Callable[[], float]]


def own_timer(_: StepInput) -> StepCheck:
    """Check that `gpu.time` agrees with numba's and PyTorch's events, for work on a side stream."""
    peers = {"numba": _copy_by_numba}
    if not lack_of_peer("torch", "cuda"):
        peers["torch"] = _product_by_torch
    ratios, clocks = {}, set()
    for name, prepare in peers.items():
        work, their_ms = prepare()
        timing = time_function(work)
        ratios[name] = timing.median_ms / median(their_ms() for _ in range(_ROUNDS))
        clocks.add(timing.clock)
    cuda = StartedCuda.find()
    assert cuda is not None
    agrees = all(abs(ratio - 1) <= _MOST_DIFFERENCE for ratio in ratios.values())
    seen = ", ".join(f"{ratio:.3f} of {name}'s time" for name, ratio in ratios.items())
    if "host" in clocks and cuda.version >= CONTEXT_EVENTS_SINCE:
        return holds(
            False, f"the driver refused to record context-wide CUDA events; {seen}", **ratios
        )
    return holds(agrees, f"by {clocks.pop()} clock: {seen}", **ratios)


def _time_by_events(work: Callable[[], object], stream: Any, start: Any, end: Any) -> float:
    """Return the mean time of a call in ms. numba's and PyTorch's events have the same methods."""
    start.record(stream)
    for _ in range(_CALLS):
        work()
    end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end)) / _CALLS


def _copy_by_numba() -> Timed:
    from numba import cuda

    size = min(cuda.current_context().get_memory_info().free // 8, _MOST_COPIED_BYTES)
    source, target = (cuda.device_array(size, "uint8") for _ in range(2))
    stream, start, end = cuda.stream(), cuda.event(), cuda.event()

    def work() -> None:
        target.copy_to_device(source, stream)

    return work, partial(_time_by_events, work, stream, start, end)


def _product_by_torch() -> Timed:
    import torch

    matrix = torch.randn(4096, 4096, device="cuda")
    stream = torch.cuda.Stream()  # which the default stream does not wait for
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()

    def work() -> None:
        with torch.cuda.stream(stream):
            torch.matmul(matrix, matrix)

    return work, partial(_time_by_events, work, stream, start, end)


def direct_launch(given: StepInput) -> StepCheck:
    """Check that an array which a test makes in pytest's own process lands on the test's card."""
    report = given.folder / "direct-launch.xml"
    tests = Path(__file__).with_name("direct_launch_tests.py")
    options = [
        "-c",
        os.devnull,
        "--noconftest",
        "-p",
        "no:cacheprovider",
        "--import-mode=importlib",
    ]
    command = [sys.executable, "-m", "pytest", *options, f"--junitxml={report}", str(tests)]
    code = subprocess.call(command, cwd=given.folder, env={**os.environ, "PYTEST_ADDOPTS": ""})
    if code != 0:
        return holds(False, f"pytest gave exit code {code}; see logs/direct-launch.log")
    cases = ElementTree.parse(report).iter("testcase")
    passed = [case.get("name", "") for case in cases if case.find("skipped") is None]
    libraries = [name for name in ("numba", "torch", "cupy") if any(name in x for x in passed)]
    seen = f"{len(passed)} tests under {' and '.join(libraries) or 'no library'} used their card"
    if len(given.cards) < 2 or not passed:
        return not_measured(f"{seen}, but it takes a second card to detect use of the wrong one")
    return holds(True, seen)
