"""Judges a network port's link drops and error counters, by their rise during the run."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pytest_gpuaccept.record.check import Check, Outcome
from pytest_gpuaccept.record.network import Port


class _Rule(NamedTuple):
    allowed: int  # a rise of more, within `window_s`, is a finding
    window_s: float = 60.0
    large: int | None = None  # the lifetime count that warns
    stops_at: int | None = None  # InfiniBand's counters do not wrap


# Rises are NVSentinel's defaults, and CRC errors are held to its rate for bad packets.
# Lifetime counts are this suite's: cabling a rack and rebooting its switches drop a link too.
COUNTERS = {
    "link_downed": _Rule(0, large=25, stops_at=255),
    "carrier_down_count": _Rule(0, large=25),
    "symbol_error": _Rule(120, 3600, large=10_000, stops_at=65_535),
    "link_error_recovery": _Rule(5, large=100, stops_at=255),
    "local_link_integrity_errors": _Rule(0, large=15, stops_at=15),
    "excessive_buffer_overrun_errors": _Rule(0, large=15, stops_at=15),
    "port_rcv_errors": _Rule(600, large=10_000, stops_at=65_535),
    "rx_crc_errors": _Rule(600, large=10_000),
    "port_xmit_discards": _Rule(6000, stops_at=65_535),  # old ones only tell of congestion
}
_DROPS = ("link_downed", "carrier_down_count")
_WORN = (
    "Reseat or replace the port's cable. If that was done since the errors, clear the counters "
    "(perfquery -R, or reboot) and run again."
)


class PortHistory:
    """Tracks one network port's link drops and error counters.

    A port that starts with no link is ignored until it becomes active.
    """

    def __init__(self, port: Port) -> None:
        self.name = port.name
        self.in_use = port.has_link
        self._is_active = port.is_active
        self._is_gone = False
        self._seen_down = 0
        self._first: dict[str, int] = {}
        self._last: dict[str, int] = {}
        self._unread: list[str] = []
        self._rise: Counter[str] = Counter()
        self._steepest: Counter[str] = Counter()  # the most within any one window
        self._recent: defaultdict[str, deque[tuple[float, int]]] = defaultdict(deque)

    def add(self, time_s: float, port: Port | None, counters: Mapping[str, int]) -> None:
        """Add a reading of the port and its counters.

        `port` is None if its adapter has vanished.
        """
        if port is None:
            self._is_gone |= self.in_use
            return
        self.in_use |= port.is_active
        if not self.in_use:
            return
        if port.state:
            self._seen_down += self._is_active and not port.is_active
            self._is_active = port.is_active
        for name, count in counters.items():
            self._count(time_s, name, count)
        self._unread = [name for name in self._last if name not in counters]
        if not port.state:
            self._unread.append("state")

    @property
    def check(self) -> Check:
        drops, rises, lifetimes = [*self._drops()], [*self._rises()], [*self._lifetimes()]
        outcome: Outcome
        advice = ""
        if drops:
            outcome, seen = "fail", [*drops, *rises, *lifetimes]
        elif self._unread and not rises:
            outcome, seen = "not-run", [f"Its {', '.join(self._unread)} could no longer be read"]
        elif rises or lifetimes:
            outcome, seen = "warn", [*rises, *lifetimes]
            if not rises:
                advice = _WORN
        elif not self._last:
            outcome, seen = "not-available", ["It shows no error counters, only its state"]
        else:
            small = [f"{name} rose by {rise:,}" for name, rise in self._rise.items() if rise]
            outcome, seen = "pass", ["It did not go down", *(small or ["no error counter rose"])]
        return Check(
            name="network.errors",
            part=self.name,
            outcome=outcome,
            seen="; ".join(seen),
            advice=advice,
        )

    def _count(self, time_s: float, name: str, count: int) -> None:
        self._first.setdefault(name, count)
        before, self._last[name] = self._last.get(name, count), count
        # A count that fell was cleared, as fabric managers do, and has risen from 0 since.
        rise = count - before if count >= before else count
        if rise:
            recent = self._recent[name]
            recent.append((time_s, rise))
            while recent[0][0] <= time_s - COUNTERS[name].window_s:
                recent.popleft()
            self._rise[name] += rise
            self._steepest[name] = max(self._steepest[name], sum(x for _, x in recent))

    def _drops(self) -> Iterator[str]:
        if self._is_gone:
            yield "Its adapter disappeared during the run"
            return
        count = max(self._seen_down, *(self._rise[name] for name in _DROPS))
        if count:
            times = "once" if count == 1 else f"{count} times"
            seen = f"It went down {times} during the run"
            if not self._is_active:
                seen += ", and is down"
            yield seen

    def _rises(self) -> Iterator[str]:
        for name, rise in self._steepest.items():
            rule = COUNTERS[name]
            if name not in _DROPS and rise > rule.allowed:
                window = "an hour" if rule.window_s > 60 else "a minute"
                yield f"{name} rose by {rise:,} within {window} (limit: {rule.allowed:,})"

    def _lifetimes(self) -> Iterator[str]:
        """Yield a description of each counter that was high before the run, or has saturated."""
        for name, first in self._first.items():
            rule = COUNTERS[name]
            if rule.large and self._last[name] == rule.stops_at:
                yield f"{name} has saturated at {rule.stops_at:,}, so further errors do not show"
            elif rule.large and first >= rule.large:
                yield f"{name} stood at {first:,} before the run (warns from {rule.large:,})"
