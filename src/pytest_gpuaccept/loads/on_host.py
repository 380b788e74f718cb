"""Helpers for the loads that test the host's CPU, memory and disks."""

from __future__ import annotations

from contextlib import closing
from typing import TypeVar

from .errors import SoftwareError
from .job import Job, Role
from .protocols import RecorderView, RunView

T = TypeVar("T")

ON_HOST = Role("host")


def run_on_host(
    runner: RunView, recorder: RecorderView, job: Job[T], args: tuple[object, ...]
) -> tuple[list[T], str]:
    """Run a job on the host alone. Return its results, and the reason if it failed, or else ""."""
    results: list[T] = []
    recorder.step(job.name)
    try:
        with closing(runner.stream_on_host(job, args)) as stream:
            for result in stream:
                results.append(result)  # those before an error are kept
    except Exception as error:
        return results, why_it_ended(job, error)
    return results, ""


def why_it_ended(job: Job[T], error: Exception) -> str:
    if isinstance(error, SoftwareError):
        return str(error)
    return f"{job.name}: {error}"
