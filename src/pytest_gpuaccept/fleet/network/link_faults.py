"""Works out from the measurements of pairs of nodes which node, port or path is at fault."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median_high

from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.probes.nccl_log import NVLINK, SOCKETS
from pytest_gpuaccept.record.check import Outcome, show

from .evidence import SHARE_OF_PEERS, Evidence, Pair, Rail
from .findings import FindingKind, NetworkFinding, make_finding
from .settings import BANDWIDTH, SHARE_OF_ORDERED, NetworkSettings
from .severity import slowness
from .symptoms import (
    Symptom,
    blaming_partners,
    describe_symptom,
    error_suffix,
    joined,
    port_symptom,
    symptom_of,
    tries_of,
    worst_judgement,
)


class LinkFaults:
    """Turns the measurements of pairs, on every rail, into findings."""

    def __init__(self, evidence: Evidence, rails: list[Rail], settings: NetworkSettings) -> None:
        self.arrivals, self.rails, self.settings = evidence.arrivals, rails, settings
        self.adapters: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        self.transports: dict[str, set[str]] = defaultdict(set)  # of each node's pairs
        self._medians_gbps: dict[tuple[str, int], float] = {}  # by hardware and rail
        for number, rail in enumerate(self.rails):
            for node in rail.tries:
                for measurement in tries_of(rail, node):
                    self.adapters[node][number].update(measurement.adapters.get(node, ()))
                    self.transports[node].update(measurement.transports)

    def findings(self) -> list[NetworkFinding]:
        found = [*self._ports(), *self._pairs(), *self._slow_rails()]
        return [*found, *self._untried_ports(), *self._unused_ports()]

    def _ports(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each port, or whole node, that failed with partners that are good."""
        blamed: dict[tuple[str, Symptom], list[int]] = defaultdict(list)
        for number, rail in enumerate(self.rails):
            for node in filter(rail.is_blamed, rail.tries.keys() - rail.cleared):
                blamed[node, port_symptom(rail, node)].append(number)
        for (node, symptom), numbers in sorted(blamed.items()):
            whole = len(numbers) == sum(node in rail.tries for rail in self.rails)
            rail = self.rails[numbers[0]]
            tries = [x for number in numbers for x in tries_of(self.rails[number], node)]
            gbps = min(self.rails[number].best_gbps[node] for number in numbers)
            partners = name_list(sorted(blaming_partners(rail, node)), 5)
            kind: FindingKind = "node"
            who = node
            if not whole:
                kind, who = "port", f"{node}, {self._port_names(node, numbers)}"
            text = (
                f"{who}: {describe_symptom(symptom, tries, gbps, rail)}, "
                f"with each of {partners}, which passed with other nodes"
            )
            outcome: Outcome = "fail"
            if symptom == "slow":
                outcome, doubt = worst_judgement(self._port_slowness(node, x) for x in numbers)
                text = joined(text, doubt)
            yield make_finding(
                self.settings,
                kind,
                symptom,
                (node,),
                numbers,
                text + error_suffix(tries),
                outcome,
                gbps,
            )

    def _port_slowness(self, node: str, number: int) -> tuple[Outcome, str]:
        rail = self.rails[number]
        return slowness(
            rail.best_gbps[node],
            tries_of(rail, node),
            like_gbps=self._typical_gbps(node, number),
            ordered_gbps=self.settings.ordered_gbps,
        )

    def _typical_gbps(self, node: str, number: int) -> float:
        """Return the median speed on this rail of the nodes that are like this one."""
        key = (self._hardware(node), number)
        if key not in self._medians_gbps:
            best_gbps = self.rails[number].best_gbps
            like = [best_gbps[x] for x in self._like_nodes(node, best_gbps)]
            self._medians_gbps[key] = median_high([gbps for gbps in like if gbps])
        return self._medians_gbps[key]

    def _like_nodes(self, node: str, nodes: Iterable[str]) -> list[str]:
        """Return the nodes that have the same models of card and adapter as this one."""
        return [x for x in nodes if self._hardware(x) == self._hardware(node)]

    def _hardware(self, node: str) -> str:
        arrival = self.arrivals.get(node)
        if arrival is None:
            return ""
        return arrival.hardware

    def _pairs(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each failed pair of nodes that no faulty port explains.

        A pair that was slow, but reached full speed on another try, is left out.
        """
        failed: dict[tuple[Pair, FindingKind, Symptom], list[int]] = defaultdict(list)
        for number, rail in enumerate(self.rails):
            for pair in sorted(rail.failed_pairs):
                tries = rail.partners(pair[0])[pair[1]]
                symptom = symptom_of(tries)
                culprits = [node for node in pair if rail.is_blamed(node)]
                if any(symptom != "wrong" or port_symptom(rail, x) == symptom for x in culprits):
                    continue
                if symptom == "slow" and any(map(rail.is_good, tries)):
                    continue  # it recovered once the others were quiet
                kind: FindingKind = "pair"
                if rail.cleared.issuperset(pair) and symptom != "wrong":
                    kind = "path"
                failed[pair, kind, symptom].append(number)
        for (pair, kind, symptom), numbers in failed.items():
            yield self._pair_finding(pair, kind, symptom, numbers)

    def _pair_finding(
        self, pair: Pair, kind: FindingKind, symptom: Symptom, numbers: list[int]
    ) -> NetworkFinding:
        by_rail = [self.rails[number].partners(pair[0])[pair[1]] for number in numbers]
        tries = [x for each in by_rail for x in each]
        gbps = min(max(x.gbps or 0.0 for x in each) for each in by_rail)
        on = ""
        if len(self.rails) > 1:
            on = f", on rail {', '.join(map(str, numbers))}"
        seen = describe_symptom(symptom, tries, gbps, self.rails[numbers[0]])
        if kind == "pair":
            text = f"{pair[0]} with {pair[1]}{on}: {seen}. Nothing shows which is at fault"
        else:
            text = f"The path between {pair[0]} and {pair[1]}{on}: {seen}. Both passed with others"
        outcome: Outcome = "fail"
        doubt = ""
        if symptom == "slow":
            outcome, doubt = worst_judgement(self._pair_slowness(pair, kind, x) for x in numbers)
        elif symptom == "cut" and kind == "pair":
            outcome = "not-run"
        elif symptom == "cut" and gbps:
            outcome, doubt = "not-run", "A second try got through, so the fault may come and go"
        elif symptom == "cut" and all(len(each) == 1 for each in by_rail):
            outcome, doubt = "not-run", "Tried once"
        text = joined(text, doubt) + error_suffix(tries)
        return make_finding(self.settings, kind, symptom, pair, numbers, text, outcome, gbps)

    def _pair_slowness(self, pair: Pair, kind: FindingKind, number: int) -> tuple[Outcome, str]:
        rail = self.rails[number]
        tries = rail.partners(pair[0])[pair[1]]
        if kind == "path":
            # Each end has shown what it can carry. Slow paths are tried again all at once.
            like_gbps, sharing = min(rail.best_gbps[x] for x in pair), rail.slow_paths
        elif self._hardware(pair[0]) == self._hardware(pair[1]):
            like_gbps, sharing = rail.typical_gbps, 1
        else:
            like_gbps, sharing = 0.0, 1
        return slowness(
            max(x.gbps or 0.0 for x in tries),
            tries,
            like_gbps=like_gbps,
            ordered_gbps=self.settings.ordered_gbps,
            sharing=sharing,
        )

    def _slow_rails(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each rail that is slow as a whole, with no one port to blame.

        That is so if ports that passed in pairs are under the minimum speed that the order or the
        spec sets, or if the rail's median port is well under its fastest.
        """
        for number, rail in enumerate(self.rails):
            if not rail.cleared:
                continue
            nodes = sorted(rail.cleared)
            slowest = min(nodes, key=rail.best_gbps.__getitem__)
            gbps, fastest_gbps = rail.best_gbps[slowest], max(rail.best_gbps.values())
            most_are_slow = rail.typical_gbps < SHARE_OF_PEERS * fastest_gbps
            if most_are_slow:
                text = self._most_are_slow(number)
                like_gbps = max(rail.best_gbps[x] for x in self._like_nodes(slowest, nodes))
            else:
                text, like_gbps = self._all_alike(number, gbps), 0.0
            outcome: Outcome = "pass"
            if most_are_slow or gbps < self.settings.floor_gbps:
                outcome, doubt = slowness(
                    gbps,
                    tries_of(rail, slowest),
                    like_gbps=like_gbps,
                    ordered_gbps=self.settings.ordered_gbps,
                )
                text = joined(text, doubt)
            found = make_finding(self.settings, "all", "slow", nodes, [number], text, outcome, gbps)
            if found.outcome != "pass":
                yield found

    def _all_alike(self, number: int, slowest_gbps: float) -> str:
        where = f"Rail {number}'s ports" if len(self.rails) > 1 else "The ports"
        return (
            f"{where} all run at about {show(self.rails[number].typical_gbps)} Gb/s "
            f"(the slowest {show(slowest_gbps)}), where {self._expected()}"
        )

    def _most_are_slow(self, number: int) -> str:
        rail = self.rails[number]
        fastest = max(rail.best_gbps.values())
        fast = sorted(x for x, gbps in rail.best_gbps.items() if gbps >= SHARE_OF_PEERS * fastest)
        on = f" on rail {number}" if len(self.rails) > 1 else ""
        return (
            f"Most ports{on} reach only about {show(rail.typical_gbps)} Gb/s, "
            f"while {name_list(fast, 5)} reach about {show(fastest)}"
        )

    def _untried_ports(self) -> Iterator[NetworkFinding]:
        """Yield a finding where NCCL used sockets or NVLink, and so left the ports untested."""
        arrivals = self.arrivals
        fallen = [x for x in arrivals if SOCKETS in self.transports[x] and arrivals[x].rdma_ports]
        if fallen:
            names = name_list(fallen, 5)
            text = f"NCCL fell back to sockets on {names}, although RDMA ports are active"
            yield make_finding(self.settings, "all", "slow", fallen, [], text, "not-run")
        bypassed = [x for x in arrivals if NVLINK in self.transports[x]]
        if bypassed:
            text = (
                f"NCCL sent over NVLink on {name_list(bypassed, 5)}, which says nothing of a port"
            )
            yield make_finding(self.settings, "all", "slow", bypassed, [], text, "not-run")

    def _unused_ports(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each node that used fewer ports than is usual for its hardware.

        One of its ports may be dead.
        """
        used = {
            node: set().union(*by_rail.values())
            for node, by_rail in self.adapters.items()
            if len(by_rail) == len(self.rails) and all(by_rail.values())
        }
        counts = defaultdict(list)
        for node, names in used.items():
            counts[self._hardware(node)].append(len(names))
        usual_counts = {hardware: median_high(each) for hardware, each in counts.items()}
        for node, names in sorted(used.items()):
            usual = usual_counts[self._hardware(node)]
            if len(names) < usual:
                text = (
                    f"{node} used only {name_list(sorted(names))}, where others used {usual} ports"
                )
                # Of two nodes that differ, neither is the odd one.
                has_majority = len(counts[self._hardware(node)]) > 2
                outcome: Outcome = "fail" if has_majority else "not-run"
                yield make_finding(self.settings, "node", "slow", (node,), [], text, outcome)

    def _expected(self) -> str:
        override = self.settings.overrides.get(BANDWIDTH)
        if override and override.limit:
            return f"{override.limit.origin} asks for {override.limit}"
        ordered = show(self.settings.ordered_gbps or 0.0)
        return f"at least {SHARE_OF_ORDERED:.0%} of the ordered {ordered} Gb/s was expected"

    def _port_names(self, node: str, numbers: list[int]) -> str:
        def name(number: int) -> str:
            adapters = " and ".join(sorted(self.adapters[node].get(number, ())))
            if adapters:
                return f"port {adapters} (GPU {number})"
            return f"the port of GPU {number}"

        return ", ".join(map(name, numbers))
