"""Runs GPU jobs in worker processes, whether built in, a user's function or a command's."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from pytest_gpuaccept.loads.base import Load, all_loads
from pytest_gpuaccept.loads.compute.load import FirstKernel
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.training.verifier import Verifier
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.check import Check, Tier
from pytest_gpuaccept.record.entries import LoadChange
from pytest_gpuaccept.record.sleep import SleepWatch
from pytest_gpuaccept.running.machine.dut import Dut, indexes
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.machine.sampler import Sampler
from pytest_gpuaccept.running.processes.child import results_of
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.worker import WorkerDied
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

from . import blame
from .admission import Admission
from .soak import SoakRun
from .views import MachineForLoads, RunnerForLoads

T = TypeVar("T")
L = TypeVar("L", bound=Load)


class Runner:
    """Runs jobs on a rig's cards under the sampler's watch, and holds the run's loads."""

    def __init__(
        self,
        rig: Rig,
        recorder: Recorder,
        workers: Workers,
        deadlines: Deadlines,
        sampler: Sampler,
        last_tier: Tier = "soak",
    ) -> None:
        self._rig, self._recorder = rig, recorder
        self._workers, self._deadlines = workers, deadlines
        self._view = RunnerForLoads(self, rig, workers)
        self._admission = Admission(self, self._view, rig, recorder, deadlines, last_tier)
        machine = MachineForLoads(rig, sampler)
        shared = Shared(machine, recorder, last_tier, Verifier(self._view, machine, recorder))
        self.loads = [kind(self._view, shared) for kind in all_loads()]
        self.jobs_begun = 0
        self._measured: set[Load] = set()
        self._left_out: set[Dut] = set()

    @property
    def ready(self) -> list[Dut]:
        """The cards that may be loaded now: claimed, past the first test kernel, and not set aside.

        Inside an `only` block, the other cards are left out.
        """
        return [x for x in self._rig.loadable if x.launch and x not in self._left_out]

    @contextmanager
    def only(self, duts: list[Dut]) -> Iterator[None]:
        """Restrict loads to these cards until the block ends."""
        self._left_out = set(self._rig.duts) - set(duts)
        try:
            yield
        finally:
            self._left_out = set()

    def load(self, kind: type[L]) -> L:
        """Return the run's instance of a load, without running it."""
        return next(load for load in self.loads if type(load) is kind)

    def admit(self, duts: list[Dut], *, for_test: bool = False) -> None:
        """Claim these cards, and run the first test kernel on those that no one else is using."""
        self._admission.admit(duts, for_test=for_test)

    def new_soak(self, *, is_burn: bool, stop_at_failure: bool) -> SoakRun:
        """Return a new soak of all the loads, which its `run` then starts.

        With `is_burn`, it has only the loads that belong to `--gpu-tier=burn`.
        """
        loads = [load for load in self.loads if load.is_in_burn or not is_burn]
        return SoakRun(self._view, loads, self._rig, self._recorder, self._workers, stop_at_failure)

    def measure(self, *loads: Load) -> None:
        """Run each load in `loads`, unless it has already been run.

        The first test kernel, which prepares the cards for any load, is run before them.
        """
        for load in (self.load(FirstKernel), *loads):
            if load not in self._measured:
                self._measured.add(load)
                load.measure()

    def stream(
        self, duts: list[Dut], job: Job[T], args: tuple[object, ...]
    ) -> Generator[T, None, None]:
        """Run a job on these cards, or on the host if there are none, and yield its results.

        Its errors are raised, and not recorded.
        """
        __tracebackhide__ = True
        self.jobs_begun += 1
        sleep = SleepWatch()
        kind = None if job.kind == "foreign" else job.kind
        with self._deadlines.for_the_host():
            worker = self._workers.hold(duts, job.role)
        begun = False

        def mark(on: bool) -> bool:
            load = kind if on else None
            for dut in duts:
                dut.mark_load(load, job.variant)
            self._recorder.write(LoadChange(gpus=indexes(duts), on=on))
            return on

        try:
            if any(dut.set_aside for dut in duts):
                raise WorkerDied("the worker was stopped")
            for dut in duts:
                dut.begin_job(foreign=kind is None)
            begun = kind is None and mark(True)  # foreign code may give its only result at its end
            timeout_s = self._deadlines.within(job.timeout_s)
            stream = worker.stream(
                results_of, job.work, *args, timeout_s=timeout_s, start_s=job.start_s
            )
            with closing(stream) as results:
                for result in results:
                    if sleep.slept_s:
                        raise SoftwareError(blame.SUSPENDED.seen)
                    begun = begun or mark(True)
                    yield result
        except BaseException:
            worker.kill()  # it may have been a CUDA error, which sticks to its process
            raise
        finally:
            if begun:
                mark(False)
            if not duts:
                self._workers.end([worker])

    def release(self, duts: list[Dut]) -> None:
        """End the workers that hold these cards, and wait until their memory is free."""
        self._workers.release(duts)

    def log_of(self, job: Job[T]) -> Path:
        """Return the file that holds the output of the job's workers."""
        return Path(self._workers.log_folder or "", f"{job.role.name}.log")

    def attempt(
        self,
        duts: list[Dut],
        job: Job[T],
        args: tuple[object, ...],
        on_result: Callable[[T], object],
    ) -> None:
        """Run a job, and pass each result to `on_result`, which returns True to stop it.

        Its errors are raised, and not recorded.
        """
        __tracebackhide__ = True
        stopping = False
        with closing(self.stream(duts, job, args)) as results:
            for result in results:
                if on_result(result) is True and not stopping and duts[0].worker:
                    stopping = True
                    duts[0].worker.ask_to_stop()

    def run(
        self,
        duts: list[Dut],
        job: Job[T],
        args: tuple[object, ...] = (),
        on_result: Callable[[T], object] = lambda _: False,
    ) -> Check | None:
        """Run a job, and pass each result to `on_result`, which returns True to stop it.

        If the job fails, record and return the check that says why. Otherwise return None.
        """
        sleep, begun = SleepWatch(), False

        def take(result: T) -> object:
            nonlocal begun
            begun = True
            return on_result(result)

        try:
            self.attempt(duts, job, args, take)
        except Exception as error:
            cause = None if sleep.slept_s else error
            check = blame.check_for(job, cause, len(duts), begun=begun)
            if job.optional and isinstance(cause, SoftwareError):
                self._recorder.not_tested(f"{job.name}: {cause}")
                self.release(duts)
            else:
                blame.record_error(self._rig, self._recorder, duts, job, check)
            return check
        return None

    def at_once(self, step: str, work: Callable[[Dut], T], duts: list[Dut]) -> list[T]:
        """Record the start of a named step, and call `work` for each card in parallel."""
        if duts:
            self._recorder.step(step, indexes(duts))
        return in_parallel(work, duts)

    def each(
        self,
        job: Job[T],
        arguments: Callable[[Dut], tuple[object, ...]] = lambda _: (),
        duts: list[Dut] | None = None,
    ) -> dict[Dut, list[T]]:
        """Run the job in parallel on each of `duts`, or by default on each ready card.

        Return each card's results. A job that fails is recorded, and keeps the results it gave so
        far.
        """
        found: dict[Dut, list[T]] = {dut: [] for dut in duts or self.ready}
        self.at_once(
            job.name, lambda x: self.run([x], job, arguments(x), found[x].append), [*found]
        )
        return found
