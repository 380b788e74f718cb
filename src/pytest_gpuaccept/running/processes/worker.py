"""Runs functions in a child process, with a timeout on every call.

A faulty GPU can hang its caller inside the kernel, so no wait is without a limit.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from pytest_gpuaccept.probes.driver_folder import with_mounted_driver
from pytest_gpuaccept.reports.own_files import claim

from .child import GO_ON, STOP
from .messages import Packet, pack, receive, send

T = TypeVar("T")

KILL_WAIT_S = 5.0  # the driver frees a large card's memory before the process is gone
_QUICK_S = 0.5
_LONGEST_STOP_S = 5.0
_ROUNDS_OF_WAITING = 3
_ANSWER_EVERY_S = 1.0
_TRANSFER_TIMEOUT = struct.pack("ll", 30, 0)
_SEND_BUFFER_BYTES = 1 << 20
_START = (
    "import sys; del sys.path[0]; from pytest_gpuaccept.running.processes.child import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)


Console = Callable[[str], str]  # shows a debugger's text, and returns the line that is typed


def no_console(text: str) -> str:
    return ""


@cache
def _starter(pid: int) -> ThreadPoolExecutor:
    """Return the long-lived thread on which this process starts all of its workers.

    Linux kills a worker when the thread that started it ends, not only the process.
    """
    return ThreadPoolExecutor(1, thread_name_prefix="gpuaccept-starter")


class WorkerError(Exception):
    """The worker gave no answer, and has been ended."""


class WorkerTimeout(WorkerError):
    """The worker did not answer in time. `waited_s` excludes its waits for a free CPU."""

    def __init__(self, message: str, waited_s: float = 0.0) -> None:
        super().__init__(message)
        self.waited_s = waited_s


class WorkerDied(WorkerError):
    """The worker process crashed or was stopped before it answered."""


class _WorkerTraceback(Exception):
    """Carries a worker's traceback as text, to be chained to the error that it raised."""


class Worker:
    """A child process that runs functions on request.

    Only one thread may make calls at a time, but any thread may `kill` it.
    """

    def __init__(
        self,
        name: str,
        log_folder: Path | None = None,
        environment: Mapping[str, str] = {},
        *,
        shares_output: bool = False,
    ) -> None:
        self._shares_output = shares_output
        self.console: Console = no_console
        self.name = name
        self._log = log_folder / f"{name}.log" if log_folder else None
        self._socket, theirs = socket.socketpair()
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # it may freeze mid-message
            self._socket.setsockopt(socket.SOL_SOCKET, option, _TRANSFER_TIMEOUT)
        for end in (self._socket, theirs):  # a large array then needs fewer wake-ups
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._killed = False
        with theirs:
            starter = _starter(os.getpid())  # a forked process does not have its parent's thread
            self._process = starter.submit(self._start, theirs.fileno(), environment).result()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def call(self, function: Callable[..., T], /, *args: object, timeout_s: float) -> T:
        self._request(function, args)
        kind, value = self._reply(timeout_s)
        if kind == "yielded":
            self.kill()
            raise TypeError("a function run on a card must return its result, not yield it")
        result: T = value
        return result

    def stream(
        self,
        function: Callable[..., Iterator[T]],
        /,
        *args: object,
        timeout_s: float,
        start_s: float = 0.0,
    ) -> Generator[T, None, None]:
        """Run a generator function in the worker, and yield its results.

        Each must arrive within `timeout_s`. The first is allowed `start_s` more.
        """
        __tracebackhide__ = True
        self._request(function, args)
        try:
            yield from self._yields(timeout_s, start_s)
        except GeneratorExit:
            with suppress(WorkerError):
                self.ask_to_stop()
                for _ in self._yields(min(timeout_s, KILL_WAIT_S)):
                    pass
            raise

    def ask_to_stop(self) -> None:
        """Ask the worker's generator to end after its next yield. Results already sent arrive."""
        self._send(STOP)

    def kill(self) -> None:
        """End the worker and its children, and wake the thread that waits for it."""
        if not self._killed:
            self._killed = True
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self, wait_s: float = KILL_WAIT_S) -> bool:
        """Kill the worker and wait for it. Return False if it is stuck in the driver."""
        self.kill()
        self._socket.close()
        try:
            self._process.wait(wait_s)
        except subprocess.TimeoutExpired:
            return False
        return True

    def _start(self, descriptor: int, environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        try:
            if self._log:
                claim(self._log)
            log = (self._log or Path(os.devnull)).open("ab")
        except OSError:  # a full disk, or a user's file of that name, costs the log and not the run
            log = Path(os.devnull).open("ab")  # noqa: SIM115
        with log:
            output = None if self._shares_output else log
            return subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(descriptor), str(os.getpid())],
                env=with_mounted_driver({**os.environ, **environment}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[descriptor],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C and hang-up
            )

    def _request(self, function: Callable[..., object], args: tuple[object, ...]) -> None:
        self._send(pack((sys.path, pack((function, args)))))

    def _send(self, message: Packet) -> None:
        try:
            send(self._connection, message)
        except OSError:
            raise self._died() from None

    def _yields(self, timeout_s: float, start_s: float = 0.0) -> Iterator[Any]:
        __tracebackhide__ = True
        answered_at = -_ANSWER_EVERY_S
        while True:
            kind, value = self._reply(timeout_s + start_s)
            if kind != "yielded":
                return
            start_s = 0.0
            yield value
            if time.monotonic() - answered_at >= _ANSWER_EVERY_S:
                answered_at = time.monotonic()
                with suppress(OSError):  # if it has died, the next reply says how
                    send(self._connection, GO_ON)

    def _reply(self, timeout_s: float) -> tuple[str, Any]:
        __tracebackhide__ = True
        try:
            while True:
                self._await_answer(timeout_s)
                kind, value = receive(self._connection).unpack()
                if kind != "prompted":
                    break
                send(self._connection, pack(self.console(value)))
        except (EOFError, OSError):
            raise self._died() from None
        except BaseException:  # a late answer must never be taken for the next call's
            self.kill()
            raise
        if kind == "raised":
            error, trace = value
            raise error from _WorkerTraceback(f"in worker {self.name}\n{trace}")
        return kind, value

    def _await_answer(self, timeout_s: float) -> None:
        """Wait for a reply, not counting the time for which the worker waited for a CPU."""
        spent_s = waited_s = min(timeout_s, _QUICK_S)
        if self._connection.poll(spent_s):
            return
        before_s = self._starved_s()
        for _ in range(_ROUNDS_OF_WAITING):
            if self._answers_within(timeout_s - waited_s):
                return
            spent_s += timeout_s - waited_s
            waited_s = min(spent_s - (self._starved_s() - before_s), timeout_s)
        raise WorkerTimeout(f"no answer within {timeout_s:.3g} s", waited_s)

    def _answers_within(self, seconds: float) -> bool:
        """Say whether a reply arrives within these seconds.

        The wait is counted in short slices, so that a suspend of the whole run uses up only one.
        """
        stopped_s, before = 0.0, None
        while not self._connection.poll(max(min(seconds, _QUICK_S), 0)):
            now = self._switches_if_stopped()
            if now is not None and now == before:
                stopped_s += _QUICK_S
            else:
                stopped_s = 0.0
            before = now
            if stopped_s >= _LONGEST_STOP_S:  # no card is to blame, and none is being loaded
                raise WorkerDied("the worker process was paused by a stop signal")
            if now is None:
                seconds -= _QUICK_S
                if seconds <= 0:
                    return False
        return True

    def _switches_if_stopped(self) -> bytes | None:
        """Return the worker's context-switch counts if a signal has stopped it; else None.

        Counts that do not change between two calls show that it has stayed stopped.
        """
        try:
            status = Path(f"/proc/{self.pid}/status").read_bytes()
        except OSError:
            return None
        if b"State:\tT" not in status:
            return None
        return status.partition(b"ctxt_switches")[2]

    def _starved_s(self) -> float:
        """Return how long the worker has waited for a CPU."""
        try:
            return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[1]) / 1e9
        except (OSError, ValueError, IndexError):
            return 0.0

    def _died(self) -> WorkerDied:
        if self._killed:
            return WorkerDied("the worker was stopped")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        code = self._process.returncode or 0
        self.kill()
        if code < 0:
            message = f"the worker process died (signal {-code}, {signal.strsignal(-code)})"
        else:
            message = f"the worker process died (exit code {code})"
        if self._log:
            message += f"; see logs/{self._log.name}"
        return WorkerDied(message)
