"""Calls a user's function. This runs in the worker, and so imports little."""

import inspect
import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from pytest_gpuaccept.running.processes.messages import Packet

from .packing import pack_result
from .surroundings import Surroundings

_REPORT_S = 0.2


class EndedTest(NamedTuple):
    """The result of a user's function that called pytest's `fail`, `xfail` or `skip`.

    It stands in for their exceptions, which cannot be pickled.
    """

    how: str
    message: str


def call_once(packet: Packet, surroundings: Surroundings) -> Packet | EndedTest:
    """Unpickle a user's function and call it once. This runs in the worker.

    Return its pickled result, or an EndedTest if it called pytest's `fail`, `xfail` or `skip`.
    """
    with surroundings.entered():
        result = _outcome(lambda: checked_call(packet.unpack()))
    if isinstance(result, EndedTest):
        return result
    return pack_result(result)


def call_repeatedly(packet: Packet, surroundings: Surroundings) -> Generator[Any, None, None]:
    """Call the function over and over in the worker, yielding a few times a second."""
    report_at = 0.0
    with surroundings.entered():
        function = packet.unpack()
        while True:
            result = _outcome(lambda: checked_call(function))
            if isinstance(result, EndedTest):
                break
            if time.monotonic() >= report_at:
                yield None
                report_at = time.monotonic() + _REPORT_S
    yield result


def checked_call(function: Callable[[], object]) -> object:
    """Call the function. Raise TypeError for a generator or coroutine, as its body did not run."""
    result = function()
    if inspect.isgenerator(result):
        raise TypeError("a function run on a card must return its result, not yield it")
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):
        raise TypeError("a function run on a card cannot be async: wrap it in asyncio.run")
    return result


def _outcome(function: Callable[[], object]) -> object:
    """Return the function's result, or an EndedTest if it called `fail`, `xfail` or `skip`."""
    try:
        return function()
    except Exception:
        raise
    except BaseException as error:
        import pytest  # slow, so only for what may be one of its outcomes

        for how in ("skip", "xfail", "fail"):  # xfail's exception is a kind of fail's
            if isinstance(error, getattr(pytest, how).Exception):
                return EndedTest(how, str(error))
        raise
