"""Defines a job: one function that a supervised worker process runs, on cards or on the host."""

import inspect
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Generic, Literal, TypeVar, cast

from .cuda.failures import translated

T = TypeVar("T")


@dataclass(frozen=True)
class CudaTask(Generic[T]):
    """A callable that imports "module:function" under loads/ only when it is called, in a worker.

    Whatever NVIDIA's libraries raise becomes SoftwareError or CudaError.
    """

    path: str

    def __call__(self, *args: object) -> T:
        with translated():
            result = resolve_name(f"{__package__}.{self.path}")(*args)
        if inspect.isgenerator(result):
            result = _translating(result)
        return cast(T, result)


def _translating(results: Iterator[T]) -> Generator[T, None, None]:
    with translated():
        yield from results


@dataclass(frozen=True)
class Role:
    """A kind of worker process: its name, its environment, and a `warm_up` for its imports."""

    name: str
    environment: Mapping[str, str] = field(default_factory=dict)
    warm_up: Callable[[], object] | None = field(default=None, compare=False)


KERNELS = Role("kernels", warm_up=CudaTask("compute.compiling:warm_up"))
WITHOUT_COMPILER = Role("first-kernel", warm_up=CudaTask("compute.multiprocessors:warm_up"))


@dataclass(frozen=True)
class Job(Generic[T]):
    """A function for a worker to run, on cards or on the host, with its timeouts.

    `work` returns or yields results. If it raises an error, the first of `checks` reports that, and
    the others are recorded as not run.
    """

    name: str
    work: Callable[..., Generator[T, Any, Any] | T]
    checks: tuple[str, ...] = ()
    role: Role = KERNELS
    # "light" leaves the multiprocessors idle at times. "foreign" is code that is not this suite's.
    kind: Literal["burn", "training", "light", "foreign"] = "light"
    timeout_s: float = 60.0  # between results
    start_s: float = 120.0  # more for the first, which waits for compiling
    may_start_in_s: float = 0.0  # a wait for the first result that is slowness, and no hang
    hang_advice: str = ""  # set where a site's set-up alone can hang it, which then fails nothing
    optional: bool = False  # a missing library costs a note, not the verdict
    variant: str = ""  # clocks are compared only within one kind and variant


def command_job(
    work: Callable[..., Generator[T, Any, Any]], environment: Mapping[str, str] = {}
) -> Job[T]:
    """Return a job for a command such as `gpuaccept bench`, with very long timeouts.

    A framework may compile and tune its kernels for minutes, and a step on a CPU may take as long.
    """
    return Job("load", work, (), Role("load", environment), "foreign", timeout_s=300, start_s=900)
