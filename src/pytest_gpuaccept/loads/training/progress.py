"""Decides when a training job has repeated enough steps to be judged."""

from .results import Replayed

_TRIES = 4  # so many differences, with no cycle repeated, show that none will be
_MOST_DIFFERENCES = 20
_MOST_EMPTY_REPORTS = 200  # in a row, as when memory runs short in every cycle


class ReplayProgress:
    """Counts the steps that a training job has reproduced exactly, to say when it may stop.

    It may stop once a whole cycle and at least `least_steps` steps have been reproduced, or once it
    is clear that they never will be. If any step differed, at least `steps_of_proof` are needed
    too.
    """

    def __init__(self, least_steps: int = 0, steps_of_proof: int = 0) -> None:
        self._least_steps, self._steps_of_proof = least_steps, steps_of_proof
        self._has_reported = self._has_repeated = False
        self._verified = self._differences = self._empty_reports = 0

    def add(self, found: Replayed) -> None:
        self._has_reported = True
        self._has_repeated |= bool(found.repeated)
        self._differences += len(found.differences)
        self._verified += found.verified
        self._empty_reports += 1
        if found.verified:
            self._empty_reports = 0

    @property
    def never_repeats(self) -> bool:
        return not self._has_repeated and self._differences >= _TRIES

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._differences) and not self.is_decided

    @property
    def is_decided(self) -> bool:
        if not self._has_reported or self.never_repeats:
            return True
        if self._differences >= _MOST_DIFFERENCES or self._empty_reports >= _MOST_EMPTY_REPORTS:
            return True
        if self._differences and self._verified < self._steps_of_proof:
            return False
        return self._has_repeated and self._verified >= self._least_steps
