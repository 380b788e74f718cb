"""Works out from the network's measurements which node, port or path is at fault."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median_high
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.limits.overrides import Override
from pytest_gpuaccept.probes.nccl_log import NVLINK, SOCKETS
from pytest_gpuaccept.record.check import WORST_LAST, Check, Outcome, show
from pytest_gpuaccept.reports.words import counted

from .evidence import SHARE_OF_PEERS, Evidence, Pair, Rail
from .journal import PairResult
from .settings import BANDWIDTH, INTEGRITY, SHARE_OF_ORDERED, NetworkSettings
from .severity import slowness

# Together, nodes with several ports should beat one pair. Those with one port should match it.
_TOGETHER_SHARE_OF_PAIR = 0.5
_TOGETHER_SHARE_OF_ORDERED = 0.7
_TOGETHER_LEAST_OF_PAIR = 0.2

FindingKind = Literal["node", "port", "path", "pair", "all", "untested"]
Symptom = Literal["wrong", "cut", "slow"]

_FIND_PORT = "nvidia-smi topo -m shows which adapter serves a card."
_ADVICE: dict[FindingKind, str] = {
    "node": "Check the node's cables, its adapters' rate (ibstat), firmware and drivers, and "
    "that its NCCL settings and locked-memory limit are like the others'.",
    "port": "Reseat or replace that port's cable and transceivers, and check its rate (ibstat) "
    f"and its adapter's PCIe link. {_FIND_PORT}",
    "path": "Leave both nodes in service. Trace the route between them (ibtracert or "
    "traceroute), and check those switches' links, routing and oversubscription.",
    "pair": "Test each of them with a third node that is known to be good.",
    "all": "Suspect the set-up before any cable: NCCL_IB_HCA, NCCL_SOCKET_IFNAME, GPUDirect RDMA, "
    "the locked-memory limit, firewalls, the subnet manager, and the links between switches.",
    "untested": "Go on with fleet network --resume. If a rank failed, first read its job.log, "
    "under network/.",
}


class NetworkFinding(Struct, frozen=True, kw_only=True):
    """One problem of the network.

    For the kinds `node` and `port`, `nodes` holds the node at fault. For the other kinds it holds
    the nodes that are affected.
    """

    check: str
    outcome: Outcome
    kind: FindingKind
    nodes: tuple[str, ...]
    rails: tuple[int, ...] = ()
    text: str
    advice: str
    waiver: str = ""

    @property
    def names_culprit(self) -> bool:
        return self.kind in ("node", "port")


def untested(nodes: Iterable[str], why: str) -> NetworkFinding:
    """Return a finding that the network was not fully tested on these nodes, with the reason."""
    return NetworkFinding(
        check=BANDWIDTH,
        outcome="not-run",
        kind="untested",
        nodes=tuple(nodes),
        text=why,
        advice=_ADVICE["untested"],
    )


class Diagnosis:
    """Turns measurements into findings. `cards` gives each node's number of cards, if known."""

    def __init__(
        self, evidence: Evidence, settings: NetworkSettings, cards: Mapping[str, int | None]
    ) -> None:
        self.evidence, self.settings, self.cards = evidence, settings, cards
        self.rails = evidence.rails()
        self.adapters: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        self.transports: dict[str, set[str]] = defaultdict(set)  # of each node's pairs
        for number, rail in enumerate(self.rails):
            for node in rail.tries:
                for measurement in _tries_of(rail, node):
                    self.adapters[node][number].update(measurement.adapters.get(node, ()))
                    self.transports[node].update(measurement.transports)

    def findings(self) -> list[NetworkFinding]:
        found = [*self._ports(), *self._pairs(), *self._slow_rails()]
        found += [*self._untried_ports(), *self._unused_ports()]
        return [*found, *self._together(found), *self._untested()]

    def _ports(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each port, or whole node, that failed with partners that are good."""
        blamed: dict[tuple[str, Symptom], list[int]] = defaultdict(list)
        for number, rail in enumerate(self.rails):
            for node in filter(rail.is_blamed, rail.tries.keys() - rail.cleared):
                blamed[node, _port_symptom(rail, node)].append(number)
        for (node, symptom), numbers in sorted(blamed.items()):
            whole = len(numbers) == sum(node in rail.tries for rail in self.rails)
            rail = self.rails[numbers[0]]
            tries = [x for number in numbers for x in _tries_of(self.rails[number], node)]
            gbps = min(self.rails[number].best_gbps[node] for number in numbers)
            partners = name_list(sorted(_blaming_partners(rail, node)), 5)
            kind: FindingKind = "node"
            who = node
            if not whole:
                kind, who = "port", f"{node}, {self._port_names(node, numbers)}"
            text = (
                f"{who}: {_describe_symptom(symptom, tries, gbps, rail)}, "
                f"with each of {partners}, which passed with others"
            )
            outcome: Outcome = "fail"
            if symptom == "slow":
                outcome, doubt = _worst(self._port_slowness(node, x) for x in numbers)
                text = _joined(text, doubt)
            yield self._finding(
                kind, symptom, (node,), numbers, text + _error_suffix(tries), outcome, gbps
            )

    def _port_slowness(self, node: str, number: int) -> tuple[Outcome, str]:
        rail = self.rails[number]
        like = [rail.best_gbps[x] for x in self._like_nodes(node, rail.best_gbps)]
        return slowness(
            rail.best_gbps[node],
            _tries_of(rail, node),
            like_gbps=median_high([gbps for gbps in like if gbps]),
            ordered_gbps=self.settings.ordered_gbps,
        )

    def _like_nodes(self, node: str, nodes: Iterable[str]) -> list[str]:
        """Return the nodes that have the same models of card and adapter as this one."""
        return [x for x in nodes if self._hardware(x) == self._hardware(node)]

    def _hardware(self, node: str) -> str:
        arrival = self.evidence.arrivals.get(node)
        if arrival is None:
            return ""
        return arrival.hardware

    def _pairs(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each failed pair of nodes that no faulty port explains."""
        failed: dict[tuple[Pair, FindingKind, Symptom], list[int]] = defaultdict(list)
        for number, rail in enumerate(self.rails):
            for pair in sorted(rail.failed_pairs):
                tries = rail.partners(pair[0])[pair[1]]
                symptom = _symptom(tries)
                culprits = [node for node in pair if rail.is_blamed(node)]
                if any(symptom != "wrong" or _port_symptom(rail, x) == symptom for x in culprits):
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
        seen = _describe_symptom(symptom, tries, gbps, self.rails[numbers[0]])
        if kind == "pair":
            text = f"{pair[0]} with {pair[1]}{on}: {seen}. Nothing shows which is at fault"
        else:
            text = f"The path between {pair[0]} and {pair[1]}{on}: {seen}. Both passed with others"
        outcome: Outcome = "fail"
        doubt = ""
        if symptom == "slow":
            outcome, doubt = _worst(self._pair_slowness(pair, kind, x) for x in numbers)
        elif symptom == "cut" and kind == "pair":
            outcome = "not-run"
        elif symptom == "cut" and gbps:
            outcome, doubt = "not-run", "A second try got through, so the fault may come and go"
        elif symptom == "cut" and all(len(each) == 1 for each in by_rail):
            outcome, doubt = "not-run", "Tried once"
        text = _joined(text, doubt) + _error_suffix(tries)
        return self._finding(kind, symptom, pair, numbers, text, outcome, gbps)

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

        Its ports are under the ordered rate or the spec's floor, or most are well under the
        fastest.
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
                    _tries_of(rail, slowest),
                    like_gbps=like_gbps,
                    ordered_gbps=self.settings.ordered_gbps,
                )
                text = _joined(text, doubt)
            found = self._finding("all", "slow", nodes, [number], text, outcome, gbps)
            if found.outcome != "pass":
                yield found

    def _all_alike(self, number: int, slowest_gbps: float) -> str:
        where = f"Rail {number}'s ports" if len(self.rails) > 1 else "The ports"
        return (
            f"{where} are alike, at about {show(self.rails[number].typical_gbps)} Gb/s "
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
        arrivals = self.evidence.arrivals
        fallen = [x for x in arrivals if SOCKETS in self.transports[x] and arrivals[x].rdma_ports]
        if fallen:
            names = name_list(fallen, 5)
            text = f"NCCL fell back to sockets on {names}, although RDMA ports are active"
            yield self._finding("all", "slow", fallen, [], text, "not-run")
        bypassed = [x for x in arrivals if NVLINK in self.transports[x]]
        if bypassed:
            text = (
                f"NCCL sent over NVLink on {name_list(bypassed, 5)}, which says nothing of a port"
            )
            yield self._finding("all", "slow", bypassed, [], text, "not-run")

    def _unused_ports(self) -> Iterator[NetworkFinding]:
        """Yield a finding for each node that used fewer ports than like nodes: one may be dead."""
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
                yield self._finding("node", "slow", (node,), [], text, outcome)

    def _together(self, earlier: Sequence[NetworkFinding]) -> Iterator[NetworkFinding]:
        """Yield the findings of the step in which all nodes exchange data at once."""
        for run in self.evidence.together:
            if run.wrong:
                text = f"With all {len(run.nodes)} nodes together: {_wrong_values([run])}"
                yield self._finding("all", "wrong", run.nodes, [], text, "fail")
        if not self.evidence.together_is_current:
            if self.evidence.ended:
                yield untested((), "Fewer than two nodes were fit to be tested together")
            return
        run = self.evidence.together[-1]
        if run.lost:
            return
        has_bad_path = any(x.kind == "path" and set(x.nodes) <= set(run.nodes) for x in earlier)
        who = f"All {len(run.nodes)} nodes together"
        floor = self._together_floor()
        if run.gbps is None:
            text = f"{who}: the traffic stopped{_error_suffix([run])}"
            yield self._finding("all", "cut", run.nodes, [], text, "not-run")
        elif run.gbps < floor and not has_bad_path:
            text = f"{who}: {show(run.gbps)} Gb/s, where at least {show(floor)} was expected"
            ordered_gbps = self.settings.ordered_gbps
            # It lasts for minutes, so no passing hitch explains it.
            outcome, doubt = slowness(run.gbps, [run], ordered_gbps=ordered_gbps, tries_needed=1)
            is_collapse = run.gbps < _TOGETHER_LEAST_OF_PAIR * self._pair_gbps()
            if outcome == "warn" and is_collapse and SOCKETS not in run.transports:
                outcome, doubt = "not-run", "A bad link and others' traffic would both explain it"
            yield self._finding("all", "slow", run.nodes, [], _joined(text, doubt), outcome)

    def _pair_gbps(self) -> float:
        return min((x.typical_gbps for x in self.rails if x.typical_gbps), default=0.0)

    def _together_floor(self) -> float:
        rails = min((arrival.rails for arrival in self.evidence.arrivals.values()), default=1)
        ports = min(self.settings.ordered_ports or 1, rails)
        ordered = _TOGETHER_SHARE_OF_ORDERED * ports * (self.settings.ordered_gbps or 0.0)
        return max(_TOGETHER_SHARE_OF_PAIR * self._pair_gbps(), ordered)

    def _untested(self) -> Iterator[NetworkFinding]:
        for node, cards in self.cards.items():
            arrival = self.evidence.arrivals.get(node)
            if node in self.evidence.lost or arrival is None:
                why = self.evidence.lost.get(node, "the journal does not name it")
            elif self.settings.device == "cuda" and arrival.rails < (cards or 0):
                why = f"its rank was given only {arrival.rails} of its {cards} cards"
            else:
                idle = [n for n in range(arrival.rails) if node not in self.rails[n].tries]
                if not idle or not self.evidence.ended:
                    continue
                why = f"it had no partner on rail {', '.join(map(str, idle))}"
            yield untested((node,), f"{node} was not fully tested: {why}")

    def _expected(self) -> str:
        override = self.settings.overrides.get(BANDWIDTH)
        if override and override.limit:
            return f"{override.limit.origin} asks for {override.limit}"
        ordered = show(self.settings.ordered_gbps or 0.0)
        return f"at least {SHARE_OF_ORDERED:.0%} of the ordered {ordered} was expected"

    def _port_names(self, node: str, numbers: list[int]) -> str:
        def name(number: int) -> str:
            adapters = " and ".join(sorted(self.adapters[node].get(number, ())))
            if adapters:
                return f"port {adapters} (GPU {number})"
            return f"the port of GPU {number}"

        return ", ".join(map(name, numbers))

    def _finding(
        self,
        kind: FindingKind,
        symptom: Symptom,
        nodes: Iterable[str],
        rails: list[int],
        text: str,
        outcome: Outcome,
        gbps: float | None = None,
    ) -> NetworkFinding:
        """Make a finding, with the spec's limit, severity or waiver applied."""
        name = INTEGRITY if symptom == "wrong" else BANDWIDTH
        value = gbps if symptom == "slow" else None
        check = Check(name=name, outcome=outcome, value=value, seen=text)
        if name in self.settings.overrides:
            check = _with_override(check, self.settings.overrides[name], is_slow=symptom == "slow")
        return NetworkFinding(
            check=name,
            outcome=check.outcome,
            kind=kind,
            nodes=tuple(nodes),
            rails=tuple(rails),
            text=check.seen,
            advice=_ADVICE[kind],
            waiver=check.waiver,
        )


def _with_override(check: Check, override: Override, *, is_slow: bool) -> Check:
    """Apply a spec's settings to a check.

    If the spec gives a floor, a severity or a waiver, that alone decides a slow link's outcome.
    """
    has_floor = override.limit is not None and override.limit.at_least is not None
    bounded = check.value is not None
    settles = override.severity or override.waiver or (has_floor and bounded)
    if is_slow and settles and check.outcome != "pass":
        check = replace(check, outcome="warn")
    return override.apply(check, bounded=bounded)


def _worst(judgements: Iterable[tuple[Outcome, str]]) -> tuple[Outcome, str]:
    return max(judgements, key=lambda each: WORST_LAST.index(each[0]))


def _joined(*sentences: str) -> str:
    return ". ".join(filter(None, sentences))


def _tries_of(rail: Rail, node: str) -> list[PairResult]:
    return [x for tries in rail.partners(node).values() for x in tries]


def _blaming_partners(rail: Rail, node: str) -> list[str]:
    tried = rail.partners(node)
    return [x for x in tried if x in rail.cleared and not all(map(rail.is_good, tried[x]))]


def _port_symptom(rail: Rail, node: str) -> Symptom:
    if node in rail.corrupting:
        return "wrong"
    if rail.best_gbps[node]:
        return "slow"
    return "cut"


def _symptom(tries: Sequence[PairResult]) -> Symptom:
    if any(x.wrong for x in tries):
        return "wrong"
    if any(x.gbps is None for x in tries):
        return "cut"
    return "slow"


def _describe_symptom(
    symptom: Symptom, tries: Sequence[PairResult], gbps: float, rail: Rail
) -> str:
    if symptom == "wrong":
        return _wrong_values(tries)
    if symptom == "cut":
        return "no traffic got through"
    usual = rail.typical_gbps
    text = f"{show(gbps)} Gb/s where others reach {show(usual)}"
    if gbps >= SHARE_OF_PEERS * usual:
        text += f" and the limit is {show(rail.limit_gbps)}"
    return text


def _wrong_values(tries: Sequence[PairResult]) -> str:
    count = sum(sum(x.wrong.values()) for x in tries)
    where = sorted({node for x in tries for node in x.wrong})
    return f"{counted(count, 'wrong value')} arrived at {name_list(where, 5)}"


def _error_suffix(tries: Sequence[PairResult]) -> str:
    return next((f" ({x.error})" for x in tries if x.error), "")
