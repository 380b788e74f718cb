"""Assigns each failed check to the pytest test that reports it, and words the message."""

import threading
from collections import Counter
from collections.abc import Iterable

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Entry, Judged
from pytest_gpuaccept.reports.words import printable, subjects


class PendingFailures:
    """Keeps the failed checks that no test has reported yet, such as the sampler's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: list[Check] = []
        self._reserved: Counter[str] = Counter()  # how many later tests ask for each load's check

    def listen(self, entry: Entry) -> None:
        if isinstance(entry, Judged) and entry.check.outcome == "fail":
            with self._lock:
                self._pending.append(entry.check)

    def reserve(self, names: Iterable[str]) -> None:
        """Keep failures of these checks for a later test, which asks for them by name."""
        self._reserved.update(names)

    def unreserve(self, names: Iterable[str]) -> None:
        """Undo one `reserve` of each of these checks, as the test that asks for them begins."""
        self._reserved.subtract(names)

    def forget(self, check: Check) -> None:
        """Remove a failed check from the pending ones, because its own test has reported it."""
        with self._lock:
            self._pending = [other for other in self._pending if other != check]

    def take(self, test_checks: Iterable[Check], gpu: int | None) -> str:
        """Remove the pending failures that the running test must report, and return their text.

        They are the failures of the test's own checks, and any other failure of its card or of the
        machine, unless that check is reserved for a later test.
        """
        own = {(check.name, check.gpu) for check in test_checks}
        with self._lock:
            due = [
                x
                for x in self._pending
                if (x.name, x.gpu) in own or (x.gpu in (gpu, None) and self._reserved[x.name] < 1)
            ]
            self._pending = [check for check in self._pending if check not in due]
        return "\n".join(
            dict.fromkeys(f"{describe(x)}. {printable(x.advice)}".strip() for x in due)
        )


def describe(check: Check) -> str:
    """Return a check in one line that names its card or part."""
    line = f"{check.outcome.upper()} {check.name}"
    if check.subject is not None:
        line += f" on {subjects([check.subject])}"
    if check.summary:
        line += f": {check.summary}"
    return printable(line)
