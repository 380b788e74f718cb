"""Runs a node's part of one network step in new processes, which can be killed if they hang.

They are forked, so that PyTorch is imported once. Their parent never starts CUDA.
"""

import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_gpuaccept.probes import nccl_log
from pytest_gpuaccept.reports.words import clip
from pytest_gpuaccept.running.processes.child import die_with
from pytest_gpuaccept.running.processes.worker import KILL_WAIT_S

from .collectives import RankProgress, Seat, run_collectives
from .settings import Work

_LONGEST_ERROR = 240
_ENVIRONMENT = {
    **nccl_log.SETTINGS,
    # Otherwise PyTorch ends a process whose partner has failed, and both seem to have died.
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
    "TORCH_NCCL_ENABLE_MONITORING": "0",
}


class Forked:
    """A generator function that runs in a child process. `last` is its latest yield."""

    def __init__(self, function: Callable[[], Iterator[Any]]) -> None:
        self.connection, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(function, theirs, os.getpid()))
        self._process.start()
        theirs.close()
        self.heard_at = time.monotonic()
        self.last: Any = None
        self.error = ""  # what it raised, or that it hung
        self.killed_by: int | None = None  # a signal that was not ours
        self.is_over = False

    def receive(self) -> None:
        try:
            kind, value = self.connection.recv()
        except (EOFError, OSError):
            self._process.join(KILL_WAIT_S)
            code = self._process.exitcode or 0
            if code < 0:
                self.killed_by = -code
            self.end()
            return
        self.heard_at = time.monotonic()
        if kind == "raised":
            self.end(value)
        else:
            self.last = value

    def end(self, error: str = "") -> None:
        if not self.is_over:
            self.error, self.is_over = error, True
            self._process.kill()
            self._process.join(KILL_WAIT_S)
            self.connection.close()


def watch(children: Sequence[Forked], *, silence_s: float, total_s: float) -> None:
    """Wait until all the children have ended, and kill any that falls silent or overruns."""
    deadline = time.monotonic() + total_s
    while not all(child.is_over for child in children):
        running = [child for child in children if not child.is_over]
        ready = wait([child.connection for child in running], timeout=0.25)
        for child in running:
            if time.monotonic() > deadline:
                child.end(f"did not finish in {total_s:.0f} s")
            elif child.connection in ready:
                child.receive()
            elif time.monotonic() - child.heard_at > silence_s:
                child.end(f"no progress for {silence_s:.0f} s")


def _serve(function: Callable[[], Iterator[Any]], connection: Connection, parent: int) -> None:
    die_with(parent)
    try:
        for value in function():
            connection.send(("yielded", value))
    except Exception as error:
        traceback.print_exc()
        connection.send(("raised", " ".join(f"{type(error).__name__}: {error}".split())))
    os._exit(0)  # an orderly exit would call into a library that may be hung


class RankResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one rank measured in one step, or why it could not."""

    progress: RankProgress = RankProgress()
    error: str = ""  # why its traffic stopped
    lost: str = ""  # how its own process failed, which is no fault of the network
    transports: tuple[str, ...] = ()
    adapters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Task:
    """One card's part in a step of the network test."""

    seat: Seat
    open_store: Callable[[], Any]  # where its group meets
    environment: dict[str, str]


def run_tasks(tasks: Sequence[Task], work: Work) -> list[RankResult]:
    """Run each task's collectives in a process of its own, and return their results."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"nccl-{number}.log") for number in range(len(tasks))]
        children = [_start(task, work, log) for task, log in zip(tasks, logs, strict=True)]
        try:
            watch(children, silence_s=work.timeout_s, total_s=work.longest_s)
        finally:
            for child in children:
                child.end()
        return [_result(*each) for each in zip(tasks, children, logs, strict=True)]


def _start(task: Task, work: Work, log: Path) -> Forked:
    def run() -> Iterator[RankProgress]:
        import torch

        torch.set_num_threads(1)
        os.environ.update(_ENVIRONMENT | task.environment, NCCL_DEBUG_FILE=str(log))
        sizes = {"message_bytes": work.message_bytes, "seed": work.seed}
        yield from run_collectives(task.open_store(), task.seat, seconds=work.seconds, **sizes)

    return Forked(run)


def _result(task: Task, child: Forked, log_path: Path) -> RankResult:
    log = ""
    with suppress(OSError):
        log = log_path.read_text(errors="replace")
    progress: RankProgress = child.last or RankProgress()
    error = lost = ""
    if not progress.finished:
        print(log[-20_000:], flush=True)
        if child.killed_by:
            lost = f"its process died ({signal.strsignal(child.killed_by)})"
        elif child.last is None:
            lost = f"its process could not start: {child.error}"
        else:
            error = nccl_log.first_warning(log) or child.error or "its process ended early"
    used = {nccl_log.SOCKETS}
    if task.seat.device == "cuda":
        used = nccl_log.transports(log)
    return RankResult(
        progress=progress,
        error=clip(error, _LONGEST_ERROR),
        lost=clip(lost, _LONGEST_ERROR),
        transports=tuple(sorted(used)),
        adapters=tuple(sorted(nccl_log.adapters(log))),
    )
