"""The files in a fleet's folder. They hold all its state, so that any terminal can resume it.

plan.json                   what to run, and where; never changes
plan-N.json                 the same with a corrected packing list; the highest N is in force
inputs/                     the bundle, specs and packing list that each job carries
nodes/NODE/N/attempt.json   the state of the node's Nth job
nodes/NODE/N/output/        what that job sent back
"""

import hashlib
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from pytest_gpuaccept.fleet.network.settings import NetworkSettings
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.files import replace_files

PLAN_NAME = "plan.json"
INPUTS_NAME = "inputs"
OUTPUT_NAME = "output"
_ATTEMPT_NAME = "attempt.json"

T = TypeVar("T")
J = TypeVar("J", bound="FleetJob")
EngineName = Literal["htcondor", "kubernetes", "slurm", "ssh", "vertex"]
Stage = Literal["waiting", "queued", "running", "ended"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Node(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A machine as its scheduler lists it or, if not `pinned`, a placeholder for any machine."""

    name: str
    pinned: bool = True
    gpus: int | None = None
    model: str = ""
    capability: str = ""
    microarch: str = ""
    status: str = ""
    partition: str = ""
    slot_gpus: int | None = None  # the most that one job can have, with the CPUs and memory below
    cpus: int | None = None
    memory_mib: int | None = None


class Site(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The scheduler's settings, and how a job finds pytest on a node. See docs/fleet.md."""

    engine: EngineName
    environment: str = ""
    image: str = ""
    setup: str = ""
    prefix: str = ""
    keep: str = ""
    submit_option: tuple[str, ...] = ()
    gpus: int | None = None
    constraint: str = ""
    universe: str = ""
    any_cpu: bool = False
    cpus: int | None = None
    memory_gib: int | None = None
    disk_gib: int | None = None
    partition: str = ""
    ssh_config: str = ""
    remote_dir: str = ""
    region: str = ""
    machine_type: str = ""
    accelerator: str = ""
    bucket: str = ""
    kubeconfig: str = ""
    context: str = ""
    namespace: str = ""
    selector: str = ""
    api_server: str = ""  # where the context led when the fleet was planned


class ReadyLimits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The user's limits on a job's time to its first GPU work, for the check `fleet.ready`."""

    max_ready_minutes: float | None = None
    max_startup_percent: float | None = None


class NetworkPlan(Struct, frozen=True, kw_only=True):
    """The plan of the network test. In a network-only fleet, only this lists the nodes."""

    nodes: tuple[Node, ...]
    settings: NetworkSettings
    deadline_s: int


class FleetPlan(Struct, frozen=True, kw_only=True):
    """The contents of plan.json: what to run, on which nodes, and within what limits.

    Paths of input files are relative, and are valid both in the fleet's folder and in each job's.
    """

    format: Literal[1] = 1
    site: Site
    nodes: tuple[Node, ...]
    options: tuple[str, ...]  # pytest's
    deadline_s: int
    max_wait_s: int
    max_parallel: int | None = None
    bundle: str = ""
    bundle_bytes: int = 0
    packing_list: str = ""
    more_packing_lists: tuple[str, ...] = ()
    ready_limits: ReadyLimits = ReadyLimits()
    terms: dict[str, str] = {}  # of the specs, some of whose entries the fleet itself judges
    network: NetworkPlan | None = None


class Attempt(Struct, frozen=True, kw_only=True):
    """The state of one job, as saved in attempt.json.

    The scheduler knows the job by its random token, which is saved before it is submitted. So a
    crash while submitting loses no job.
    """

    token: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    stage: Stage = "waiting"
    since: float = 0.0  # when it was first seen at this stage
    detail: str = ""  # what the scheduler last said about it
    stopped: str = ""  # why it was cancelled from here
    busy: bool = False  # it waits, or waited in vain, for other jobs to leave the node
    fetched: bool = False
    submitted: float | None = None  # seconds since 1970, as are the next two
    started: float | None = None  # only from an engine that charges from before the script starts
    ended: float | None = None
    clock_ahead_s: float = 0.0  # of the node's clock
    repair: str = ""  # what the user says was repaired before this job


@dataclass(frozen=True)
class FleetJob(ABC):
    """One job for a scheduler, with the folder that holds its files and its state."""

    folder: Path
    attempt: Attempt

    @property
    def name(self) -> str:
        """The job's name in the scheduler."""
        return f"gpuaccept-{self.attempt.token}"

    @property
    def is_active(self) -> bool:
        return self.attempt.stage in ("queued", "running")

    @property
    def has_ended(self) -> bool:
        return self.attempt.stage == "ended"

    @property
    def is_unfetched(self) -> bool:
        return self.has_ended and self.attempt.submitted is not None and not self.attempt.fetched

    def save(self: J, **changes: Any) -> J:
        """Apply these changes to the job's Attempt, write it to disk, and return the result."""
        job = replace(self, attempt=msgspec.structs.replace(self.attempt, **changes))
        job._write()
        return job

    @abstractmethod
    def _write(self) -> None: ...


@dataclass(frozen=True)
class NodeJob(FleetJob):
    """The job that tests one node."""

    node: Node

    @property
    def output(self) -> Path:
        return self.folder / OUTPUT_NAME

    def _write(self) -> None:
        write_json(self.folder / _ATTEMPT_NAME, self.attempt)


@dataclass(frozen=True)
class Fleet:
    """A fleet's folder and its current plan, through which its jobs are read and created."""

    folder: Path
    plan: FleetPlan

    @classmethod
    def open(cls, folder: Path) -> "Fleet":
        if not (folder / PLAN_NAME).exists():
            raise InputError(f"{folder} is not a fleet's folder: it has no {PLAN_NAME}.")
        return cls(folder.absolute(), read_json(_plan_files(folder)[-1], FleetPlan))

    def plans(self) -> list[FleetPlan]:
        """Return the fleet's original plan, then one for each correction of its packing list."""
        return [read_json(path, FleetPlan) for path in _plan_files(self.folder)]

    def amend(self, plan: FleetPlan) -> "Fleet":
        write_json(self.folder / f"plan-{len(_plan_files(self.folder)) + 1}.json", plan)
        return Fleet(self.folder, plan)

    def save(self) -> None:
        write_json(self.folder / PLAN_NAME, self.plan)

    def jobs(self) -> list[NodeJob]:
        """Return each node's latest job, or a new, unsubmitted one if it has had none."""
        return [(self.history(node) or [self.next_job(node)])[-1] for node in self.plan.nodes]

    def history(self, node: Node) -> list[NodeJob]:
        paths = numbered_files(self._node_folder(node), _ATTEMPT_NAME)
        return [NodeJob(path.parent, read_json(path, Attempt), node) for path in paths]

    def next_job(self, node: Node, repair: str = "") -> NodeJob:
        """Return a new job, which is not on disk until it is saved."""
        folder = next_folder(self._node_folder(node), _ATTEMPT_NAME)
        return NodeJob(folder, Attempt(repair=repair), node)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold a lock on the fleet's folder, so that two terminals cannot submit the same job."""
        import fcntl  # here, since `fleet report` works on Windows too

        with (self.folder / PLAN_NAME).open("r+b") as file:
            with suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _node_folder(self, node: Node) -> Path:
        return self.folder / "nodes" / file_name(node.name)


def numbered_files(parent: Path, name: str) -> list[Path]:
    """Return the files PARENT/1/NAME, PARENT/2/NAME and so on, in that order."""
    found = (path for path in parent.glob(f"*/{name}") if path.parent.name.isdecimal())
    return sorted(found, key=lambda path: int(path.parent.name))


def next_folder(parent: Path, name: str) -> Path:
    """Return the next unused numbered folder: PARENT/3 if PARENT/2/NAME is the last file."""
    last = max((int(path.parent.name) for path in numbered_files(parent, name)), default=0)
    return parent / str(last + 1)


def _plan_files(folder: Path) -> list[Path]:
    amended = takewhile(Path.exists, (folder / f"plan-{number}.json" for number in count(2)))
    return [folder / PLAN_NAME, *amended]


def file_name(name: str) -> str:
    """Turn a node's name into a unique file name that is safe in any path or URL."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,79}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}~{digest}"


def write_json(path: Path, data: Struct) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_files(path.parent, {path.name: msgspec.json.format(msgspec.json.encode(data)) + b"\n"})


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
