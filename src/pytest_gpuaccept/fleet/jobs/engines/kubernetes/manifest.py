"""Builds a node's Job, and the ConfigMap that carries its script and inputs."""

import base64
import copy
import io
import json
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from pytest_gpuaccept.fleet.jobs.engines.base import EngineError
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, WIND_UP_S
from pytest_gpuaccept.fleet.jobs.state import INPUTS_NAME, FleetPlan, NodeJob
from pytest_gpuaccept.record.errors import InputError

from .kubectl import Kubectl

Manifest = dict[str, Any]

JOB_NAME = "job.json"
CONFIG_MAP_NAME = "config-map.json"
MACHINE = '"$GPUACCEPT_NODE"'  # shell text for the name of the pod's node
CONTAINER = "gpuaccept"
GPU_RESOURCE = "nvidia.com/gpu"
JOB_LABEL = "gpuaccept/job"
RESERVING_TAINT = "gpuaccept/reserved"
TOLERATED_TAINTS = (GPU_RESOURCE, RESERVING_TAINT)
GRACE_S = 60  # job.sh gives a stopped run 20 s, and then sends its output
MAX_INPUT_BYTES = 900 << 10  # a ConfigMap holds 1 MiB
_OURS = {"app.kubernetes.io/managed-by": "gpuaccept"}
_SERVICE_LABEL = "gpuaccept/service"
_NOBODY = 65534
_OPENSHIFT_API = "security.openshift.io/v1"
_GIB_PER_GPU = 2


def prologue() -> str:
    """Return the shell text that unpacks a pod's inputs, and sends its output on exit."""
    return Path(__file__).with_name("pod.sh").read_text()


def job_template(kubectl: Kubectl) -> Manifest:
    """Return what all nodes' Jobs share, with each --submit-option merged in by kubectl."""
    container = {
        "name": CONTAINER,
        "image": kubectl.site.image,
        # All text from the user is in the script, since the kubelet expands $(NAME) in a command.
        "command": ["sh", f"job/{SCRIPT_NAME}"],
        "workingDir": "/work",
        "env": [
            {"name": "GPUACCEPT_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        ],
        "volumeMounts": [
            {"name": "work", "mountPath": "/work"},
            {"name": "job", "mountPath": "/work/job", "readOnly": True},
            {"name": "shm", "mountPath": "/dev/shm"},  # the default of 64 MB is too small for NCCL
        ],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_S,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "dnsPolicy": "ClusterFirstWithHostNet",  # in case a patch sets hostNetwork
        "securityContext": {
            "runAsNonRoot": True,
            **_user(kubectl),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [
            {"name": "work", "emptyDir": {}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    # The rule puts an eviction into the Job's own status, which outlasts the pod.
    evicted = {
        "action": "FailJob",
        "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
    }
    job: Manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "template"},
        "spec": {"podFailurePolicy": {"rules": [evicted]}, "template": {"spec": pod}},
    }
    for patch in kubectl.site.submit_option:
        job = _patched(kubectl, job, patch)
    _refuse_idle_capability(job["spec"]["template"]["spec"])
    return job


def job_manifest(template: Manifest, plan: FleetPlan, job: NodeJob, deadline_s: int) -> Manifest:
    """Return a node's Job: the template plus its name, node, cards and a ban on retries.

    These are added last, so that no --submit-option can change them.
    """
    manifest = copy.deepcopy(template)
    spec = manifest["spec"]
    manifest["metadata"]["name"] = job.name
    for holder in (manifest, spec["template"]):
        holder.setdefault("metadata", {}).setdefault("labels", {}).update(_labels(job))
    spec["backoffLimit"] = 0
    spec["activeDeadlineSeconds"] = plan.max_wait_s + deadline_s + WIND_UP_S
    pod = spec["template"]["spec"]
    # By affinity, since nodeName would bypass the scheduler and so fail on a busy node.
    named = {"key": "metadata.name", "operator": "In", "values": [job.node.name]}
    required = {"nodeSelectorTerms": [{"matchFields": [named]}]}
    pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    pod.setdefault("tolerations", []).extend(
        {"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in TOLERATED_TAINTS
    )
    pod["volumes"].append({"name": "job", "configMap": {"name": job.name}})
    [container] = [x for x in pod["containers"] if x["name"] == CONTAINER]
    _add_resources(container.setdefault("resources", {}), plan, job)
    return manifest


def config_map(job: NodeJob) -> Manifest:
    """Return the ConfigMap that holds the job's script and input files."""
    inputs = io.BytesIO()
    with tarfile.open(fileobj=inputs, mode="w:gz", dereference=True) as archive:
        archive.add(job.folder.parents[2] / INPUTS_NAME, INPUTS_NAME)
    files = {SCRIPT_NAME: (job.folder / SCRIPT_NAME).read_bytes(), "inputs.tgz": inputs.getvalue()}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": job.name, "labels": _labels(job)},
        "immutable": True,
        "binaryData": {name: base64.b64encode(data).decode() for name, data in files.items()},
    }


def headless_service(name: str) -> Manifest:
    """Return a headless Service, which gives each member pod the DNS name JOB.SERVICE."""
    spec = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {_SERVICE_LABEL: name},
    }
    metadata = {"name": name, "labels": _OURS}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def join_service(job: Manifest, service: str) -> None:
    template = job["spec"]["template"]
    template["metadata"]["labels"][_SERVICE_LABEL] = service
    template["spec"] |= {"hostname": job["metadata"]["name"], "subdomain": service}


def _user(kubectl: Kubectl) -> Manifest:
    """Return the pod's user and group settings, or none on OpenShift, which assigns its own."""
    if _OPENSHIFT_API in kubectl.run("api-versions").split():
        return {}
    return {"runAsUser": _NOBODY, "runAsGroup": _NOBODY}


def _refuse_idle_capability(pod: Manifest) -> None:
    """Raise InputError if a non-root pod adds IPC_LOCK, which would have no effect for it."""
    [container] = [x for x in pod["containers"] if x["name"] == CONTAINER]
    context = pod.get("securityContext", {}) | container.get("securityContext", {})
    added = context.get("capabilities", {}).get("add", ())
    is_unprivileged = context.get("runAsNonRoot") or context.get("runAsUser")
    if is_unprivileged and any(name.upper().endswith("IPC_LOCK") for name in added):
        raise InputError(
            "--submit-option adds IPC_LOCK, which takes effect only for root. Put runAsUser: 0 and "
            "runAsNonRoot: false beside it, or leave it out if locked memory has no limit."
        )


def _labels(job: NodeJob) -> dict[str, str]:
    return {**_OURS, JOB_LABEL: job.name}


def _add_resources(resources: Manifest, plan: FleetPlan, job: NodeJob) -> None:
    """Request all the node's healthy cards. Limit CPU and memory only if the user asked to."""
    site, cards = plan.site, job.node.gpus or 1
    limits, requests = resources.setdefault("limits", {}), resources.setdefault("requests", {})
    limits[GPU_RESOURCE] = job.node.slot_gpus or cards
    if site.cpus:
        limits["cpu"] = site.cpus
    if site.memory_gib:
        limits["memory"] = f"{site.memory_gib}Gi"
    for name, least in (("cpu", cards), ("memory", f"{cards * _GIB_PER_GPU}Gi")):
        requests.setdefault(name, limits.get(name, least))


def _patched(kubectl: Kubectl, job: Manifest, patch: str) -> Manifest:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.json")
        path.write_text(json.dumps(job), encoding="utf-8")
        try:
            job = kubectl.read(
                Manifest, "patch", "--local", f"--filename={path}", f"--patch={patch}"
            )
            pod = job["spec"]["template"]["spec"]
            if not (pod["volumes"] and any(x["name"] == CONTAINER for x in pod["containers"])):
                raise KeyError(CONTAINER)
        except EngineError as error:
            raise InputError(f"--submit-option is not a valid patch for a Job: {error}") from None
        except (KeyError, TypeError):
            raise InputError("--submit-option removes the Job's container or volumes.") from None
    return job
