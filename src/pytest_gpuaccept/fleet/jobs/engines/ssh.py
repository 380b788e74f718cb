"""The engine for ssh, with the user's own configuration. A job survives a lost connection.

Its output stays on the node until it is fetched, so it also survives a reboot.
"""

import shlex
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob
from pytest_gpuaccept.fleet.jobs.script import SCRIPT_NAME, job_script, rank_script
from pytest_gpuaccept.fleet.jobs.state import INPUTS_NAME, OUTPUT_NAME, FleetPlan, Node, NodeJob
from pytest_gpuaccept.record.errors import InputError

from .allocation import Allocation
from .archive import unpack
from .base import Engine, EngineError, JobStatus, call

_TRANSFER_S = 3600
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15", "RequestTTY=no")
# A login script may print anything, so each answer follows this mark.
_MARK = "gpuaccept-says:"
_OUT_OF_REACH = "Out of reach"
_UNTRUSTED_HOST = "Host key verification failed"


class Ssh(Engine):
    """Runs each node's test as a background process that is started over ssh."""

    settings = ("ssh_config", "remote_dir")
    calls_at_once = 8  # sshd, as on a jump host, drops logins beyond 10 at once by default

    def nodes(self, names: Sequence[str]) -> list[Node]:
        if not names:
            raise InputError("ssh has no list of nodes: give one, as in --nodes 'node[01-64]'.")
        return self.for_each(self._node, names)

    def inventory_warning(self, node: Node) -> str:
        warning = super().inventory_warning(node)
        if _UNTRUSTED_HOST in warning:
            return f"{warning} Log in once with ssh, to check the node's key and accept it."
        return warning

    def files(self, plan: FleetPlan, job: NodeJob) -> dict[str, str]:
        return {SCRIPT_NAME: job_script(plan, job)}

    def commands(self, plan: FleetPlan, job: NodeJob) -> list[list[str]]:
        folder = self._folder(job)
        start = (
            f"nohup setsid sh {SCRIPT_NAME} {job.name} </dev/null >/dev/null 2>&1 & echo $! >pid"
        )
        steps = f"mkdir -p {folder} && cd {folder} && tar -xmof - && {{ {start}; }}"
        return [self.login(job.node.name, f"{steps} && echo {_MARK} && date +%s.%N")]

    def submit(self, plan: FleetPlan, job: NodeJob) -> float | None:
        [command] = self.commands(plan, job)
        inputs = ["-C", str(job.folder.parents[2]), INPUTS_NAME]
        pack = ["tar", "-chf", "-", "-C", str(job.folder), SCRIPT_NAME, *inputs]
        with subprocess.Popen(pack, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tar:
            assert tar.stdout
            said = _answer(call(command, stdin=tar.stdout, timeout_s=_TRANSFER_S))
        try:
            return float(said) - time.time()  # a new node's clock is often wrong
        except ValueError:
            return None

    def allocation(self) -> Allocation:
        return SshRanks(self)

    def poll(self, jobs: Sequence[NodeJob]) -> list[JobStatus]:
        return self.for_each(self._progress, jobs)

    def cancel(self, job: NodeJob) -> None:
        call(self.login(job.node.name, f'if {self._is_alive(job)}; then kill "$pid"; fi'))

    def fetch(self, job: NodeJob) -> None:
        folder = self._folder(job)
        steps = f"cd {folder} && rm -rf {INPUTS_NAME} && echo {_MARK}"
        command = self.login(job.node.name, f"{steps} && tar -czf - -C {OUTPUT_NAME} .")
        with tempfile.TemporaryFile(dir=job.folder) as archive:
            call(command, stdout=archive, timeout_s=_TRANSFER_S)
            archive.seek(0)
            archive.seek(archive.read(1 << 16).find(_MARK.encode()) + len(_MARK) + 1)
            unpack(archive, job.output)

    def _node(self, name: str) -> Node:
        query = "timeout 30 nvidia-smi --query-gpu=name --format=csv,noheader"
        try:
            said = call(self.login(name, f"echo {_MARK}; {query} 2>/dev/null || echo {_MARK}"))
        except EngineError as error:
            return Node(name=name, status=str(error))
        cards = _answer(said).splitlines()
        status = "answers" if cards else "answers, but nvidia-smi does not"
        return Node(
            name=name, gpus=len(cards) or None, model=", ".join(Counter(cards)), status=status
        )

    def _progress(self, job: NodeJob) -> JobStatus:
        ask = f"echo {_MARK}; if {self._is_alive(job)}; then echo running; else echo ended; fi"
        try:
            said = _answer(call(self.login(job.node.name, ask)))
        except EngineError as error:
            return JobStatus("running", f"{_OUT_OF_REACH}: {error}")
        if said == "ended":
            return JobStatus("ended")
        return JobStatus("running")

    def _is_alive(self, job: NodeJob) -> str:
        """Return a shell test that the job is running. It checks the name too: pids are reused."""
        pid = f"pid=$(cat {self._folder(job)}/pid 2>/dev/null)"
        return f'{pid} && grep -qs {job.name} "/proc/$pid/cmdline"'

    def _folder(self, job: NodeJob) -> str:
        parent = (self.site.remote_dir or ".gpuaccept").removeprefix("~/")
        if not parent.startswith("/"):
            parent = f"./{parent}"
        return shlex.quote(f"{parent}/{job.attempt.token}")

    def address(self, host: str) -> str:
        """Return the host name or address that ssh's configuration gives for this alias."""
        program, *words = self.login(host, "")
        lines = (line.partition(" ") for line in call([program, "-G", *words]).splitlines())
        return next((value for key, _, value in lines if key == "hostname"), host)

    def login(self, host: str, script: str) -> list[str]:
        """Return the ssh command that runs a script under sh on a host, whatever its shell is."""
        config = ["-F", self.site.ssh_config] if self.site.ssh_config else []
        options = [f"-o{option}" for option in _OPTIONS]
        return ["ssh", *config, *options, "--", host, shlex.join(["sh", "-c", script])]


class SshRanks(Allocation):
    """Runs the network test over ssh, starting each rank as a separate job on its node."""

    engine: Ssh

    def obstacles(self, nodes: Sequence[Node]) -> dict[str, str]:
        now = self.engine.nodes([node.name for node in nodes])
        return {x.name: x.status for x in now if not x.status.startswith("answers")}

    def lacks_torch(self, nodes: Sequence[Node]) -> str:
        """Check only the first reachable node: return its name if it has no PyTorch, or else ""."""
        environment = self.engine.site.environment
        ask = "gpuaccept fleet rank --has-torch >&2; echo $?"
        if environment:
            ask = f'PATH={shlex.quote(environment)}/bin:"$PATH"; {ask}'
        for node in [node for node in nodes if node.status.startswith("answers")][:1]:
            if call(self.engine.login(node.name, ask)).split()[-1:] == ["1"]:
                return node.name
        return ""

    def files(self, plan: FleetPlan, job: NetworkJob) -> dict[str, str]:
        hosts = [self.engine.address(rank.node.name) for rank in job.coordinators()]
        return {
            f"{number}/{SCRIPT_NAME}": rank_script(
                plan, job, rank=str(number), machine=shlex.quote(node.name), hosts=hosts
            )
            for number, node in enumerate(job.nodes)
        }

    def commands(self, plan: FleetPlan, job: NetworkJob) -> list[list[str]]:
        return [command for rank in job.ranks() for command in self.engine.commands(plan, rank)]

    def submit(self, plan: FleetPlan, job: NetworkJob) -> None:
        """Start the ranks. It is enough if two start, since the test reports the missing ones."""
        self._on_each(lambda rank: self.engine.submit(plan, rank), job.ranks(), len(job.nodes) - 2)

    def status(self, job: NetworkJob) -> JobStatus:
        """Combine the ranks' statuses, ignoring unreachable ranks unless all are unreachable."""
        ranks = self.engine.poll(job.ranks())
        heard = [status for status in ranks if not status.detail.startswith(_OUT_OF_REACH)]
        if not heard:
            return ranks[0]
        if any(status.stage == "running" for status in heard):
            return JobStatus("running")
        return JobStatus("ended")

    def cancel(self, job: NetworkJob) -> None:
        self._on_each(self.engine.cancel, job.ranks())

    def fetch(self, job: NetworkJob) -> None:
        self._on_each(self.engine.fetch, [rank for rank in job.ranks() if not rank.output.exists()])


def _answer(printed: str) -> str:
    return printed.rpartition(_MARK)[2].strip()
