"""Replayed training on the CPU: what it catches, its false alarms, and what it costs.

python benchmarks/replay.py catches    # 100 planted bits, and 1,000 clean cycles
python benchmarks/replay.py speed      # checked against unchecked; use an idle machine
"""

import argparse
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.setup import ReplayPlan, TrainingSetup
from pytest_gpuaccept.running.processes.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.replay_trials import CYCLE_STEPS, clean_cycles, planted_faults, small_setup

TARGET = 0.97
_TIMEOUT_S = 7200


def _worker(setup: TrainingSetup, threads: int | None) -> Worker:
    limits = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    environment = dict.fromkeys(limits if threads else (), str(threads))
    return Worker(setup.framework, environment=worker_environment(setup) | environment)


def catches(framework: str, options: argparse.Namespace) -> bool:
    setup = small_setup(framework)
    with closing(_worker(setup, options.threads)) as worker:
        tries = worker.call(planted_faults, setup, options.tries, timeout_s=_TIMEOUT_S)
        caught = sum(planted == found for planted, found in tries)
        print(f"{framework}: {caught} of {len(tries)} caught at the step and replica", flush=True)
        clean = worker.call(clean_cycles, setup, options.cycles, timeout_s=_TIMEOUT_S)
    steps = f"{clean.verified} of {options.cycles * CYCLE_STEPS} steps verified"
    print(f"{framework}: {len(clean.differences)} alarms in {options.cycles} cycles; {steps}")
    return caught == len(tries) and not clean.differences


def _time_steps(setup: TrainingSetup):
    """Yield the processor's seconds for each step, which other work disturbs less than a clock."""
    from pytest_gpuaccept.loads.training.loop import _ResNetRun

    run = _ResNetRun(setup)
    while True:
        started = time.process_time()
        run.timed(1)
        yield time.process_time() - started


def _next_step(setup: TrainingSetup) -> float:
    return next(vars(sys).setdefault("benchmarked_steps", _time_steps(setup)))


def speed(framework: str, options: argparse.Namespace) -> bool:
    """Give each side a process, since determinism is global, and take their steps in turn."""
    checked = TrainingSetup(
        framework=framework, device="cpu", batch_size=options.batch, replay=ReplayPlan()
    )
    setups = checked, replace(checked, replay=None)
    workers = [_worker(setup, options.threads) for setup in setups]
    seconds = [], []
    try:
        for turn in range(1 + options.steps):
            order = (0, 1) if turn % 2 else (1, 0)
            for side in order:
                seconds[side].append(
                    workers[side].call(_next_step, setups[side], timeout_s=_TIMEOUT_S)
                )
    finally:
        for worker in workers:
            worker.close()
    ours, theirs = (side[1:] for side in seconds)
    low, _, high = statistics.quantiles(b / a for a, b in zip(ours, theirs, strict=True))
    ratio = sum(theirs) / sum(ours)
    spread = f"quartiles of single steps {low:.3f} to {high:.3f}"
    print(f"{checked.variant}: {ratio:.3f} of unchecked ({spread}); target {TARGET}", flush=True)
    return ratio >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("catches", "speed"))
    parser.add_argument("--framework", choices=("torch", "tensorflow"), help="default: both")
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=8, help="for the speed, at 224 px")
    parser.add_argument("--steps", type=int, default=10, help="for the speed: one cycle")
    parser.add_argument("--threads", type=int, help="default: the framework's choice")
    options = parser.parse_args()
    measure = catches if options.what == "catches" else speed
    frameworks = [options.framework] if options.framework else ["torch", "tensorflow"]
    return 0 if all([measure(framework, options) for framework in frameworks]) else 1  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
