"""Submits, follows and fetches a fleet's jobs. Each step starts from the state on disk."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import RESULT_NAME
from pytest_gpuaccept.reports.outputs import rebuild
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.words import duration

from .engines import EngineError, engine_for
from .engines.base import JobStatus, Launcher
from .script import RUN_NAME, WIND_UP_S
from .state import STAGES, Fleet, J, Node, NodeJob

GRACE_S = 300  # past a job's deadline and wind-up, before its node is given up


class Controller(ABC, Generic[J]):
    """Submits, polls and fetches one kind of job: the nodes' own tests, or the network test."""

    def __init__(self, fleet: Fleet, launcher: Launcher[J], deadline_s: int) -> None:
        self.fleet, self.launcher, self.deadline_s = fleet, launcher, deadline_s
        self.problem = ""  # why the engine did not answer in the last step

    @abstractmethod
    def jobs(self) -> list[J]:
        """Return the latest jobs, as they are on disk."""

    @abstractmethod
    def _submit_waiting(self) -> None: ...

    @abstractmethod
    def _describe(self, jobs: list[J]) -> str: ...

    def progress_line(self, jobs: list[J]) -> str:
        line = self._describe(jobs)
        if self.problem:
            line += f"; the engine does not answer: {self.problem}"
        return line

    def step(self, *, submit: bool) -> list[J]:
        """Poll the jobs, fetch those that have ended and, if `submit`, submit those that wait."""
        with self.fleet.lock():
            self._poll()
            if submit and not self.problem:
                self._submit_waiting()
            return self.jobs()

    def collect(self) -> None:
        """Fetch the output of ended jobs, including any that could not be fetched before."""
        with self.fleet.lock():
            self.launcher.for_each(self._fetch, [job for job in self.jobs() if job.is_unfetched])
            self._poll()

    def cancel(self, is_chosen: Callable[[J], bool]) -> None:
        with self.fleet.lock():
            self._poll()
            chosen = filter(is_chosen, self.jobs())
            self.launcher.for_each(lambda job: self._stop(job, "Cancelled"), chosen)

    def _poll(self) -> None:
        by_hand = self.launcher.by_hand  # its output can arrive at any time, and in any order
        jobs = [job for job in self.jobs() if job.is_active or (by_hand and job.attempt.submitted)]
        try:
            statuses = self.launcher.poll(jobs) if jobs else []
        except EngineError as error:  # a scheduler that restarts has lost no job
            self.problem = str(error)
            return
        self.problem = ""
        self.launcher.for_each(lambda pair: self._update(*pair), zip(jobs, statuses, strict=True))

    def _update(self, job: J, status: JobStatus) -> None:
        news = {name: value for name, value in vars(status).items() if value is not None}
        if job.attempt.stopped and job.attempt.busy:
            news["busy"] = True  # its removal does not change why it never ran
        if status.stage != job.attempt.stage:
            news["since"] = time.time()
        if any(getattr(job.attempt, name) != value for name, value in news.items()):
            job = job.save(**news)
        if status.stage == "ended":
            self._fetch(job)
        elif not self.launcher.by_hand:
            self._enforce_limits(job)

    def _enforce_limits(self, job: J) -> None:
        attempt, max_wait_s = job.attempt, self.fleet.plan.max_wait_s
        elapsed_s = time.time() - attempt.since
        if attempt.stage == "running" and elapsed_s > self.deadline_s + WIND_UP_S + GRACE_S:
            self._give_up(job)
        elif attempt.stopped:
            self._stop(job, attempt.stopped)
        elif attempt.stage == "queued" and elapsed_s > max_wait_s:
            why = f"Never started in {duration(max_wait_s)}"
            if attempt.detail:
                why += f": {attempt.detail}"
            self._stop(job, why)

    def _give_up(self, job: J) -> J:
        return self._stop(job, "Given up, long after its deadline").save(stage="ended")

    def _stop(self, job: J, why: str) -> J:
        """Cancel a job. It counts towards --max-parallel until the engine says it is gone."""
        if job.attempt.stage == "waiting":
            return job.save(stage="ended", stopped=why)
        if not job.is_active:
            return job
        with suppress(EngineError):  # the next step asks again
            self.launcher.cancel(job)
        return job.save(stopped=why)

    def _submit(self, job: J) -> None:
        for name, text in self.launcher.files(self.fleet.plan, job).items():
            path = job.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if path.suffix == ".sh":
                path.chmod(0o755)
        job = job.save(stage="queued", submitted=time.time(), since=time.time())
        try:
            ahead_s = self.launcher.submit(self.fleet.plan, job)
        except EngineError as error:
            # A command that timed out may have started the job all the same.
            self._stop(job, f"Could not be submitted: {error}").save(stage="ended")
        else:
            job.save(clock_ahead_s=ahead_s or 0.0, since=time.time())

    def _fetch(self, job: J) -> None:
        try:
            self.launcher.fetch(job)
        except EngineError as error:
            job.save(detail=job.attempt.detail or str(error))
        else:
            self._record_fetched(job)

    def _record_fetched(self, job: J) -> None:
        job.save(fetched=True)


class NodeController(Controller[NodeJob]):
    """Submits, polls and fetches the job that tests each node."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet, engine_for(fleet.plan.site), fleet.plan.deadline_s)

    def jobs(self) -> list[NodeJob]:
        return self.fleet.jobs()

    def again(self, nodes: Sequence[Node], repair: str = "") -> None:
        """Add a new job for each of these nodes. Its run will record `repair`."""
        with self.fleet.lock():
            latest = [job for job in self.jobs() if job.node in nodes]
            active = [job.node.name for job in latest if job.is_active]
            if active:
                raise InputError(f"{active[0]} still has a job: wait for it, or cancel it.")
            for job in latest:
                if job.has_ended:
                    self.fleet.next_job(job.node, repair).save()

    def _describe(self, jobs: list[NodeJob]) -> str:
        stages = Counter(job.attempt.stage for job in jobs)
        counts = ", ".join(f"{stages[stage]} {stage}" for stage in STAGES if stages[stage])
        active = (job for job in jobs if job.is_active and job.attempt.detail)
        reason = next((f" ({job.node.name}: {job.attempt.detail})" for job in active), "")
        return f"Jobs: {counts}{reason}"

    def _submit_waiting(self) -> None:
        self.fleet = Fleet.open(self.fleet.folder)  # another terminal may have corrected its list
        jobs = self.jobs()
        waiting = [job for job in jobs if job.attempt.stage == "waiting"]
        room = (self.fleet.plan.max_parallel or len(jobs)) - sum(job.is_active for job in jobs)
        self.launcher.for_each(self._submit, waiting[: max(0, room)])

    def _record_fetched(self, job: NodeJob) -> None:
        """Mark a job as fetched. If its run left no final result, rebuild one from its journal."""
        run = job.output / RUN_NAME
        with suppress(InputError, OSError):
            if not (run / RESULT_NAME).exists() or read_result(run).ending == "in-progress":
                rebuild(run)
        super()._record_fetched(job)
