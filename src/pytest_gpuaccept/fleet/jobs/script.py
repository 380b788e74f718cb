"""Writes the shell script that a job runs on its node, and reads the receipt that it leaves."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from .network_job import NetworkJob
from .state import OUTPUT_NAME, FleetJob, FleetPlan, NodeJob

SCRIPT_NAME = "job.sh"
RUN_NAME = "run"
DEADLINE_EXIT_CODE = 124  # timeout(1)'s
WIND_UP_S = 120  # after its deadline: to stop the run, and to remove an installed bundle
_MAX_READ_BYTES = 4096
_NOT_INSTALLED = re.compile(r"exec: (pytest|gpuaccept): not found$")  # by bash and dash alike
_HOW_TO_INSTALL = (
    "Install the product on the node, or start a new fleet with --bundle, or with an "
    "--environment that the node can see"
)


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    """A job's own record of its token, machine, times and exit code, left with its output."""

    token: str
    machine: str
    started: float
    ended: float | None = None
    exit_code: int | None = None
    result_sha256: str = ""


def job_script(plan: FleetPlan, job: NodeJob, *, machine: str = "", enter: str = "") -> str:
    """Return the text of a node's job.sh.

    `machine` is shell text that gives the node's name, and `enter` is shell text that runs first.
    """
    option, _, tier = plan.options[0].partition("=")
    options = [*plan.options, f"--gpu-out={OUTPUT_NAME}/{RUN_NAME}"]
    if job.attempt.repair:
        options.append(f"--gpu-repair={job.attempt.repair}")
    pytest = shlex.join(["pytest", *options])
    scope = tier if option == "--gpu-tier" else "soak"
    shell = (f"machine={machine or shlex.quote(job.node.name)}", enter)
    return _script(plan, job, pytest, plan.deadline_s, shell, keep=plan.site.keep, scope=scope)


def rank_script(
    plan: FleetPlan,
    job: NetworkJob,
    *,
    rank: str,
    machine: str,
    hosts: Sequence[str],
    enter: str = "",
) -> str:
    """Return a rank's job.sh. `rank` and `machine` are shell text, read after `enter` has run.

    `hosts` are the addresses of the ranks that may coordinate.
    """
    command = shlex.join(["gpuaccept", "fleet", "rank", *(f"--host={host}" for host in hosts)])
    command += ' --number="$GPUACCEPT_RANK" --node="$GPUACCEPT_NODE"'
    shell = (enter, f"machine={machine}", f"export GPUACCEPT_RANK={rank}")
    return _script(plan, job, command, job.plan.deadline_s, shell, keep="")


def _script(
    plan: FleetPlan, job: FleetJob, command: str, deadline_s: int, shell: Sequence[str], **more: str
) -> str:
    """Return the text of job.sh: its variables, the `shell` lines, then its fixed body."""
    commands = "\n".join(_commands(plan, command))
    texts = dict(token=job.attempt.token, deadline_s=str(deadline_s), **more, commands=commands)
    variables = (f"{name}={shlex.quote(text)}" for name, text in texts.items())
    body = Path(__file__).with_name(SCRIPT_NAME).read_text()
    return "\n".join(["#!/bin/sh", *variables, *shell, body])


def _commands(plan: FleetPlan, last: str) -> Iterator[str]:
    """Yield the job's shell commands: --setup, those that put the product on PATH, then `last`.

    --setup runs first, since it may provide Python.
    """
    site = plan.site
    if site.setup:
        yield from ("gpuaccept_job=$PWD", site.setup, 'cd "$gpuaccept_job"')
    if plan.bundle:
        yield f'tar -xzf {plan.bundle} -C "$GPUACCEPT_SCRATCH" --strip-components=1'
        yield 'chmod +x "$GPUACCEPT_SCRATCH/install.sh"'
        yield '"$GPUACCEPT_SCRATCH/install.sh" "$GPUACCEPT_SCRATCH/venv"'
        yield 'PATH="$GPUACCEPT_SCRATCH/venv/bin:$PATH"'
    if site.environment:
        yield f'PATH={shlex.quote(site.environment)}/bin:"$PATH"'
    yield " ".join(filter(None, ("exec", site.prefix, last)))


def read_receipt(output: Path) -> Receipt | None:
    """Return the receipt in a job's output folder, or None if it is missing or damaged."""
    try:
        with (output / "receipt").open("rb") as file:
            lines = file.read(_MAX_READ_BYTES).decode(errors="replace").split("\n")
        fields = dict(line.split("=", 1) for line in lines if "=" in line)
        receipt = msgspec.convert(fields, Receipt, strict=False)
    except (OSError, msgspec.ValidationError):
        return None
    if 0 < receipt.started < 1e11 and 0 <= (receipt.ended or 0) < 1e11:
        return receipt
    return None


def log_tail(output: Path) -> str:
    """Return the last three lines of the job's log as one, or "" if there is no log.

    They usually say why a run never began. If they show that pytest-gpuaccept is not installed on
    the node, advice on installing it is appended.
    """
    try:
        with (output / "job.log").open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - _MAX_READ_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return ""
    tail = " | ".join([line.strip() for line in lines if line.strip()][-3:])[-400:]
    if _NOT_INSTALLED.search(tail):
        return f"{tail}. {_HOW_TO_INSTALL}"
    return tail
