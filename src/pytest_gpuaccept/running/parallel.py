"""All cards at once, so that eight take as long as one."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(function: Callable[..., R], *args: object) -> "Future[R]":
    """Unlike an executor's, this thread never holds up Ctrl-C or the interpreter's exit."""
    future: Future[R] = Future()

    def run() -> None:
        __tracebackhide__ = True
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Results in order. An error is raised only once every call has ended."""
    __tracebackhide__ = True
    futures = [in_background(function, item) for item in items]
    for future in futures:
        future.exception()
    for future in futures:
        if (error := future.exception()) is not None:
            raise error
    return [future.result() for future in futures]
