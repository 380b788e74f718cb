"""Downsamples readings for the certificate's plots, into time buckets that keep every spike."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_gpuaccept.record.check import Subject

MAX_BUCKETS = 640  # about one for each pixel of a plot's width

Key = tuple[str, Subject]  # what was read, and of what
_Buckets = dict[int, tuple[float, float]]


@dataclass(frozen=True)
class Stretch:
    """One bucket of a trace: its start and end times, and the lowest and highest reading in it."""

    from_s: float
    to_s: float
    low: float
    high: float


class Traces:
    """Series of readings for plotting, kept as the lowest and highest in each bucket of time.

    As the run grows, neighbouring buckets merge in pairs.
    """

    def __init__(self) -> None:
        self.bucket_s = 1
        self._traces: dict[Key, _Buckets] = defaultdict(dict)

    def mark(self, key: Key, t: float, low: float = 1, high: float = 1) -> None:
        bucket = self.bucket_at(t)  # first, since it may replace the traces with coarser ones
        _merge(self._traces[key], bucket, low, high)

    def mark_span(self, key: Key, from_s: float, to_s: float) -> None:
        """Set the trace `key` to 1 from `from_s` to `to_s`, so that a plot draws a bar there.

        A span shorter than a bucket still sets one bucket.
        """
        self.bucket_at(to_s)
        first, last = (round(max(t, 0) / self.bucket_s) for t in (from_s, to_s))
        for bucket in range(first, last) or [self.bucket_at(from_s)]:
            self._traces[key][bucket] = (1, 1)

    def bucket_at(self, t: float) -> int:
        while t >= self.bucket_s * MAX_BUCKETS:
            self._halve()
        return max(int(t // self.bucket_s), 0)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._traces)

    def runs(self, key: Key, gap_s: float = 0) -> Iterator[list[Stretch]]:
        """Yield the unbroken segments of the trace `key`, each as a list of its buckets.

        A segment ends where nothing was recorded for over `gap_s`.
        """
        run: list[Stretch] = []
        for bucket, (low, high) in sorted(self._traces.get(key, {}).items()):
            from_s = bucket * self.bucket_s
            if run and from_s - run[-1].to_s > gap_s:
                yield run
                run = []
            run.append(Stretch(from_s, from_s + self.bucket_s, low, high))
        if run:
            yield run

    def copy(self) -> "Traces":
        other = Traces()
        other.bucket_s = self.bucket_s
        other._traces.update((key, dict(buckets)) for key, buckets in self._traces.items())
        return other

    def _halve(self) -> None:
        self.bucket_s *= 2
        for key, fine in self._traces.items():
            coarse = self._traces[key] = {}
            for bucket, (low, high) in fine.items():
                _merge(coarse, bucket // 2, low, high)


def _merge(buckets: _Buckets, bucket: int, low: float, high: float) -> None:
    known = buckets.get(bucket)
    if known:
        low, high = min(low, known[0]), max(high, known[1])
    buckets[bucket] = (low, high)
