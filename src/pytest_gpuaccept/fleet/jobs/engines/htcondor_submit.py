"""Writes HTCondor's submit files. Their paths are relative, so the folder may have any name."""

import re
from collections.abc import Mapping

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, WIND_UP_S
from pytest_gpuaccept.fleet.jobs.state import (
    INPUTS_NAME,
    OUTPUT_NAME,
    FleetPlan,
    Node,
    NodeJob,
    Site,
)
from pytest_gpuaccept.record.errors import InputError

from .allocation import NODES_NAME

SUBMIT_NAME = "job.submit"
RANKS_NAME = "ranks"
LOG_NAME = "condor.log"
TOKEN_ATTRIBUTE = "GpuAcceptToken"
UNIVERSES = ("vanilla", "container", "docker")
NEVER_MATCHED = 7001  # a HoldReasonSubCode of our own

# A node that does not advertise its level (Arm, or an old HTCondor) is given the chance.
_FOR_TENSORFLOW = '(TARGET.Microarch =?= undefined || TARGET.Microarch >= "x86_64-v3")'
_CPUS_A_GPU, _MEMORY_MIB_A_GPU = 2, 8192  # where the slot is not known beforehand
_RUN_DISK_MIB = 1024
_BUNDLE_GROWTH = 5  # the archive, its wheels, and the environment that they make
_RAN = "(NumShadowStarts ?: 0) > 0"


def submit_file(plan: FleetPlan, job: NodeJob, changes: Mapping[str, object] = {}) -> str:
    """Return a job's submit file. `changes` replace or add to its submit commands."""
    site, node = plan.site, job.node
    requirements = []
    if node.pinned:
        requirements.append(f"TARGET.Machine == {_string(node.name)}")
    if not site.any_cpu:
        requirements.append(_FOR_TENSORFLOW)
    if site.constraint:
        requirements.append(f"({_one_line(site.constraint)})")
    # An evicted job, or one whose image cannot start, would otherwise be matched for ever.
    requirements.append("(MY.NumShadowStarts ?: 0) == 0")
    commands = {
        **_universe(site),
        "executable": SCRIPT_NAME,
        "batch_name": "gpuaccept",
        f"+{TOKEN_ATTRIBUTE}": f'"{job.attempt.token}"',
        "requirements": " && ".join(requirements),
        **_resources(plan, node),
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": f"../../../{INPUTS_NAME}",
        "transfer_output_files": OUTPUT_NAME,
        "log": LOG_NAME,
        "error": "condor.err",
        "allowed_execute_duration": plan.deadline_s + WIND_UP_S,
        "periodic_hold": f"JobStatus == 1 && ({_RAN} || time() - QDate > {plan.max_wait_s})",
        "periodic_hold_subcode": f"{_RAN} ? 0 : {NEVER_MATCHED}",
        "periodic_hold_reason": f'{_RAN} ? strcat("Evicted, or could not start: ", '
        f'VacateReason ?: "see {LOG_NAME}") : "Never matched"',
        **changes,
    }
    lines = [f"{name} = {value}" for name, value in commands.items()]
    return "\n".join([*lines, *map(_one_line, site.submit_option), "queue", ""])


def parallel_submit_file(plan: FleetPlan, job: NetworkJob) -> str:
    """Return the network test's submit file. Each rank requests the smallest node's resources."""
    smallest = Node(
        name="",
        pinned=False,
        gpus=min(node.gpus or 1 for node in job.nodes),
        cpus=min((node.cpus for node in job.nodes if node.cpus), default=None),
        memory_mib=min((node.memory_mib for node in job.nodes if node.memory_mib), default=None),
    )
    names = ", ".join(_string(node.name) for node in job.nodes)
    # A parallel job's shadow still sees it as idle, so only its count of shadows can be trusted.
    shadows = "(NumShadowStarts ?: 0)"
    changes = {
        "universe": "parallel",
        "machine_count": len(job.nodes),
        "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"',
        "requirements": f"member(TARGET.Machine, {{{names}}})",
        "transfer_input_files": f"../../{INPUTS_NAME}, {NODES_NAME}",
        "transfer_output_files": f"{RANKS_NAME}/",
        "error": "condor.$(Node).err",
        "allowed_execute_duration": job.plan.deadline_s + WIND_UP_S,
        "periodic_hold": f"{shadows} > 1 || ({shadows} == 0 && time() - QDate > {plan.max_wait_s})",
    }
    return submit_file(plan, NodeJob(job.folder, job.attempt, smallest), changes)


def lacks_instructions(site: Site, node: Node) -> bool:
    """Say whether the node's CPU is known to be older than x86-64-v3, which TensorFlow needs.

    With --any-cpu the answer is always False.
    """
    return not site.any_cpu and "" < node.microarch.lower() < "x86_64-v3"


def _universe(site: Site) -> dict[str, str]:
    if not site.image:
        if site.universe not in ("", "vanilla"):
            raise InputError(f"The {site.universe} universe needs --image.")
        return {"universe": "vanilla"}
    universe = site.universe or "container"
    if universe == "vanilla":
        return {"universe": universe, "+SingularityImage": _string(site.image, whole=True)}
    if universe == "docker":
        return {"universe": universe, "docker_image": _text(site.image.removeprefix("docker://"))}
    commands = {"universe": universe, "container_image": _text(site.image)}
    if "://" not in site.image:  # a file that the nodes can see already
        commands["transfer_container"] = "false"
    return commands


def _resources(plan: FleetPlan, node: Node) -> dict[str, object]:
    """Return the job's requests: its cards, and their share of the slot's cores and memory."""
    site = plan.site
    gpus = site.gpus or node.slot_gpus or node.gpus
    share = 1.0
    if gpus and node.slot_gpus:
        share = min(1.0, gpus / node.slot_gpus)
    cpus, memory_mib = _CPUS_A_GPU * (gpus or 1), _MEMORY_MIB_A_GPU * (gpus or 1)
    if node.cpus:
        cpus = int(node.cpus * share)
    if node.memory_mib:
        memory_mib = int(node.memory_mib * share)
    if site.disk_gib:
        disk = f"{site.disk_gib}GB"
    else:
        disk = f"{_RUN_DISK_MIB + _BUNDLE_GROWTH * (plan.bundle_bytes >> 20)}MB"
    return {
        "request_gpus": gpus or "TARGET.TotalGPUs",
        "request_cpus": site.cpus or max(1, cpus),
        # A startd rounds a request up, by default to 128 MiB, which must still fit.
        "request_memory": f"{site.memory_gib or max(1, memory_mib >> 10)}GB",
        "request_disk": disk,
    }


def _string(text: str, *, whole: bool = False) -> str:
    """Quote text as a ClassAd string in which no `$` can start a submit macro.

    Text with a `$` becomes a strcat() that is split after each one. With `whole` it stays one
    string, and each `$` is written $(DOLLAR).
    """
    if "\\" in text:
        raise InputError(f"A submit file cannot hold the backslash in {text!r}.")
    quoted = _one_line(text).replace('"', '\\"')
    if whole:
        return f'"{_text(quoted)}"'
    pieces = ", ".join(f'"{piece}"' for piece in re.split(r"(?<=\$)", quoted))
    if "$" in text:
        return f"strcat({pieces})"
    return pieces


def _text(text: str) -> str:
    if "$$" in text:
        raise InputError(f"HTCondor would expand the $$ in {text!r}: rename it.")
    return _one_line(text).replace("$", "$(DOLLAR)")


def _one_line(text: str) -> str:
    if not text.isprintable() or text.rstrip().endswith("\\"):
        raise InputError(f"{text!r} would not stay on one line of a submit file.")
    return text
