"""The engine for Slurm. Nodes write straight into the fleet's folder, which they must share."""

import math
import os
import re
from collections.abc import Sequence

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, WIND_UP_S, job_script, rank_script
from pytest_gpuaccept.fleet.jobs.state import INPUTS_NAME, FleetJob, FleetPlan, Node, NodeJob

from .allocation import NODES_NAME, Allocation, find_number, node_list
from .base import Engine, JobStatus, call, pick

# From "JOB STATE CODES" in squeue(1). Any other state is still under way.
_ENDED = frozenset(
    [
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "REVOKED",
        "SPECIAL_EXIT",
        "TIMEOUT",
    ]
)
_GPU_GRES = re.compile(r"(?:^|,)gpu:(?:([^:,]+):)?(?:no_consume:)?(\d+)(?=,|$)")
_BATCH_NAME = "batch.sh"
_ENTER = f"""\
{find_number("$SLURMD_NODENAME")} &&
    mkdir -p "$number" && cd "$number" && ln -s ../../../{INPUTS_NAME} . || exit 4"""
_BATCH = f"""\
#!/bin/sh
exec srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none --mpi=none sh {SCRIPT_NAME}
"""
# From "NODE STATE CODES" in sinfo(1). A star marks a node that does not respond.
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|future|inval|unknown|not listed|.*\*$")


class Slurm(Engine):
    """Runs each node's test as a Slurm batch job."""

    settings = ("partition", "submit_option")

    def nodes(self, names: Sequence[str]) -> list[Node]:
        command = ["sinfo", "--noheader", "--Node", "--format=%N|%P|%T|%G"]
        if self.site.partition:
            command.append(f"--partition={self.site.partition}")
        listed = call(command)
        nodes: dict[str, Node] = {}
        for line in listed.splitlines():  # one for each of a node's partitions
            name, partition, state, gres = line.split("|", 3)
            cards = _GPU_GRES.findall(re.sub(r"\(.*?\)", "", gres.strip()))
            if cards and (name not in nodes or partition.endswith("*")):
                nodes[name] = Node(
                    name=name,
                    gpus=sum(int(count) for _, count in cards),
                    model=", ".join(model for model, _ in cards if model),
                    partition=partition.rstrip("*"),
                    status=state,
                )
        return pick(list(nodes.values()), names)

    def files(self, plan: FleetPlan, job: NodeJob) -> dict[str, str]:
        # Slurm starts a job in /tmp where the node lacks its folder.
        enter = f"[ -e {SCRIPT_NAME} ] && ln -s ../../../{INPUTS_NAME} . || exit 4"
        return {SCRIPT_NAME: job_script(plan, job, machine='"$SLURMD_NODENAME"', enter=enter)}

    def commands(self, plan: FleetPlan, job: NodeJob) -> list[list[str]]:
        return [_sbatch(plan, job, [job.node], plan.deadline_s, SCRIPT_NAME)]

    def allocation(self) -> Allocation:
        return SlurmRanks(self)

    def poll(self, jobs: Sequence[NodeJob]) -> list[JobStatus]:
        options = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}"]
        listed = call(["squeue", *options, "--format=%j|%T|%r"])
        rows = (line.split("|", 2) for line in listed.splitlines() if line.count("|") > 1)
        queue = {name: _progress(state, reason) for name, state, reason in rows}
        # Slurm forgets a job some minutes after its end.
        return [queue.get(job.name, JobStatus("ended")) for job in jobs]

    def cancel(self, job: NodeJob) -> None:
        # Left to itself, Slurm signals every process, and the run would see its workers die.
        gently = ["--batch", "--signal=TERM"] if job.attempt.stage == "running" else []
        call(["scancel", *gently, f"--user={os.getuid()}", f"--name={job.name}"])

    def drain_command(self, node: str, *, busy: bool) -> list[str]:
        if not busy:
            return ["scontrol", "update", f"nodename={node}", "state=drain", "reason=gpuaccept"]
        # A drained node would refuse this test too. A reservation keeps out only the others.
        hold = ["starttime=now", "duration=1-0", "flags=maint,ignore_jobs", f"users={os.getuid()}"]
        return ["scontrol", "create", "reservation", f"nodes={node}", *hold]


class SlurmRanks(Allocation):
    """Runs the network test as one batch job, in which srun starts a rank on each node."""

    shares_software = True

    def obstacles(self, nodes: Sequence[Node]) -> dict[str, str]:
        now = self.engine.nodes([node.name for node in nodes])
        return {x.name: f"Slurm says {x.status}" for x in now if _OUT_OF_SERVICE.match(x.status)}

    def files(self, plan: FleetPlan, job: NetworkJob) -> dict[str, str]:
        listed = call(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%o"])
        addresses = dict(line.split("|", 1) for line in listed.splitlines())
        hosts = [addresses.get(x.node.name, x.node.name).strip() for x in job.coordinators()]
        where = {"rank": '"$number"', "machine": '"$SLURMD_NODENAME"', "enter": _ENTER}
        return {
            _BATCH_NAME: _BATCH,
            NODES_NAME: node_list(job),
            SCRIPT_NAME: rank_script(plan, job, hosts=hosts, **where),
        }

    def commands(self, plan: FleetPlan, job: NetworkJob) -> list[list[str]]:
        # With --no-kill, a node that goes down does not end the job.
        words = ("--ntasks-per-node=1", "--no-kill")
        return [_sbatch(plan, job, job.nodes, job.plan.deadline_s, _BATCH_NAME, *words)]


def _sbatch(
    plan: FleetPlan, job: FleetJob, nodes: Sequence[Node], deadline_s: int, script: str, *more: str
) -> list[str]:
    """Return the sbatch command that runs a script with exclusive use of these nodes."""
    minutes = math.ceil((deadline_s + WIND_UP_S) / 60)
    partitions = ",".join(dict.fromkeys(node.partition for node in nodes if node.partition))
    in_partitions = [f"--partition={partitions}"] if partitions else []
    options = [
        f"--job-name={job.name}",
        f"--nodelist={','.join(node.name for node in nodes)}",
        *in_partitions,
        f"--nodes={len(nodes)}",
        "--exclusive",
        "--mem=0",  # all of it
        f"--gres=gpu:{min(node.gpus or 1 for node in nodes)}",
        f"--time={minutes}",
        f"--deadline=now+{minutes + math.ceil(plan.max_wait_s / 60) + 1}minutes",
        "--no-requeue",
        f"--output={_log_pattern(job)}",
    ]
    return ["sbatch", *options, *more, *plan.site.submit_option, script]


def _log_pattern(job: FleetJob) -> str:
    """Return the log's path for sbatch --output, with each % doubled so that Slurm keeps it.

    Slurm drops backslashes, so for a path that has one, return /dev/null.
    """
    path = str(job.folder / "slurm.log")
    if "\\" in path:
        return os.devnull
    return path.replace("%", "%%")


def _progress(state: str, reason: str) -> JobStatus:
    detail = f"Slurm says {state}"
    if reason != "None":
        detail += f" ({reason})"
    if state == "PENDING":
        return JobStatus("queued", detail, busy=reason in ("Resources", "Priority"))
    if state not in _ENDED:
        return JobStatus("running")
    if state == "COMPLETED":
        return JobStatus("ended")
    return JobStatus("ended", detail)
