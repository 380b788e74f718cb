"""Sums up the network's journal by port: which ports passed, and which fail with any partner."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from statistics import median_high

from .journal import Arrival, NetworkEnd, NetworkEntry, NetworkStart, NetworkStep, PairResult

# Healthy pairs differ by a few percent, and a link that has lost a lane carries a half or less.
SHARE_OF_PEERS = 0.8

Pair = tuple[str, str]


class Rail:
    """The measurements of one rail: in every node, the GPU with one index and its network port.

    Rail 0 is each node's GPU 0, and so on. Within a rail, a node's name stands for its port.
    """

    def __init__(self, tries: dict[str, dict[str, list[PairResult]]], floor_gbps: float) -> None:
        self.tries = tries  # by node, then by partner
        self.best_gbps = {
            node: max(x.gbps or 0.0 for each in partners.values() for x in each)
            for node, partners in tries.items()
        }
        # A slow port drags down its pairs, but not its partners' best.
        self.typical_gbps = median_high([x for x in self.best_gbps.values() if x] or [0.0])
        self.limit_gbps = SHARE_OF_PEERS * self.typical_gbps
        if self.typical_gbps >= floor_gbps:  # otherwise the floor singles out no port
            self.limit_gbps = max(self.limit_gbps, floor_gbps)
        self.failed_pairs: set[Pair] = set()
        passing, wrong_with = set(), defaultdict(set)
        for node, partners in tries.items():
            for partner, measurements in partners.items():
                for measurement in measurements:
                    if self.is_good(measurement):
                        passing.add(node)
                    elif node < partner:
                        self.failed_pairs.add((node, partner))
                    if measurement.wrong:
                        wrong_with[node].add(partner)
        # A pass clears a port, unless its data was wrong with two partners that were right
        # with all others.
        self.corrupting = {
            node
            for node, partners in wrong_with.items()
            if sum(x in passing and len(wrong_with[x]) == 1 for x in partners) >= 2
        }
        self.cleared = passing - self.corrupting  # the ports that have been shown to be good

    def is_good(self, measurement: PairResult) -> bool:
        gbps = measurement.gbps
        return gbps is not None and gbps >= self.limit_gbps and not measurement.wrong

    def partners(self, node: str) -> dict[str, list[PairResult]]:
        return self.tries.get(node, {})

    def is_blamed(self, node: str) -> bool:
        """Say whether the node's port is at fault.

        It is if it has not been shown to be good, although it was paired with at least two good
        ports.
        """
        return node not in self.cleared and len(self.partners(node).keys() & self.cleared) >= 2

    def doubtful_paths(self) -> list[Pair]:
        """Return the pairs that failed although both of their ports passed with others."""
        return sorted(pair for pair in self.failed_pairs if self.cleared.issuperset(pair))

    @cached_property
    def slow_paths(self) -> int:
        """The number of pairs that were too slow on every try, though both ports are good."""
        tries = (self.tries[one][other] for one, other in self.doubtful_paths())
        return sum(all(x.gbps and not self.is_good(x) for x in each) for each in tries)


class Evidence:
    """The state of a network test, from its journal: the nodes present, and each rail's results."""

    def __init__(self, entries: Iterable[NetworkEntry], floor_gbps: float) -> None:
        self.floor_gbps = floor_gbps
        self.arrivals: dict[str, Arrival] = {}  # at the latest start
        self.lost: dict[str, str] = {}  # why each node is out, since the latest start
        self.rounds = 0
        self.rounds_before_start = 0
        self.together: list[PairResult] = []
        self.together_is_current = False  # no pair was measured, and no node added, after it
        self.ended = False
        self._tries: dict[int, dict[str, dict[str, list[PairResult]]]] = defaultdict(dict)
        self._rails: dict[int, Rail] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: NetworkEntry) -> None:
        self.ended = isinstance(entry, NetworkEnd)
        if isinstance(entry, NetworkStart):
            self._start(entry)
        elif isinstance(entry, NetworkStep):
            self.rounds = max(self.rounds, entry.round)
            self.together_is_current = entry.rail is None
            for measurement in entry.measurements:
                self._measured(entry.rail, measurement)

    def rails(self) -> list[Rail]:
        """Return the rails in order of number: each that some node has, or that was measured."""
        fitted = max((arrival.rails for arrival in self.arrivals.values()), default=0)
        numbers = range(max(fitted, max(self._tries, default=-1) + 1))
        for number in numbers:
            if number not in self._rails:
                self._rails[number] = Rail(self._tries[number], self.floor_gbps)
        return [self._rails[number] for number in numbers]

    def members(self, rail: int) -> list[str]:
        """Return the nodes that joined the test with this rail, even those lost since."""
        return [node for node, arrival in self.arrivals.items() if arrival.rails > rail]

    def _start(self, start: NetworkStart) -> None:
        ready = {arrival.node: arrival for arrival in start.arrivals if not arrival.problem}
        last = self.together[-1] if self.together else None
        if last is None or last.gbps is None or not ready.keys() <= self.arrivals.keys():
            self.together_is_current = False
        self.arrivals = ready
        self.lost = start.absent | {x.node: x.problem for x in start.arrivals if x.problem}
        self.rounds_before_start = self.rounds

    def _measured(self, rail: int | None, measurement: PairResult) -> None:
        self.lost |= measurement.lost
        if rail is None:
            self.together.append(measurement)
        elif measurement.wrong or not measurement.lost:
            one, other = measurement.nodes
            for node, partner in ((one, other), (other, one)):
                self._tries[rail].setdefault(node, {}).setdefault(partner, []).append(measurement)
            self._rails.pop(rail, None)
