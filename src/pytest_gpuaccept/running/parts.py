"""Builds the kernel log watch, sampler, runner and checker for a set of cards, and links them."""

from dataclasses import dataclass

from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.check import Tier

from .checker import Checker
from .jobs.runner import Runner
from .machine.log_watch import LogWatch
from .machine.rig import Rig
from .machine.sampler import Sampler
from .processes.deadlines import Deadlines
from .processes.workers import Workers
from .recorder import Recorder


@dataclass(frozen=True)
class Parts:
    """The cards under test (the rig), with the objects that monitor, load and check them."""

    rig: Rig
    kernel_log: LogWatch
    sampler: Sampler
    runner: Runner
    checker: Checker


def start_parts(
    rig: Rig,
    recorder: Recorder,
    workers: Workers,
    deadlines: Deadlines,
    last_tier: Tier = "soak",
    *,
    packing_list: PackingList | None = None,
    capture: Capture | None = None,
) -> Parts:
    """Build the kernel log watch, sampler, runner and checker for the rig, and start sampling.

    The sampling goes on until the rig is closed.
    """
    kernel_log = LogWatch(rig.discovery, recorder)
    sampler = Sampler(rig, recorder, deadlines, kernel_log)
    runner = Runner(rig, recorder, workers, deadlines, sampler, last_tier)
    sampler.start()
    checker = Checker(rig, runner, recorder, deadlines, sampler, kernel_log, packing_list, capture)
    return Parts(rig, kernel_log, sampler, runner, checker)
