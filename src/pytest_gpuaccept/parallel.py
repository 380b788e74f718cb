"""Helpers that call functions on threads, so that all cards can be tested at the same time."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(function: Callable[..., R], *args: object) -> "Future[R]":
    """Call a function on a daemon thread, and return a Future of its result.

    Unlike an executor's thread, it never delays Ctrl-C or exit.
    """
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
    """Map the function over the items on threads. Raise an error only once all calls have ended."""
    __tracebackhide__ = True
    futures = [in_background(function, item) for item in items]
    for future in futures:
        future.exception()
    for future in futures:
        error = future.exception()
        if error is not None:
            raise error
    return [future.result() for future in futures]
