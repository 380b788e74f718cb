"""The interface that each scheduler's engine implements, and helpers to run its commands."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar, Generic, TypeVar

import msgspec

from pytest_gpuaccept.fleet.jobs.hosts import match_hosts
from pytest_gpuaccept.fleet.jobs.state import FleetPlan, J, Node, NodeJob, Site, Stage
from pytest_gpuaccept.record.errors import InputError

if TYPE_CHECKING:
    from .allocation import Allocation

T = TypeVar("T")
R = TypeVar("R")


class EngineError(Exception):
    """A scheduler's command failed. The message is the command's own error output, if any."""


@dataclass(frozen=True)
class JobStatus:
    """A job's state as its scheduler reports it. A time of None keeps the one already saved."""

    stage: Stage
    detail: str = ""
    busy: bool = False
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None


class Launcher(ABC, Generic[J]):
    """Starts, follows and stops one kind of job."""

    calls_at_once: ClassVar[int] = 1
    by_hand: ClassVar[bool] = False  # the user submits each job, and brings back its output

    @abstractmethod
    def files(self, plan: FleetPlan, job: J) -> dict[str, str]:
        """Return the contents of the files to write into the job's folder, by relative path."""

    @abstractmethod
    def commands(self, plan: FleetPlan, job: J) -> list[list[str]]:
        """Return the commands that submit the job from its folder."""

    def submit(self, plan: FleetPlan, job: J) -> float | None:
        """Submit the job. Return how far the node's clock is ahead, if the engine can tell."""
        for command in self.commands(plan, job):
            call(command, cwd=job.folder)
        return None

    @abstractmethod
    def poll(self, jobs: Sequence[J]) -> list[JobStatus]:
        """Return the status of each of these submitted jobs, in the same order."""

    @abstractmethod
    def cancel(self, job: J) -> None: ...

    def fetch(self, job: J) -> None:
        """Bring an ended job's output into its folder, if the engine has not done so itself."""

    def for_each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(self.calls_at_once) as pool:
            return list(pool.map(function, items))


class Engine(Launcher[NodeJob]):
    """A scheduler, or ssh: it lists the nodes, and runs one job on each."""

    settings: ClassVar[tuple[str, ...]]  # the fields of Site that not every engine takes
    max_input_bytes: ClassVar[int | None] = None  # of the files that each job carries

    def __init__(self, site: Site) -> None:
        self.site = site

    def fix_defaults(self) -> None:
        """Pin the scheduler's current defaults, such as kubectl's context, in `self.site`.

        They are saved with the plan, so a resumed fleet keeps them.
        """

    @abstractmethod
    def nodes(self, names: Sequence[str]) -> list[Node]:
        """Return the named nodes, even unreachable ones, or all GPU nodes if no name is given."""

    def inventory_warning(self, node: Node) -> str:
        """Return why the scheduler's listing suggests that this node's job may not run, or ""."""
        if node.pinned and not node.gpus:
            return node.status
        return ""

    def sample(self, count: int) -> list[Node]:
        """Return `count` placeholder nodes, for jobs that run wherever the scheduler puts them.

        Raise InputError if this engine cannot do that.
        """
        raise InputError(f"--sample is for htcondor and vertex: give {self.site.engine} --nodes.")

    def closing_commands(self, job: NodeJob) -> list[str]:
        """Return shell lines that bring back the output of a job that was submitted by hand."""
        return []

    def allocation(self) -> "Allocation":
        """Return the engine's way of starting a rank on each node, for the network test."""
        raise InputError(
            f"The network between nodes cannot be tested with {self.site.engine}, whose jobs each "
            "get a machine of their own: use slurm, kubernetes, htcondor or ssh."
        )

    def drain_command(self, node: str, *, busy: bool) -> list[str]:
        """Return a command that keeps other jobs off a busy node, or all jobs off a failed one.

        It is only shown, and never run.
        """
        return []


def call(
    command: Sequence[str],
    *,
    cwd: Path | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int = subprocess.PIPE,
    timeout_s: float = 120,
) -> str:
    """Run a command with no shell, and return its standard output.

    Raise EngineError if it fails or times out, and InputError if it is not on PATH.
    """
    try:
        done = subprocess.run(
            command, cwd=cwd, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, timeout=timeout_s
        )
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on PATH: run this on a submit host.") from None
    except subprocess.TimeoutExpired:
        raise EngineError(f"{command[0]} gave no answer in {timeout_s:.0f} s") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        raise EngineError(said or f"{command[0]} ended with code {done.returncode}")
    return (done.stdout or b"").decode(errors="replace")


def decode(program: str, printed: str, kind: type[T]) -> T:
    """Parse the JSON that one of the engine's commands printed."""
    try:
        return msgspec.json.decode(printed, type=kind)
    except msgspec.DecodeError as error:
        raise EngineError(f"{program} printed what cannot be read: {error}") from None


def pick(nodes: Sequence[Node], names: Sequence[str]) -> list[Node]:
    """Return the named nodes, or all if none is named. An unlisted name gets a placeholder node."""
    if not names:
        return list(nodes)
    by_name = {node.name: node for node in nodes}
    matches = match_hosts(names, by_name)
    picked = {}
    for name in names:
        found = [by_name[known] for known in matches[name]]
        if len(found) > 1:
            raise InputError(f"{name} could be {' or '.join(node.name for node in found)}.")
        node = found[0] if found else Node(name=name, status="not listed with GPUs")
        picked[node.name] = node
    return list(picked.values())
