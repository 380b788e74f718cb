"""Claims and monitors cards for commands that load them outside pytest, as a run would."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Driver

from .jobs.runner import Runner
from .machine.dut import Dut
from .machine.log_watch import LogWatch
from .machine.rig import Rig
from .machine.sampler import Sampler
from .processes.deadlines import Deadlines
from .processes.worker import WorkerDied, WorkerError
from .processes.workers import Workers
from .recorder import Recorder

T = TypeVar("T")

_NO_CARDS = Capture(driver=Driver(), cards=(), states=(), kernel_events=(), notes=())
_LOG_LINES = 8


@contextmanager
def open_cards(
    select: str | None = None,
    count: int | None = None,
    logs: Path | None = None,
    *,
    skip_lost: bool = False,
) -> Iterator[tuple[Rig, Runner]]:
    """Claim the selected cards, or the first `count` of them, and yield a Rig and a Runner.

    With `count=0`, the driver is not called, and the runner can run jobs only on the host.
    """
    capture = _NO_CARDS if count == 0 else None
    with tempfile.TemporaryDirectory(prefix="gpuaccept-") as scratch:
        recorder, workers, deadlines = Recorder(), Workers(logs or Path(scratch)), Deadlines()
        with closing(Rig(recorder, workers, deadlines, select=select, capture=capture)) as rig:
            if count != 0:
                _keep_first(rig, count)
            sampler = Sampler(rig, recorder, deadlines, LogWatch(rig.discovery, recorder))
            runner = Runner(rig, recorder, workers, deadlines, sampler)
            sampler.start()
            if count != 0:
                _claim(rig, skip_lost)
            yield rig, runner


def why_stopped(duts: list[Dut]) -> str:
    """Return why one of these cards can no longer be loaded, or "" if all of them can."""
    stopped = (x for x in duts if not x.is_loadable)
    return next((f"{x.card.label}: {x.set_aside or x.unreachable}" for x in stopped), "")


def results_or_error(
    runner: Runner, duts: list[Dut], job: Job[T], *args: object
) -> Generator[T, None, None]:
    """Yield a job's results. If its worker is ended, raise an error that tells the user why."""
    try:
        yield from runner.stream(duts, job, args)
    except WorkerError as error:
        reason = why_stopped(duts)
        if reason:
            raise WorkerDied(reason) from error
        if not isinstance(error, WorkerDied):
            raise
        log = runner.log_of(job)
        last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        raise WorkerDied("\n".join([str(error).partition("; see ")[0], *last_lines])) from error
    finally:
        runner.release(duts)


def _keep_first(rig: Rig, count: int | None) -> None:
    """Leave the rig with its first `count` cards, or all of them. Refuse if it has too few."""
    driver = rig.driver_check
    if driver.outcome != "pass":
        raise InputError(f"{driver.seen}. {driver.advice}")
    if len(rig.duts) < (count or 1):
        raise InputError(
            f"{count or 1} cards are needed, and the number visible is {len(rig.duts)}."
        )
    del rig.duts[count or len(rig.duts) :]
    for dut in rig.duts:
        dut.begin_job(foreign=True)  # a command's processes are no strangers


def _claim(rig: Rig, skip_lost: bool) -> None:
    rig.claim_all()
    needed = rig.answering if skip_lost else rig.duts
    reason = why_stopped(needed)
    if reason:
        raise InputError(f"no load was started. {reason}.")
