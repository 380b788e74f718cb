"""Measures how long a job queued and set up before its cards did any work (time to ready)."""

import math
from collections.abc import Iterator

from msgspec import Struct

from pytest_gpuaccept.fleet.jobs.script import Receipt
from pytest_gpuaccept.fleet.jobs.state import Attempt, ReadyLimits
from pytest_gpuaccept.record.check import Check, Limit, judge
from pytest_gpuaccept.record.reading import Absent
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.reports.words import start_of

_CLOCK_SLACK_S = 5.0
_UNKNOWN = Absent("not-run", "The time to the first kernel is not known")


class Readiness(Struct, frozen=True, kw_only=True):
    """A job's start-up times: how long it queued, then the seconds from its start to each step."""

    queued_s: float | None
    first_kernel_s: float | None
    first_training_step_s: float | None
    paid_s: float | None
    startup_percent: float | None  # of the paid time, before the first kernel

    @property
    def ready_s(self) -> float | None:
        """The seconds from submission to the first kernel, or None if that is unknown."""
        if self.queued_s is None or self.first_kernel_s is None:
            return None
        return self.queued_s + self.first_kernel_s


def readiness(attempt: Attempt, receipt: Receipt, result: Result) -> Readiness:
    """Work out how long a job queued, and how long it took to reach its first kernel and step.

    The times come from the scheduler, the run's result and `receipt`, which the job's script wrote.
    """
    started = attempt.started or receipt.started
    run = start_of(result)

    def reached(run_s: float | None) -> float | None:
        if run is None or run_s is None:
            return None
        return _span(started, run.timestamp() + run_s)

    submitted = attempt.submitted and attempt.submitted + attempt.clock_ahead_s
    kernel_s = reached(result.first_kernel_s)
    paid_s = _span(started, attempt.ended or receipt.ended)
    share = None
    if kernel_s is not None and paid_s:
        share = round(min(100, 100 * kernel_s / paid_s), 1)
    return Readiness(
        queued_s=_span(submitted, started),
        first_kernel_s=kernel_s,
        first_training_step_s=reached(result.first_training_step_s),
        paid_s=paid_s,
        startup_percent=share,
    )


def judge_readiness(times: Readiness, limits: ReadyLimits) -> Iterator[Check]:
    """Yield a `fleet.ready` check for each start-up limit that the user set."""
    minutes = None if times.ready_s is None else times.ready_s / 60
    for value, most, unit, option in (
        (minutes, limits.max_ready_minutes, "min to the first kernel", "--max-ready-minutes"),
        (times.startup_percent, limits.max_startup_percent, "% start-up", "--max-startup-percent"),
    ):
        if most is not None:
            limit = Limit(at_most=most, origin=option)
            reading = _UNKNOWN if value is None else value
            yield judge("fleet.ready", reading, limit, unit=unit)


def _span(start: float | None, end: float | None) -> float | None:
    """Return the seconds from start to end, or None if one is unknown or the clocks disagree."""
    if start is None or end is None or not -_CLOCK_SLACK_S < end - start < math.inf:
        return None
    return round(max(0.0, end - start), 1)
