"""The engine for HTCondor. It uses the site's command-line tools, which match its pool."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, job_script, rank_script
from pytest_gpuaccept.fleet.jobs.state import OUTPUT_NAME, FleetPlan, Node, NodeJob
from pytest_gpuaccept.record.errors import InputError

from .allocation import NODES_NAME, Allocation, find_number, node_list
from .base import Engine, EngineError, JobStatus, call, decode, pick
from .htcondor_submit import (
    LOG_NAME,
    NEVER_MATCHED,
    RANKS_NAME,
    SUBMIT_NAME,
    TOKEN_ATTRIBUTE,
    lacks_instructions,
    parallel_submit_file,
    submit_file,
)

Ad = dict[str, Any]

ANALYSIS_NAME = "analysis.txt"
_IDLE, _REMOVED, _HELD = 1, 3, 5  # JobStatus
_SLOT_ATTRIBUTES = (
    "Machine,State,GPUs,TotalGPUs,TotalSlotGPUs,TotalSlotCpus,TotalSlotMemory,Microarch,"
    "GPUs_DeviceName,GPUs_Capability,CUDADeviceName,CUDACapability"
)
_JOB_ATTRIBUTES = f"{TOKEN_ATTRIBUTE},JobStatus,HoldReason,HoldReasonSubCode,LastRejMatchReason"
_MACHINE = """$(sed -n 's/^Machine = "\\(.*\\)"$/\\1/p' "${_CONDOR_MACHINE_AD:-.machine.ad}")"""
# Every rank's files come back to one folder, so each puts its output under its number.
_ENTER_RANK = f"""\
mkdir {RANKS_NAME} && {find_number(_MACHINE)} && mkdir "{RANKS_NAME}/$number" || exit 4
trap 'mv {OUTPUT_NAME} "{RANKS_NAME}/$number/"' EXIT"""
_NOT_DEDICATED = "HTCondor's parallel universe cannot use this node: it names no DedicatedScheduler"


class HTCondor(Engine):
    """Runs each node's test as an HTCondor job."""

    settings = (
        "image",
        "universe",
        "constraint",
        "any_cpu",
        "gpus",
        "cpus",
        "memory_gib",
        "disk_gib",
        "submit_option",
    )

    def nodes(self, names: Sequence[str]) -> list[Node]:
        # GPUs counts only the free cards, and a busy node adds a dynamic slot for each job.
        wanted = f"TotalGPUs > 0 && DynamicSlot =!= true && ({self.site.constraint or 'true'})"
        slots = defaultdict(list)
        for ad in _ads("condor_status", "-constraint", wanted, "-attributes", _SLOT_ATTRIBUTES):
            slots[ad["machine"]].append(ad)
        return pick([_node(name, slots[name]) for name in sorted(slots)], names)

    def sample(self, count: int) -> list[Node]:
        gpus = self.site.gpus or 1
        return [Node(name=f"slot-{n + 1}", pinned=False, gpus=gpus) for n in range(count)]

    def files(self, plan: FleetPlan, job: NodeJob) -> dict[str, str]:
        script = job_script(plan, job, machine=_MACHINE)
        return {SUBMIT_NAME: submit_file(plan, job), SCRIPT_NAME: script}

    def commands(self, plan: FleetPlan, job: NodeJob) -> list[list[str]]:
        return [["condor_submit", "-terse", SUBMIT_NAME]]

    def allocation(self) -> Allocation:
        return HTCondorRanks(self)

    def poll(self, jobs: Sequence[NodeJob]) -> list[JobStatus]:
        ours = f"{TOKEN_ATTRIBUTE} =!= undefined"
        ads = _ads("condor_q", "-allusers", "-constraint", ours, "-attributes", _JOB_ATTRIBUTES)
        queue = {ad.get(TOKEN_ATTRIBUTE.lower()): ad for ad in ads}
        unmatched = any(ad["jobstatus"] in (_IDLE, _HELD) for ad in ads)
        pool = {}
        if unmatched:
            pool = {node.name.lower(): node for node in self.nodes(())}
        return [self._progress(job, queue.get(job.attempt.token), pool) for job in jobs]

    def cancel(self, job: NodeJob) -> None:
        which = ["-constraint", f'{TOKEN_ATTRIBUTE} == "{job.attempt.token}"']
        if job.attempt.stage == "queued" or job.attempt.detail.startswith("Never matched"):
            with suppress(EngineError):  # it cannot be asked once the job is gone
                analysis = call(["condor_q", "-better-analyze", *which]).strip()
                if analysis:
                    (job.folder / ANALYSIS_NAME).write_text(analysis, encoding="utf-8")
        call(["condor_rm", *which])

    def fetch(self, job: NodeJob) -> None:
        """Remove a held job from the queue. HTCondor itself has already brought back the output."""
        if job.attempt.detail.startswith(("Held", "Never matched")) and not job.attempt.fetched:
            self.cancel(job)

    def drain_command(self, node: str, *, busy: bool) -> list[str]:
        command = ["condor_drain", "-graceful", "-reason", "gpuaccept"]
        if busy:
            command.append("-resume-on-completion")
        return [*command, node]

    def _progress(self, job: NodeJob, ad: Ad | None, pool: dict[str, Node]) -> JobStatus:
        if ad is None or ad["jobstatus"] == _REMOVED:
            return JobStatus("ended", _removal(job))
        if ad["jobstatus"] not in (_IDLE, _HELD):
            return JobStatus("running")
        if ad["jobstatus"] == _HELD and ad.get("holdreasonsubcode") != NEVER_MATCHED:
            return JobStatus("ended", f"Held: {ad.get('holdreason', 'no reason was given')}")
        node = pool.get(job.node.name.lower())
        said = (self._obstacle(job, node), str(ad.get("lastrejmatchreason", "")).strip())
        why = "; ".join(filter(None, said))
        busy = node is not None and node.status != "free"
        if ad["jobstatus"] == _IDLE:
            return JobStatus("queued", why, busy)
        return JobStatus("ended", f"Never matched: {why or 'no slot was offered'}", busy)

    def inventory_warning(self, node: Node) -> str:
        if lacks_instructions(self.site, node):
            return f"its CPU is {node.microarch}, and TensorFlow needs x86_64-v3 (see --any-cpu)"
        return super().inventory_warning(node)

    def _obstacle(self, job: NodeJob, node: Node | None) -> str:
        if not job.node.pinned:
            return ""
        if node is None:
            return "the pool has no such node with GPUs"
        warning = self.inventory_warning(node)
        if warning:
            return warning
        if node.status != "free":
            return f"the node is not free ({node.status})"
        return "its GPUs are free, so check its START policy and the job's requests"


class HTCondorRanks(Allocation):
    """Runs the network test as one parallel-universe job. Each rank takes all of a node's cards."""

    shares_software = True

    def __init__(self, engine: HTCondor) -> None:
        if engine.site.image or engine.site.universe:
            raise InputError(
                "The network test runs in HTCondor's parallel universe: in place of --image and "
                "--universe, give --prefix='apptainer exec --nv IMAGE'."
            )
        super().__init__(engine)

    def obstacles(self, nodes: Sequence[Node]) -> dict[str, str]:
        ads = _ads("condor_status", "-attributes", "Machine,DedicatedScheduler")
        known = {ad["machine"] for ad in ads}
        dedicated = {ad["machine"] for ad in ads if ad.get("dedicatedscheduler")}
        reasons = {}
        for node in nodes:
            if node.name not in known:
                reasons[node.name] = "the pool has no such node"
            elif node.name not in dedicated:
                reasons[node.name] = _NOT_DEDICATED
        return reasons

    def files(self, plan: FleetPlan, job: NetworkJob) -> dict[str, str]:
        ads = _ads("condor_status", "-attributes", "Machine,MyAddress")
        contacts = {ad["machine"]: str(ad.get("myaddress")) for ad in ads}
        hosts = [_host(contacts.get(x.node.name, "")) or x.node.name for x in job.coordinators()]
        where = {"rank": '"$number"', "machine": _MACHINE, "enter": _ENTER_RANK}
        return {
            SUBMIT_NAME: parallel_submit_file(plan, job),
            NODES_NAME: node_list(job),
            SCRIPT_NAME: rank_script(plan, job, hosts=hosts, **where),
        }

    def status(self, job: NetworkJob) -> JobStatus:
        status = super().status(job)
        why = "the dedicated scheduler needs every node free at once"
        if status.stage == "queued":
            return JobStatus("queued", why)
        if status.detail.startswith("Never matched"):
            return JobStatus("ended", f"Never matched: {why}")
        return status


def _host(contact: str) -> str:
    """Return the address in a daemon's contact string, such as <10.0.0.5:9618?sock=startd>."""
    found = re.match(r"<(?:\[([^]]+)\]|([^:>]+))", contact)
    if not found:
        return ""
    return found[1] or found[2]


def _ads(*command: str) -> list[Ad]:
    """Run a command and parse its ClassAds, with attribute names in lower case."""
    ads = decode(command[0], call([*command, "-json"]).strip() or "[]", list[Ad])
    return [{name.lower(): value for name, value in ad.items()} for ad in ads]


def _node(name: str, slots: list[Ad]) -> Node:
    largest = max(slots, key=lambda slot: _count(slot, "totalslotgpus"))
    total = _count(largest, "totalgpus")
    free = sum(_count(slot, "gpus") for slot in slots if slot.get("state") == "Unclaimed")
    state = str(largest.get("state", "")).lower()
    if free >= total:
        status = "free"
    elif state in ("claimed", "unclaimed"):
        status = f"{total - free} of {total} GPUs in use"
    else:
        status = state
    return Node(
        name=name,
        gpus=total,
        # Before version 9.8 these began with CUDA. Unlike cards share no such attribute.
        model=str(largest.get("gpus_devicename") or largest.get("cudadevicename") or "mixed"),
        capability=str(largest.get("gpus_capability") or largest.get("cudacapability") or ""),
        microarch=str(largest.get("microarch") or ""),
        status=status,
        slot_gpus=_count(largest, "totalslotgpus") or None,
        cpus=_count(largest, "totalslotcpus") or None,
        memory_mib=_count(largest, "totalslotmemory") or None,
    )


def _count(ad: Ad, name: str) -> int:
    value = ad.get(name)
    if isinstance(value, int | float):
        return int(value)
    return 0


def _removal(job: NodeJob) -> str:
    """Return why a job left the queue without finishing: the line after event 009 in its log."""
    try:
        lines = (job.folder / LOG_NAME).read_text(errors="replace").splitlines()
    except OSError:
        return "The job never reached the queue"
    pairs = pairwise(lines)
    return next((f"Removed: {why.strip()}" for line, why in pairs if line.startswith("009 ")), "")
