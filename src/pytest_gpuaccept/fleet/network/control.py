"""Submits, resumes and repeats the network test's one job."""

from dataclasses import replace

from pytest_gpuaccept.fleet.jobs.control import Controller
from pytest_gpuaccept.fleet.jobs.engines import EngineError, engine_for
from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob, network_jobs, next_network_job
from pytest_gpuaccept.fleet.jobs.state import INPUTS_NAME, Fleet, write_json
from pytest_gpuaccept.fleet.verdict.gather import job_report
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.words import with_detail

from .gather import fleet_network, journal_of
from .messages import BRIEF_NAME, Brief


class NetworkController(Controller[NetworkJob]):
    """Submits, polls and fetches the job that tests the network between nodes."""

    def __init__(self, fleet: Fleet) -> None:
        assert fleet.plan.network
        self.allocation = engine_for(fleet.plan.site).allocation()
        super().__init__(fleet, self.allocation, fleet.plan.network.deadline_s)

    def jobs(self) -> list[NetworkJob]:
        return network_jobs(self.fleet)[-1:]

    def resume(self) -> None:
        """If the last job left something untested, add a job that continues from its journal."""
        self.collect()
        with self.fleet.lock():
            if not self.jobs()[0].has_ended:
                return
            report = fleet_network(self.fleet)
            untested = {node for x in report.findings if x.kind == "untested" for node in x.nodes}
            if not report.finished or untested - self._not_passed().keys():
                journal_of(network_jobs(self.fleet))  # refuses a damaged one
                next_network_job(self.fleet, resumes=True).save()

    def again(self, repair: str = "") -> None:
        """Add a job that repeats the whole network test.

        Wrong data from an earlier attempt still fails the test, unless a repair is named.
        """
        [job] = self.step(submit=False)
        if job.is_active:
            raise InputError("The network test still has a job: wait for it, or cancel it.")
        if job.has_ended or job.resumes:
            with self.fleet.lock():
                next_network_job(self.fleet, repair=repair).save()

    def _describe(self, jobs: list[NetworkJob]) -> str:
        attempt = jobs[0].attempt
        return with_detail(f"Network: {attempt.stage}", attempt.detail)

    def _submit_waiting(self) -> None:
        """Submit the network test's waiting job, but only once all single-node jobs have ended."""
        [job] = self.jobs()
        if job.attempt.stage == "waiting" and all(x.has_ended for x in self.fleet.jobs()):
            try:
                self._submit_to_usable_nodes(job)
            except EngineError as error:  # the next step asks again
                self.problem = str(error)

    def _submit_to_usable_nodes(self, job: NetworkJob) -> None:
        left_out = self._not_passed()
        passed = [node for node in job.plan.nodes if node.name not in left_out]
        if passed:
            left_out |= self.allocation.obstacles(passed)
        nodes = tuple(node for node in passed if node.name not in left_out)
        job = replace(job, nodes=nodes, left_out=left_out)
        if len(nodes) < 2:
            whys = "; ".join(f"{node}: {why}" for node, why in list(left_out.items())[:3])
            self._stop(job, f"Fewer than two nodes could take part ({whys})")
            return
        brief = Brief(
            token=job.attempt.token,
            settings=job.plan.settings,
            nodes=tuple(node.name for node in nodes),
            left_out=left_out,
            port=job.port,
            earlier=journal_of(network_jobs(self.fleet)),
        )
        write_json(self.fleet.folder / INPUTS_NAME / BRIEF_NAME, brief)
        self._submit(job)

    def _not_passed(self) -> dict[str, str]:
        return {
            job.node.name: "it did not pass by itself"
            for job in self.fleet.jobs()
            if job_report(self.fleet.plan, job).verdict != "pass"
        }

    def _give_up(self, job: NetworkJob) -> NetworkJob:
        """Abandon an overdue job, and fetch the journal from the ranks that still answer."""
        job = super()._give_up(job)
        self._fetch(job)
        return job
