"""Runs a function from a user's own test on the cards, in a worker process."""

from collections.abc import Callable
from typing import Any

from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut, indexes
from pytest_gpuaccept.running.processes.messages import Packet
from pytest_gpuaccept.running.processes.worker import WorkerError
from pytest_gpuaccept.running.recorder import Recorder

from .calls import EndedTest, call_once, call_repeatedly
from .packing import pack_call
from .surroundings import Surroundings

USERS = Role("your-tests")


class UsersCall:
    """A user's function with its arguments bound, pickled once for any number of cards."""

    def __init__(self, function: Callable[[], object], named_as: object) -> None:
        __tracebackhide__ = True
        self.name = str(getattr(named_as, "__name__", "a function"))
        self.packet = pack_call(function)


def run_users_function(
    runner: Runner,
    recorder: Recorder,
    duts: list[Dut],
    call: UsersCall,
    timeout_s: float,
    until: Callable[[], bool] | None = None,
) -> Any:
    """Call the function in a worker on these cards: once, or repeatedly until `until()` is true.

    Return its last result, or an EndedTest if it called pytest's `fail`, `xfail` or `skip`.
    """
    __tracebackhide__ = True
    name, gpus = call.name, indexes(duts)
    recorder.step(f"Your test's {name}", gpus)
    work = call_once if until is None else call_repeatedly
    job = Job[Any](name, work, (), USERS, "foreign", timeout_s, start_s=0)
    results: list[Any] = []

    def take(result: object) -> bool:
        results[:] = [result]
        return until is not None and until()

    try:
        runner.attempt(duts, job, (call.packet, Surroundings.here()), take)
    except WorkerError as error:
        stopped = next((x.set_aside for x in duts if x.set_aside), "")
        where = ", ".join(f"GPU {index}" for index in gpus)
        raise type(error)(f"{name} on {where}: {stopped or error}") from None
    if isinstance(results[0], EndedTest):
        duts[0].stop_load()  # it may follow a CUDA error that the function caught
    if isinstance(results[0], Packet):
        return results[0].unpack()
    return results[0]
