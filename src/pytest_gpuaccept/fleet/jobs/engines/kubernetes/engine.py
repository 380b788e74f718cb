"""Creates, follows and removes the Jobs, each of which runs one script on one node."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pytest_gpuaccept.fleet.jobs.engines.allocation import Allocation
from pytest_gpuaccept.fleet.jobs.engines.archive import MAX_BYTES
from pytest_gpuaccept.fleet.jobs.engines.base import Engine, EngineError, JobStatus, call, pick
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, job_script
from pytest_gpuaccept.fleet.jobs.state import FleetPlan, Node, NodeJob, Site
from pytest_gpuaccept.record.errors import InputError

from . import inventory, manifest
from .kubectl import Kubectl
from .manifest import CONFIG_MAP_NAME, CONTAINER, JOB_LABEL, JOB_NAME, Manifest
from .objects import ClusterEvent, Metadata, Resource
from .pod_log import unpack_log
from .progress import eviction, has_started, of_pod, progress
from .ranks import KubernetesRanks

_TRANSFER_S = 600
_ATTACH_S = 20


class Kubernetes(Engine):
    """Runs each node's test as a Kubernetes Job."""

    settings = (
        "image",
        "kubeconfig",
        "context",
        "namespace",
        "selector",
        "cpus",
        "memory_gib",
        "submit_option",
    )
    calls_at_once = 16
    max_input_bytes = manifest.MAX_INPUT_BYTES

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._kubectl = Kubectl(site)

    def fix_defaults(self) -> None:
        self.site = self._kubectl.site = self._kubectl.resolved_site

    def nodes(self, names: Sequence[str]) -> list[Node]:
        listed = self._kubectl.get(Resource, "nodes", f"--selector={self.site.selector}")
        return pick([inventory.describe(x) for x in listed if inventory.has_gpus(x)], names)

    def inventory_warning(self, node: Node) -> str:
        if node.status == "ready":
            return ""
        return node.status

    def files(self, plan: FleetPlan, job: NodeJob) -> dict[str, str]:
        if self.site.keep:
            raise InputError("--keep does nothing with kubernetes: see gpuaccept fleet label.")
        made = manifest.job_manifest(self.template, plan, job, plan.deadline_s)
        return {
            JOB_NAME: json.dumps(made, indent=2),
            SCRIPT_NAME: job_script(plan, job, machine=manifest.MACHINE, enter=manifest.prologue()),
        }

    def commands(self, plan: FleetPlan, job: NodeJob) -> list[list[str]]:
        """Return the commands that create the Job, and then its ConfigMap, which needs its UID."""
        names = (JOB_NAME, CONFIG_MAP_NAME)
        return [self._kubectl.command("create", f"--filename={name}") for name in names]

    def submit(self, plan: FleetPlan, job: NodeJob) -> None:
        self.send_files(job, self.create(job.folder / JOB_NAME))

    def allocation(self) -> Allocation:
        return KubernetesRanks(self, self._kubectl)

    def drain_command(self, node: str, *, busy: bool) -> list[str]:
        if busy:  # A cordon would keep this test out too.
            words = ["taint", "node", node, f"{manifest.RESERVING_TAINT}:NoSchedule"]
        else:
            words = ["cordon", node]
        return self._kubectl.command(*words)

    @cached_property
    def template(self) -> Manifest:
        if not self.site.image:
            raise InputError("Kubernetes needs an --image that holds this product.")
        return manifest.job_template(self._kubectl)

    def create(self, path: Path) -> Metadata:
        # From standard input, since kubectl splits a file's path at each comma.
        with path.open("rb") as file:
            return self._kubectl.read(Resource, "create", "--filename=-", stdin=file).metadata

    def create_owned(self, path: Path, made: Manifest, owners: Sequence[Metadata]) -> None:
        """Create an object that Kubernetes removes once these Jobs are gone."""
        made["metadata"]["ownerReferences"] = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": x.name, "uid": x.uid} for x in owners
        ]
        path.write_text(json.dumps(made, indent=2), encoding="utf-8")
        self.create(path)

    def send_files(self, job: NodeJob, owner: Metadata) -> None:
        """Create the job's ConfigMap, for which its pod waits."""
        self.create_owned(job.folder / CONFIG_MAP_NAME, manifest.config_map(job), [owner])

    def poll(self, jobs: Sequence[NodeJob]) -> list[JobStatus]:
        listed = self._kubectl.get(Resource, "jobs,pods", f"--selector={JOB_LABEL}")
        found = {(x.kind, x.metadata.labels[JOB_LABEL]): x for x in listed}
        states = [(job, found.get(("Job", job.name)), found.get(("Pod", job.name))) for job in jobs]
        refusals = {}
        if any(made and not pod for _, made, pod in states):
            refusals = self._refusals()
        return [
            progress(job.attempt, made, pod, refusals.get(job.name, ""))
            for job, made, pod in states
        ]

    def cancel(self, job: NodeJob) -> None:
        """Delete the Job, saving its pod's output from the log, which is deleted with it."""
        pod = self._pod(job)
        if pod is None or not has_started(pod) or pod.metadata.deletion_timestamp:
            self.delete(job)
            return
        with tempfile.TemporaryFile(dir=job.folder) as log:
            command = [*self._log_command(pod), "--follow"]
            quiet = subprocess.DEVNULL
            with subprocess.Popen(command, stdin=quiet, stdout=log, stderr=quiet) as follower:
                try:
                    deadline = time.monotonic() + _ATTACH_S
                    while (
                        follower.poll() is None and not log.tell() and time.monotonic() < deadline
                    ):
                        time.sleep(0.1)
                    self.delete(job)
                    wait_s = manifest.GRACE_S if log.tell() else 0
                    with suppress(subprocess.TimeoutExpired):
                        follower.wait(wait_s)
                finally:
                    follower.kill()
            unpack_log(log, job.output)

    def fetch(self, job: NodeJob) -> None:
        """Unpack the output from the pod's log and delete the Job. If that fails, keep the Job."""
        pod = None if job.output.exists() else self._pod(job)
        if pod and has_started(pod):
            with tempfile.TemporaryFile(dir=job.folder) as log:
                try:
                    call(self._log_command(pod), stdout=log, timeout_s=_TRANSFER_S)
                except EngineError as error:
                    if not eviction(pod):  # which takes the log away for good
                        why = f"Its log is out of reach, so Job {job.name} is kept: {error}"
                        raise EngineError(why) from None
                if not unpack_log(log, job.output) and not of_pod(pod).detail:
                    raise EngineError(f"Its log holds no result: see kubectl logs job/{job.name}")
        self.delete(job)

    def delete(self, job: NodeJob) -> None:
        self._kubectl.run("delete", "job", job.name, "--ignore-not-found", "--wait=false")

    def _pod(self, job: NodeJob) -> Resource | None:
        pods = self._kubectl.get(Resource, "pods", f"--selector={JOB_LABEL}={job.name}")
        return pods[-1] if pods else None

    def _log_command(self, pod: Resource) -> list[str]:
        options = (f"--container={CONTAINER}", f"--limit-bytes={MAX_BYTES}")
        return self._kubectl.command("logs", pod.metadata.name, *options)

    def _refusals(self) -> dict[str, str]:
        """Return, by Job, the latest reason that its pod could not be created."""
        wanted = "--field-selector=reason=FailedCreate,involvedObject.kind=Job"
        try:
            events = self._kubectl.get(ClusterEvent, "events", wanted)
        except EngineError:  # only the explanation is lost
            return {}
        events.sort(key=lambda event: event.last_timestamp or "")
        return {x.involved_object.name: x.message.rpartition("forbidden: ")[2] for x in events}
