"""The rank that leads the network test: it hands out each step, and records the results."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from .evidence import Evidence
from .journal import Arrival, NetworkEnd, NetworkEntry, NetworkStart, NetworkStep, PairResult
from .messages import Brief, Command, arrival_key, command_key, line_key, reply_key
from .search import fit_for_together, next_round
from .store import POLL_S
from .workers import RankResult


class Coordinator:
    """Leads the network test: chooses the pairs of each round, and records their results."""

    def __init__(self, store: Any, brief: Brief, journal: Sequence[NetworkEntry]) -> None:
        self.store, self.brief, self.settings = store, brief, brief.settings
        self.evidence = Evidence((), brief.settings.floor_gbps)
        self.lines = self.commands = 0
        for entry in journal:
            self._record(entry)

    def run(self) -> None:
        """Coordinate the test: measure pairs in rounds, and then the sound nodes all at once.

        If no other rank joins, return without recording anything, since this node may be the one
        that is cut off from the network.
        """
        start = self._count_ranks()
        if len(start.arrivals) < 2:
            return
        self._record(start)
        while True:
            pairs = next_round(self.evidence)
            if not pairs:
                break
            number = self.evidence.rounds + 1
            for rail, chosen in pairs.items():
                present = [pair for pair in chosen if self.evidence.lost.keys().isdisjoint(pair)]
                self._measure(number, rail, present)
        nodes = tuple(fit_for_together(self.evidence))
        if len(nodes) >= 2 and not self.evidence.together_is_current:
            self._measure(self.evidence.rounds + 1, None, [nodes])
        self._record(NetworkEnd(time.time()))
        listening = (arrival.node for arrival in start.arrivals)
        self._ask(Command(journal_lines=self.lines), listening, self.settings.timeout_s)

    def _count_ranks(self) -> NetworkStart:
        """Wait for the nodes to join, and return the journal entry that says which did.

        Each node that joins extends the wait, since large jobs start slowly.
        """
        wait_s = self.settings.arrival_s
        keys = {node: arrival_key(node) for node in self.brief.nodes}
        said = self._gather(keys, wait_s, again_s=wait_s)
        never = f"its rank did not arrive in {wait_s:.0f} s"
        arrivals = (
            msgspec.structs.replace(msgspec.json.decode(said[node], type=Arrival), node=node)
            for node in keys
            if node in said
        )
        absent = self.brief.left_out | {node: never for node in keys if node not in said}
        return NetworkStart(time=time.time(), arrivals=tuple(arrivals), absent=absent)

    def _measure(self, number: int, rail: int | None, groups: Sequence[tuple[str, ...]]) -> None:
        together = rail is None
        work = self.settings.work(together=together, seed=self.lines)
        nodes = [node for group in groups for node in group]
        command = Command(
            journal_lines=self.lines,
            work=work,
            rail=rail,
            groups=tuple(groups),
            rails={node: self.evidence.arrivals[node].rails for node in nodes if together},
        )
        said = self._ask(command, nodes, work.longest_s + self.settings.timeout_s)
        replies = {node: msgspec.json.decode(said[node], type=list[RankResult]) for node in said}
        measurements = tuple(combine(group, replies) for group in groups)
        self._record(NetworkStep(round=number, rail=rail, measurements=measurements))

    def _ask(self, command: Command, nodes: Iterable[str], wait_s: float) -> dict[str, bytes]:
        number, self.commands = self.commands, self.commands + 1
        self.store.set(command_key(number), msgspec.json.encode(command))
        return self._gather({node: reply_key(number, node) for node in nodes}, wait_s)

    def _gather(
        self, keys: Mapping[str, str], wait_s: float, *, again_s: float = 0.0
    ) -> dict[str, bytes]:
        """Wait for each node's key in the store, and return the values that came in time.

        Each value that arrives extends the deadline to at least `again_s` from then.
        """
        found: dict[str, bytes] = {}
        deadline = time.monotonic() + wait_s
        while len(found) < len(keys) and time.monotonic() < deadline:
            time.sleep(POLL_S)
            for node, key in keys.items():
                if node not in found and self.store.check([key]):
                    found[node] = self.store.get(key)
                    deadline = max(deadline, time.monotonic() + again_s)
        return found

    def _record(self, entry: NetworkEntry) -> None:
        self.evidence.add(entry)
        self.store.set(line_key(self.lines), msgspec.json.encode(entry))
        self.lines += 1


def combine(nodes: tuple[str, ...], replies: Mapping[str, Sequence[RankResult]]) -> PairResult:
    """Combine the ranks' results into one for their group, with the slowest rank's speed."""
    silent = [RankResult(lost="its rank stopped answering")]
    results = [(node, result) for node in nodes for result in replies.get(node) or silent]
    wrong: dict[str, int] = {}
    for node, result in results:
        if result.progress.wrong:
            wrong[node] = wrong.get(node, 0) + result.progress.wrong

    def slowest(name: str) -> float | None:
        if not all(result.progress.finished for _, result in results):
            return None
        return float(f"{min(getattr(result.progress, name) for _, result in results):.4g}")

    return PairResult(
        nodes=nodes,
        gbps=slowest("gbps"),
        all_gather_gbps=slowest("all_gather_gbps"),
        all_to_all_gbps=slowest("all_to_all_gbps"),
        wrong=wrong,
        error=next((result.error for _, result in results if result.error), ""),
        lost={node: result.lost for node, result in results if result.lost},
        transports=tuple(sorted({name for _, result in results for name in result.transports})),
        adapters={node: x.adapters for node, x in results if x.adapters and len(results) == 2},
    )
