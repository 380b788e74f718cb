"""The worker's side: receive a function, call it, send back what it returns, yields or raises."""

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
from typing import Any

import cloudpickle

STOP, GO_ON = b"", b"+"
_UNWATCHED_S = 5.0
_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int) -> None:
    die_with(parent)
    gc.set_threshold(20_000)  # by default a sixth of a large import is spent in collecting
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        while True:
            if (request := connection.recv_bytes()) not in (STOP, GO_ON):  # left by a stream
                _serve(connection, request)
    except (EOFError, OSError):
        os._exit(0)  # an orderly exit would call into a driver that may be hung


def results_of(function: Callable[..., Any], *args: object) -> Generator[Any, None, None]:
    """Yield what the function yields, or the one result that it returns."""
    result = function(*args)
    yield from result if inspect.isgenerator(result) else [result]


def set_environment(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def _serve(connection: Connection, request: bytes) -> None:
    try:
        sys.path[:], call = pickle.loads(request)
        function, args = pickle.loads(call)
        result = function(*args)
        if inspect.isgenerator(result):
            _relay(connection, result)
            result = None
        reply = cloudpickle.dumps(("returned", result))
    except BaseException as error:  # pytest.fail and sys.exit are answers too
        reply = cloudpickle.dumps(("raised", (_portable(error), traceback.format_exc())))
    connection.send_bytes(reply)


def _relay(connection: Connection, results: Generator[object, Any, object]) -> None:
    """Send each result. Pause while the run is silent, since it could not stop a hot card."""
    heard_at = time.monotonic()
    with closing(results):
        for result in results:
            connection.send_bytes(cloudpickle.dumps(("yielded", result)))
            while connection.poll() or time.monotonic() - heard_at > _UNWATCHED_S:
                if connection.recv_bytes() == STOP:
                    return
                heard_at = time.monotonic()


def _portable(error: BaseException) -> BaseException:
    """Return the error, or its text if unpickling would fail or import a GPU library."""
    home = type(error).__module__.partition(".")[0]
    if home not in ("numba", "numba_cuda", "cuda", "pynvml", "tensorflow", "torch"):
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            pass
        else:
            return error
    return RuntimeError(f"{type(error).__name__}: {error}")
