"""What watching 8 simulated cards costs, as in a soak: readings, live rules and the journal.

python benchmarks/sampling.py
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from pytest_gpuaccept.record.journal import Journal
from pytest_gpuaccept.reports.outputs import Outputs
from pytest_gpuaccept.running.machine.log_watch import LogWatch
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.machine.sampler import Sampler
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

SECONDS = 60


def cpu_s():
    """Of this process and its workers."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(folder):
    recorder = Recorder(journal=Journal(folder))
    recorder.listeners.append(Outputs(folder).add)
    deadlines = Deadlines()
    with closing(Rig(recorder, Workers(folder), deadlines)) as rig:
        Sampler(rig, recorder, deadlines, LogWatch(rig.discovery, recorder)).start()
        rig.claim_all()
        rig.watching = True
        for dut in rig.duts:
            dut.was_loaded = True  # so that its whole state is read too, at the fastest rate
        time.sleep(5)
        before_s, samples = cpu_s(), sum(history.samples for history in rig.histories)
        time.sleep(SECONDS)
        share = (cpu_s() - before_s) / SECONDS
        samples = sum(history.samples for history in rig.histories) - samples
    print(f"SIMULATED: {samples} samples took {share:.2%} of one core (target 2%)")


if __name__ == "__main__":
    if "GPUACCEPT_SIMULATION" not in os.environ:
        simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", "--gpus=8", "--"]
        os.execv(sys.executable, [*simulate, sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name))
