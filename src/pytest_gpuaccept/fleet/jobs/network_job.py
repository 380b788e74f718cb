"""The network test's jobs in a fleet's folder.

network/N/job.json      the state of the Nth job, and which nodes it has
network/N/R/output/     what its rank R sent back
"""

from dataclasses import dataclass

import msgspec
from msgspec.structs import asdict, replace

from .state import (
    Attempt,
    Fleet,
    FleetJob,
    NetworkPlan,
    Node,
    NodeJob,
    next_folder,
    numbered_files,
    read_json,
    write_json,
)

COORDINATORS = 3
_FOLDER_NAME = "network"
_RECORD_NAME = "job.json"
_FIRST_PORT, _PORTS = 20_000, 10_000  # below the range from which Linux picks a client's port


class _JobRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of job.json: a network job's state, and the nodes that take part in it."""

    attempt: Attempt
    nodes: tuple[Node, ...] = ()
    left_out: dict[str, str] = {}
    resumes: bool = False


@dataclass(frozen=True)
class NetworkJob(FleetJob):
    """One job of the network test, which runs one rank on each node at the same time."""

    plan: NetworkPlan
    nodes: tuple[Node, ...]  # narrowed to the fit ones when it is submitted
    left_out: dict[str, str]  # the other nodes, and why
    resumes: bool  # it goes on from the journal of the job before it

    @property
    def port(self) -> int:
        return self.plan.settings.port or _FIRST_PORT + int(self.attempt.token, 16) % _PORTS

    def ranks(self) -> list[NodeJob]:
        """Return each rank as a job of its own, for an engine that starts each by itself."""
        token = self.attempt.token
        return [
            NodeJob(self.folder / str(n), replace(self.attempt, token=f"{token}-{n}"), node)
            for n, node in enumerate(self.nodes)
        ]

    def coordinators(self) -> list[NodeJob]:
        """Return the first three ranks, any of which may become the test's coordinator.

        As coordinator, rank R listens on the test's base port plus R.
        """
        return self.ranks()[:COORDINATORS]

    def whole(self) -> NodeJob:
        """Return all the ranks as a single job, for a scheduler that tracks them under one name."""
        return NodeJob(self.folder, self.attempt, self.nodes[0])

    def _write(self) -> None:
        record = msgspec.convert(self, _JobRecord, from_attributes=True)
        write_json(self.folder / _RECORD_NAME, record)


def network_jobs(fleet: Fleet) -> list[NetworkJob]:
    """Return the fleet's network jobs, oldest first. If none is saved, return one new job."""
    assert fleet.plan.network
    return [
        NetworkJob(path.parent, plan=fleet.plan.network, **asdict(read_json(path, _JobRecord)))
        for path in numbered_files(fleet.folder / _FOLDER_NAME, _RECORD_NAME)
    ] or [next_network_job(fleet)]


def next_network_job(fleet: Fleet, *, resumes: bool = False, repair: str = "") -> NetworkJob:
    """Return a new job, which is not on disk until it is saved."""
    plan, folder = fleet.plan.network, next_folder(fleet.folder / _FOLDER_NAME, _RECORD_NAME)
    assert plan
    return NetworkJob(
        folder, Attempt(repair=repair), plan, plan.nodes, left_out={}, resumes=resumes
    )
