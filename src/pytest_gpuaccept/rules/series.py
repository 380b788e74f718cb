"""Running summaries of a series of readings, in memory that does not grow with time."""

from collections import deque

from pytest_gpuaccept.record.reading import Absent, Reading


class SensorPeak:
    """Tracks a sensor's latest and highest values, and ignores an upward spike of one sample."""

    def __init__(self, credible_jump: float) -> None:
        self._credible_jump = credible_jump
        self._raw: float | None = None
        self._confirmed_peak: float | None = None
        self.latest: float | None = None

    @property
    def peak(self) -> float | None:
        if self._confirmed_peak is None:
            return self.latest
        return self._confirmed_peak

    def add(self, value: float | None) -> None:
        if value is None:
            return
        before, self._raw = self._raw, value
        if before is None:  # the very first sample counts only while it is the only one
            self.latest = value
            return
        latest = value
        if value - before > self._credible_jump:
            latest = before
        self.latest = latest
        if self._confirmed_peak is None or latest > self._confirmed_peak:
            self._confirmed_peak = latest


class Streak:
    """Counts the samples in which a condition held: the current streak, the longest, and all."""

    def __init__(self) -> None:
        self.current = self.longest = self.total = 0

    def add(self, holds: bool) -> None:
        if not holds:
            self.current = 0
            return
        self.total += 1
        self.current += 1
        if self.current > self.longest:
            self.longest = self.current


class SustainedMinimum:
    """Tracks a reading's minimum, but ignores dips that last fewer than `samples` samples.

    `lowest` is the least value that the reading stayed at or under for that many samples in a row.
    """

    def __init__(self, samples: int = 3) -> None:
        self._recent: deque[int] = deque(maxlen=samples)
        self.lowest: int | None = None

    def add(self, value: int | None) -> None:
        if value is None:
            return
        self._recent.append(value)
        if self.lowest is not None and value >= self.lowest:
            return
        if len(self._recent) == self._recent.maxlen:
            level = max(self._recent)
            if self.lowest is None or level < self.lowest:
                self.lowest = level

    def add_if(self, counts: bool, value: int | None) -> None:
        """Add the value if `counts` is true. Otherwise skip it, and restart the count of samples.

        So the samples before and after a skipped one are not taken as consecutive.
        """
        if counts:
            self.add(value)
        else:
            self._recent.clear()


class CounterRise:
    """Tracks an error counter's rise during the run, whatever its lifetime value."""

    WINDOW_S = 60.0
    STORM_PER_S = 100
    _PAUSE_S = 120.0  # a storm rests while one load makes way for the next

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()  # when, and the rise until then
        self._count = 0
        self.rise = 0
        self.times_risen = 0
        self.most_in_a_minute = 0.0
        self.fastest_per_s = 0.0
        self.longest_storm_s = 0.0  # the time for which it rose faster than STORM_PER_S
        self._storm_s = self._storm_ended_s = 0.0
        self._storm_errors = 0

    @property
    def was_read(self) -> bool:
        return bool(self._recent)

    def add(self, time_s: float, count: Reading[int]) -> None:
        if isinstance(count, Absent):
            return
        step = count - self._count
        if self._recent and step > 0:  # a reset is no rise
            self.rise += step
            self.times_risen += 1
            self.fastest_per_s = max(
                self.fastest_per_s, step / max(time_s - self._recent[-1][0], 1)
            )
            self._add_to_storm(self._recent[-1][0], time_s, step)
        self._count = count
        self._recent.append((time_s, self.rise))
        # Readings can be half a minute apart, so the last one before the window is kept too.
        while len(self._recent) > 2 and time_s - self._recent[1][0] >= self.WINDOW_S:
            self._recent.popleft()
        for then_s, rise in self._recent:
            minutes = max((time_s - then_s) / self.WINDOW_S, 1)  # a burst is not multiplied up
            self.most_in_a_minute = max(self.most_in_a_minute, (self.rise - rise) / minutes)

    def _add_to_storm(self, from_s: float, to_s: float, step: int) -> None:
        if step <= self.STORM_PER_S * (to_s - from_s):
            return
        # A long pause ends a storm, unless its errors keep up the rate over that pause too.
        longest_pause_s = max(self._PAUSE_S, self._storm_errors / self.STORM_PER_S)
        if from_s - self._storm_ended_s > longest_pause_s:
            self._storm_s, self._storm_errors = 0.0, 0
        self._storm_errors += step
        self._storm_s += to_s - from_s
        self._storm_ended_s = to_s
        self.longest_storm_s = max(self.longest_storm_s, self._storm_s)


class Mean:
    def __init__(self) -> None:
        self.total = 0.0
        self.count = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    @property
    def value(self) -> float:
        return self.total / self.count
