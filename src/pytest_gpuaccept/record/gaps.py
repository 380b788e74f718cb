"""Finds the stretches in which a run recorded nothing, as when it was stopped or suspended."""

from collections.abc import Iterable, Iterator

from .entries import Entry, Rate, Sample

# Cards are sampled each second, and a load stops if it hears nothing from the run for this long.
LONGEST_PAUSE_S = 5.0


class Gaps:
    """Adds up the long pauses between a journal's entries, from its first sample on."""

    def __init__(self) -> None:
        self.total_s = 0.0
        self.count = 0
        self.first_at_s = 0.0
        self.last_ended_s: float | None = None
        self.first_sample_s = 0.0
        self._latest_s = 0.0
        self._sampling = False

    def add(self, entry: Entry, time_s: float) -> None:
        if time_s > self._latest_s:
            if self.is_open(time_s):
                if not self.count:
                    self.first_at_s = self._latest_s
                self.total_s += time_s - self._latest_s
                self.count += 1
                self.last_ended_s = time_s
            self._latest_s = time_s
        if not self._sampling and isinstance(entry, Sample):
            self._sampling = True
            self.first_sample_s = time_s

    def total_at(self, time_s: float) -> float:
        """Return the seconds lost to gaps so far, including one that is still open at `time_s`."""
        if self.is_open(time_s):
            return self.total_s + time_s - self._latest_s
        return self.total_s

    def is_open(self, time_s: float) -> bool:
        """Whether, at this time, the journal has been silent for long enough to count as a gap."""
        return self._sampling and time_s - self._latest_s > LONGEST_PAUSE_S


def skimmed(entries: Iterable[Entry | None]) -> Iterator[Entry | None]:
    """Yield the journal's entries, less the samples and rates that change no duration or gap.

    This makes a result faster to compute: samples and rates are nearly every line of a journal, and
    the result uses only their times.
    """
    held: Entry | None = None  # the latest that was left out
    latest_s = given_s = 0.0
    sampling = False
    for entry in entries:
        if sampling and (type(entry) is Sample or type(entry) is Rate):
            if entry.t <= latest_s:
                continue
            if entry.t - given_s <= LONGEST_PAUSE_S:
                held, latest_s = entry, entry.t
                continue
        if held is not None:
            yield held
            held = None
        yield entry
        if entry is not None:
            if entry.t > latest_s:
                latest_s = entry.t
            given_s = latest_s
            sampling = sampling or type(entry) is Sample
    if held is not None:
        yield held
