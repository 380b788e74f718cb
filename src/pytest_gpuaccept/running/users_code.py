"""Running a function from a user's own test on the cards."""

from collections.abc import Callable
from typing import TypeVar

from pytest_gpuaccept.record.entries import Load

from .rig import Rig
from .station import Station, indexes
from .worker import WorkerError
from .workers import Role

T = TypeVar("T")

_USERS = Role("your-tests")


def run_users_function(
    rig: Rig,
    stations: list[Station],
    function: Callable[..., T],
    args: tuple[object, ...],
    timeout_s: float,
) -> T:
    __tracebackhide__ = True
    for station in stations:
        station.runs_users_code = True
    name, gpus = getattr(function, "__name__", "a function"), indexes(stations)
    rig.recorder.step(f"Your test's {name}", gpus)
    worker = rig.workers.hold(stations, _USERS)
    rig.recorder.write(Load(gpus=gpus, on=True))
    try:
        return worker.call(function, *args, timeout_s=timeout_s)
    except WorkerError as error:
        stopped = next((x.set_aside for x in stations if x.set_aside), "")
        where = ", ".join(f"GPU {index}" for index in gpus)
        raise type(error)(f"{name} on {where}: {stopped or error}") from None
    except BaseException:
        worker.kill()  # it may have been a CUDA error, which sticks to its process
        raise
    finally:
        rig.recorder.write(Load(gpus=gpus, on=False))
