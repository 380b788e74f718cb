"""Turns an error of the GPU work in `gpuaccept bench` or `locate` into a message and exit code."""

import sys
from collections.abc import Callable

from pytest_gpuaccept.loads.errors import CudaError, SoftwareError
from pytest_gpuaccept.record.result import EXIT_CODES
from pytest_gpuaccept.reports.words import printable
from pytest_gpuaccept.running.processes.worker import WorkerError


def exit_code_of(verb: str, work: Callable[[], None]) -> int:
    """Call `work`, and return the exit code.

    If a load raises an error, print it. The code is then that of "incomplete" if software is at
    fault, and otherwise that of "fail".
    """
    try:
        work()
    except (CudaError, WorkerError, SoftwareError) as error:
        message = "\n".join(map(printable, str(error).splitlines()))
        print(f"gpuaccept {verb}: stopped: {message}", file=sys.stderr)
        if isinstance(error, SoftwareError):
            return EXIT_CODES["incomplete"]
        return EXIT_CODES["fail"]
    return 0
