"""Calls NVML through one worker for each card, so that a hung card holds up no other."""

import threading
from collections.abc import Callable
from typing import TypeVar

from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import Absent, Reading
from pytest_gpuaccept.rules import driver as driver_rules
from pytest_gpuaccept.running.processes.deadlines import IMPORT_S, Deadlines
from pytest_gpuaccept.running.processes.worker import Worker, WorkerError, WorkerTimeout

T = TypeVar("T")

OUT_OF_TIME = Absent(
    "not-run", "Time ran out before this was read: the host is too busy, or too slow"
)

_WAKE = "Read the kernel log, and reboot. Many cards without persistence mode can be this slow."


class Reader:
    """Makes one card's NVML calls in a worker process, with a timeout on each."""

    def __init__(self, index: int, worker: Worker, deadlines: Deadlines) -> None:
        self.worker = worker
        self._index = index
        self._deadlines = deadlines
        self._lock = threading.Lock()
        self._failure: Absent | None = None
        self._started = False

    def close(self) -> None:
        """End the worker, when the card will not be read again."""
        self.worker.kill()

    def ask(self, probe: Callable[[int], Reading[T]]) -> Reading[T]:
        """Call an NVML probe for this card, and return its reading.

        Once the worker has hung or died, every call returns an Absent that says so.
        """
        with self._lock:
            if self._failure is None:
                try:
                    if not self._started:
                        _await_start(self.worker, self._deadlines)
                        self._started = True
                    return self.worker.call(probe, self._index, timeout_s=self._deadlines.reading_s)
                except WorkerError as error:
                    self._failure = why_no_answer(error, "A driver call")
            return self._failure


def why_no_answer(error: WorkerError, what: str) -> Absent:
    if not isinstance(error, WorkerTimeout):
        return Absent("not-run", f"{what} failed: {error}")
    if Deadlines.was_fair(error.waited_s):
        return Absent("stuck", f"{what} gave {error}")
    return OUT_OF_TIME


def ask_driver(worker: Worker, deadlines: Deadlines) -> tuple[Driver, Check]:
    """Read the driver, and return it with the check that says whether it answered."""
    try:
        _await_start(worker, deadlines)
        driver = worker.call(nvml.read_driver, timeout_s=deadlines.driver_s)
    except WorkerError as error:
        why = why_no_answer(error, "Starting the driver")
        if why.why == "stuck":
            return Driver(version=why), Check(
                name="gpu.responsive", outcome="fail", seen=str(why), advice=_WAKE
            )
        return Driver(version=why), Check(name="driver.loaded", outcome="not-run", seen=str(why))
    return driver, driver_rules.loaded(driver)


def _await_start(worker: Worker, deadlines: Deadlines) -> None:
    """Wait for the worker's imports, whose time must not count as a wait for the driver."""
    try:
        with deadlines.for_the_host():
            worker.call(nvml.warm_up, timeout_s=IMPORT_S)
    except WorkerTimeout as error:
        raise WorkerTimeout(str(error), waited_s=0) from None
