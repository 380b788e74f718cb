"""Runs jobs on the host's cores and disks while the cards work."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.on_host import why_it_ended
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.child import results_of
from pytest_gpuaccept.running.processes.worker import Worker, WorkerDied
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

T = TypeVar("T")

_SILENT_S = 3600.0  # a job that gives way to all other work may get no turn for long
_LAST_RESULT_S = 5.0


@contextmanager
def beside(
    rig: Rig,
    recorder: Recorder,
    workers: Workers,
    job: Job[T],
    args: tuple[object, ...],
    on_result: Callable[[T], object],
    copies: int = 1,
) -> Iterator[list[str]]:
    """Run copies of a job on the host, at the lowest priority, until the block ends.

    Yield a list that collects the reason for each copy that fails.
    """
    errors: list[str] = []
    ending = threading.Event()

    def follow(worker: Worker) -> None:
        try:
            _give_way(worker)
            for result in worker.stream(results_of, job.work, *args, timeout_s=_SILENT_S):
                on_result(result)
        except Exception as error:
            if not ending.is_set() and not rig.closing.is_set():
                errors.append(why_it_ended(job, error))
                recorder.not_tested(f"{job.name}, for part of the soak. {errors[-1]}")
                if isinstance(error, WorkerDied):  # as by SIGBUS, from memory that has failed
                    rig.record(Check(name=job.checks[0], outcome="not-run", seen=errors[-1]), None)
        finally:
            worker.kill()

    started = [workers.start(job.role.name, job.role.environment) for _ in range(copies)]
    followers = [in_background(follow, worker) for worker in started]
    try:
        yield errors
    finally:
        ending.set()
        workers.end(started)
        wait(followers, _LAST_RESULT_S)


def _give_way(worker: Worker) -> None:
    os.setpriority(os.PRIO_PROCESS, worker.pid, 19)
    with suppress(OSError):  # where Linux shares time among sessions, only this one counts
        Path(f"/proc/{worker.pid}/autogroup").write_text("10")  # at 19 it is slow to die
