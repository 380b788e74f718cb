"""The interface through which an engine starts one rank on each node, all at the same time."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob
from pytest_gpuaccept.fleet.jobs.state import FleetPlan, Node, NodeJob

from .base import Engine, EngineError, JobStatus, Launcher

NODES_NAME = "nodes.txt"


def node_list(job: NetworkJob) -> str:
    return "".join(f"{node.name}\n" for node in job.nodes)


def find_number(machine: str) -> str:
    """Return shell text that sets $number to a machine's line in nodes.txt, counted from 0.

    That is its rank. The scheduler's own task number would not do, since its order may differ.
    """
    return f'line=$(grep -inxF -e "{machine}" {NODES_NAME}) && number=$((${{line%%:*}} - 1))'


class Allocation(Launcher[NetworkJob]):
    """Launches the network test's ranks, one on each node.

    Each rank runs `rank_script` in a folder that holds inputs/, and one that fails must not end the
    others. By default the scheduler sees all the ranks as one job.
    """

    shares_software: ClassVar[bool] = False  # the nodes see this host's environments

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def obstacles(self, nodes: Sequence[Node]) -> dict[str, str]:
        """Map each unavailable node to the reason. Waiting for one would hold up all the others."""
        return {}

    def lacks_torch(self, nodes: Sequence[Node]) -> str:
        """Return the name of a node that has no PyTorch, or "" if none is found.

        By default no node is examined. An engine that can look before it submits overrides this.
        """
        return ""

    def commands(self, plan: FleetPlan, job: NetworkJob) -> list[list[str]]:
        return self.engine.commands(plan, job.whole())

    def poll(self, jobs: Sequence[NetworkJob]) -> list[JobStatus]:
        return [self.status(job) for job in jobs]

    def status(self, job: NetworkJob) -> JobStatus:
        """Return "running" while any rank runs, and "ended" once none does or will."""
        return self.engine.poll([job.whole()])[0]

    def cancel(self, job: NetworkJob) -> None:
        self.engine.cancel(job.whole())

    def fetch(self, job: NetworkJob) -> None:
        self.engine.fetch(job.whole())

    def _on_each(
        self, action: Callable[[NodeJob], object], ranks: list[NodeJob], may_fail: int = 0
    ) -> None:
        """Run an action on every rank, then raise the first error if over `may_fail` failed."""

        def error_of(rank: NodeJob) -> str:
            try:
                action(rank)
            except EngineError as error:
                return f"{rank.node.name}: {error}"
            return ""

        errors = list(filter(None, self.engine.for_each(error_of, ranks)))
        if len(errors) > may_fail:
            raise EngineError(errors[0])
