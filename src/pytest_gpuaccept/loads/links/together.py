"""Runs a job in one process that holds all of the cards."""

from typing import TypeVar

from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.protocols import DutView, RecorderView, RunView
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import Absent, known

T = TypeVar("T")

_ALONE = Absent("unsupported", "There is no other card to work with")


def run_together(
    runner: RunView, recorder: RecorderView, job: Job[T]
) -> tuple[list[DutView], list[T], Check | None]:
    """Run the job in one worker on all ready cards. If one drops out, the others start again.

    Return those cards, the results, and the check that says why the job failed, or None. Cards in
    MIG mode take no part, and the job does not run with fewer than two cards. Its checks are
    recorded as not available for the cards that are left out.
    """
    while True:
        duts = [x for x in runner.ready if not known(x.card.mig_enabled)]
        results: list[T] = []
        if len(duts) < 2:
            duts, trouble = [], None
            break
        recorder.step(job.name, tuple(dut.index for dut in duts))
        trouble = runner.run(duts, job, (), results.append)
        if not trouble or set(duts) <= set(runner.ready):
            break
    left_out = [dut for dut in runner.ready if dut not in duts]
    if left_out:
        _record_unmeasured(runner, job.checks, left_out)
    return duts, results, trouble


def _record_unmeasured(runner: RunView, names: tuple[str, ...], duts: list[DutView]) -> None:
    """Record that these checks were not made: on each card, or once if they are the machine's."""
    for name in names:
        check = unmeasured(name, _ALONE)
        if CATALOGUE[name].per == "gpu":
            for dut in duts:
                runner.record(check, dut)
        else:
            runner.record(check, None)
