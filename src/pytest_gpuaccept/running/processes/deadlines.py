"""The timeouts after which a call to the driver counts as hung."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

IMPORT_S = 300.0  # TensorFlow's, from a network disk, without compiled bytecode
_GATE_S = 26.0  # with pytest's start and the certificate, the gate ends within 30 s
_USUAL_IMPORT_S = 4.0
_FAIR_WAIT_S = 6.0  # any less says nothing of the card


class _Timeouts(NamedTuple):
    driver_s: float
    reading_s: float
    first_kernel_s: float
    kill_s: float


_FOR_GATE = _Timeouts(driver_s=20, reading_s=9, first_kernel_s=9, kill_s=1.0)
_FOR_LONGER_RUNS = _Timeouts(driver_s=60, reading_s=30, first_kernel_s=90, kill_s=4.0)


class Deadlines:
    """The timeouts of driver calls. A run of only the gate tier also has an overall deadline.

    Longer runs wait generously: 8 healthy cards without persistence mode take tens of seconds to
    wake.
    """

    def __init__(self, *, gate_only: bool = False, wait_s: float = 0.0) -> None:
        self._timeouts, self._deadline = _FOR_LONGER_RUNS, math.inf
        if gate_only:
            self._timeouts, self._deadline = _FOR_GATE, time.monotonic() + _GATE_S + wait_s

    @property
    def driver_s(self) -> float:
        return self.within(self._timeouts.driver_s)

    @property
    def reading_s(self) -> float:
        """The timeout of one NVML reading.

        In a gate run it is short, so that one hung card leaves time to test the others.
        """
        return self.within(self._timeouts.reading_s)

    @property
    def first_kernel_s(self) -> float:
        """The timeout of a card's first kernel, not counting the time to compile it."""
        return self._timeouts.first_kernel_s

    @property
    def kill_s(self) -> float:
        return self._timeouts.kill_s

    @contextmanager
    def for_the_host(self) -> Iterator[None]:
        """Postpone the overall deadline by the time that the block takes beyond 4 s.

        This is for work on the host, such as an import, whose slowness says nothing about a card.
        The block must not call the driver.
        """
        left_s = self._deadline - time.monotonic()
        yield
        self._deadline = max(self._deadline, time.monotonic() + left_s - _USUAL_IMPORT_S)

    def relax(self) -> None:
        """Switch to the long timeouts and drop the overall deadline, for a user's own tests."""
        self._timeouts, self._deadline = _FOR_LONGER_RUNS, math.inf

    @staticmethod
    def was_fair(waited_s: float) -> bool:
        """Say whether a wait was long enough for a timeout to count against the card."""
        return waited_s >= _FAIR_WAIT_S

    def within(self, seconds: float) -> float:
        """Return these seconds, or the time left until the overall deadline if that is less."""
        return max(min(seconds, self._deadline - time.monotonic()), 0.0)
