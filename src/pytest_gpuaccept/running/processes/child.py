"""The worker process's main loop: receive a function, call it, and send back the outcome."""

import ctypes
import gc
import inspect
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from .messages import Packet, pack, receive, send

STOP, GO_ON = Packet(b"", []), Packet(b"+", [])
_LONGEST_PARENT_SILENCE_S = 5.0
_GPU_LIBRARIES = (
    "numba",
    "numba_cuda",
    "cuda",
    "cupy",
    "cupy_backends",
    "pynvml",
    "tensorflow",
    "torch",
    "triton",
)
_PR_SET_PDEATHSIG = 1
_connection: Connection  # to the run; a process has one
_unread: list[Packet] = []  # what the run said to a stream while the user was being prompted


def main(descriptor: int, parent: int) -> None:
    """Serve the parent's calls over this socket, until the parent closes it."""
    global _connection
    die_with(parent)
    gc.set_threshold(20_000)  # by default a sixth of a large import is spent in collecting
    os.set_inheritable(descriptor, False)
    _connection = Connection(descriptor)
    try:
        while True:
            _serve(receive(_connection))
    except (EOFError, OSError):
        os._exit(0)  # an orderly exit would call into a driver that may be hung


def results_of(function: Callable[..., Any], *args: object) -> Generator[Any, None, None]:
    """Call the function, and yield each item if it is a generator, or else its one result."""
    result = function(*args)
    if inspect.isgenerator(result):
        yield from result
    else:
        yield result


def set_environment(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)


def prompt(text: str) -> str:
    """Show the text at the run's terminal, and return the line that is typed there."""
    send(_connection, pack(("prompted", text)))
    answer = receive(_connection)
    while answer in (STOP, GO_ON):
        _unread.append(answer)
        answer = receive(_connection)
    return str(answer.unpack())


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def _serve(request: Packet) -> None:
    if request in (STOP, GO_ON):  # left by a stream
        return
    _unread.clear()
    try:
        sys.path[:], call = request.unpack()
        function, args = call.unpack()
        result = function(*args)
        if inspect.isgenerator(result):
            _relay(result)
            result = None
        reply = pack(("returned", result))
    except BaseException as error:  # pytest.fail and sys.exit are answers too
        reply = pack(("raised", (_portable(error), _trace(error))))
    send(_connection, reply)


def _relay(results: Generator[object, Any, object]) -> None:
    """Send each of a generator's results to the parent process, until it says to stop.

    Pause if the parent has been silent for some seconds, since nobody could then stop a hot card.
    """
    heard_at = time.monotonic()
    with closing(results):
        for result in results:
            send(_connection, pack(("yielded", result)))
            if STOP in _unread:
                return
            while _connection.poll() or time.monotonic() - heard_at > _LONGEST_PARENT_SILENCE_S:
                if receive(_connection) == STOP:
                    return
                heard_at = time.monotonic()


def _trace(error: BaseException) -> str:
    """Format the error's traceback, without the leading frames of the worker's own machinery."""
    frames, folder = error.__traceback__, str(Path(__file__).parents[1])  # all of running/
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(folder):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _portable(error: BaseException) -> BaseException:
    """Return an exception that is safe to send to the parent process.

    One that cannot be unpickled, or whose class is in a GPU library that the parent must not
    import, is replaced by a RuntimeError with the same text.
    """
    home = type(error).__module__.partition(".")[0]
    if home not in _GPU_LIBRARIES:
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            pass
        else:
            return error
    return RuntimeError(f"{type(error).__name__}: {error}")
