"""Shares a run's time budget among its soaks."""

SHORTEST_SOAK_S = 3.0  # cards are sampled once a second, and the heat rules need three samples
_CLOSING_S = 2.0  # kept back for the last checks and the files


class Budget:
    """Gives every soak an equal share, which is fixed when the first one starts.

    Time that a soak leaves goes to the next. One that runs over takes nothing from the others:
    the run is longer instead.
    """

    def __init__(self, total_s: float) -> None:
        self._total_s = total_s
        self._share_s: float | None = None
        self._soaks_in_test = 0
        self._later_soaks = 0

    def expect(self, soaks_in_test: int, later_soaks: int) -> None:
        """Set how many soaks are still to share the budget: in the next test, and after it."""
        self._soaks_in_test = soaks_in_test
        self._later_soaks = later_soaks

    def take(self, spent_s: float) -> float:
        """Allot time to a soak that starts now, and return its length in seconds.

        `spent_s` is how long the run has lasted so far. The soak is counted off those still
        expected.
        """
        left_s = max(self._total_s - spent_s - _CLOSING_S, 0.0)
        if self._share_s is None:
            self._share_s = left_s / (max(self._soaks_in_test, 1) + self._later_soaks)
        least_s = 0.0
        if self._soaks_in_test:
            self._soaks_in_test -= 1
            least_s = self._share_s
        reserved_s = (self._soaks_in_test + self._later_soaks) * self._share_s
        return max(left_s - reserved_s, least_s)
