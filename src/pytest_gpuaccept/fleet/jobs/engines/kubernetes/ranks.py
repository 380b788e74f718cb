"""The network test on Kubernetes: one Job for each rank.

A headless Service gives DNS names to the first ranks, any of which may coordinate the test.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from pytest_gpuaccept.fleet.jobs.engines.allocation import Allocation
from pytest_gpuaccept.fleet.jobs.engines.base import EngineError, JobStatus
from pytest_gpuaccept.fleet.jobs.network_job import COORDINATORS, NetworkJob
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, rank_script
from pytest_gpuaccept.fleet.jobs.state import FleetPlan, Node, NodeJob

from . import inventory, manifest
from .kubectl import Kubectl
from .manifest import CONFIG_MAP_NAME, JOB_NAME, MACHINE, prologue
from .objects import Resource
from .progress import SILENT

if TYPE_CHECKING:
    from .engine import Kubernetes

SERVICE_NAME = "service.json"


class KubernetesRanks(Allocation):
    """Runs the network test on Kubernetes, with one Job for each rank."""

    engine: "Kubernetes"

    def __init__(self, engine: "Kubernetes", kubectl: Kubectl) -> None:
        super().__init__(engine)
        self._kubectl = kubectl

    def obstacles(self, nodes: Sequence[Node]) -> dict[str, str]:
        tolerations = self.engine.template["spec"]["template"]["spec"].get("tolerations", [])
        listed = self._kubectl.get(Resource, "nodes")
        found = {x.metadata.name: inventory.obstacles(x, tolerations) for x in listed}
        whys = {node.name: found.get(node.name, ["not in the cluster"]) for node in nodes}
        return {name: ", ".join(why) for name, why in whys.items() if why}

    def files(self, plan: FleetPlan, job: NetworkJob) -> dict[str, str]:
        hosts = [f"{rank.name}.{job.name}" for rank in job.coordinators()]
        files = {}
        for number, rank in enumerate(job.ranks()):
            made = manifest.job_manifest(self.engine.template, plan, rank, job.plan.deadline_s)
            if number < COORDINATORS:
                manifest.join_service(made, job.name)
            files[f"{number}/{JOB_NAME}"] = json.dumps(made, indent=2)
            files[f"{number}/{SCRIPT_NAME}"] = rank_script(
                plan, job, rank=str(number), machine=MACHINE, hosts=hosts, enter=prologue()
            )
        return files

    def commands(self, plan: FleetPlan, job: NetworkJob) -> list[list[str]]:
        numbers = range(len(job.nodes))
        paths = [
            *(f"{number}/{JOB_NAME}" for number in numbers),
            SERVICE_NAME,
            *(f"{number}/{CONFIG_MAP_NAME}" for number in numbers),
        ]
        return [self._kubectl.command("create", f"--filename={path}") for path in paths]

    def submit(self, plan: FleetPlan, job: NetworkJob) -> None:
        """Create the Jobs, the Service, and last the ConfigMaps, so that pods start together."""
        ranks = job.ranks()
        owners = self.engine.for_each(
            lambda rank: self.engine.create(rank.folder / JOB_NAME), ranks
        )
        service = manifest.headless_service(job.name)
        self.engine.create_owned(job.folder / SERVICE_NAME, service, owners[:COORDINATORS])
        pairs = zip(ranks, owners, strict=True)
        self.engine.for_each(lambda pair: self.engine.send_files(*pair), pairs)

    def status(self, job: NetworkJob) -> JobStatus:
        # The stage and detail on record are the whole job's, and say nothing of one rank.
        ranks = [
            replace(rank, attempt=msgspec.structs.replace(rank.attempt, stage="queued", detail=""))
            for rank in job.ranks()
        ]
        statuses = dict(zip((x.name for x in job.nodes), self.engine.poll(ranks), strict=True))
        return overall(statuses, job.plan.settings.arrival_s)

    def cancel(self, job: NetworkJob) -> None:
        self._on_each(self.engine.cancel, job.ranks())

    def fetch(self, job: NetworkJob) -> None:
        """Fetch each rank's output from its pod's log, and delete the rank's Job.

        If that fails for a rank that may have coordinated, and so may hold the test's journal, keep
        its Job and raise EngineError. Any other rank's Job is deleted all the same.
        """
        coordinators = job.coordinators()

        def fetch_rank(rank: NodeJob) -> None:
            try:
                self.engine.fetch(rank)
            except EngineError:
                if rank in coordinators:
                    raise
                self.engine.delete(rank)

        self._on_each(fetch_rank, job.ranks())


def overall(ranks: dict[str, JobStatus], arrival_s: float) -> JobStatus:
    """Combine the ranks' statuses into the whole job's.

    One rank's early failure does not end the job while others may yet start within `arrival_s`.
    """
    detail = next((f"{node}: {x.detail}" for node, x in ranks.items() if x.detail), "")
    ended = [x for x in ranks.values() if x.stage == "ended"]
    running = [x for x in ranks.values() if x.stage == "running"]
    if any(x.detail != SILENT for x in running):
        return JobStatus("running", detail)
    waited = any(x.started and time.time() - x.started > arrival_s for x in ended)
    if waited or len(ended) == len(ranks):
        return JobStatus("ended", detail)
    if running:
        return JobStatus("running", detail)
    return JobStatus("queued", detail)
