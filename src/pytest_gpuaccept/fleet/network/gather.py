"""Reads the network's report from a fleet's folder."""

from msgspec.structs import replace

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.words import duration

from ..gather import sentences
from ..network_job import NetworkJob, network_jobs
from ..script import DEADLINE_EXIT_CODE, log_tail, read_receipt
from ..state import Fleet
from .journal import Entry, NetworkEnd, fullest, read_journal
from .report import NetworkReport, network_report

_PENDING = {"waiting": "is not submitted yet", "queued": "is queued", "running": "is running"}


def fleet_network(fleet: Fleet) -> NetworkReport:
    """Return the latest job's report. One that was resumed is no attempt of its own."""
    jobs = network_jobs(fleet)
    replaced = [n for n in range(1, len(jobs)) if not jobs[n].resumes]
    return replace(_report(jobs), earlier=tuple(_report(jobs[:n]).verdict for n in replaced))


def journal_of(jobs: list[NetworkJob]) -> list[Entry]:
    """Return the last job's journal or, until it has one, the journal that it resumes."""
    job = jobs[-1]
    copies = []
    for output in (rank.output for rank in job.coordinators()):
        if entries := read_journal(output):
            receipt = read_receipt(output)
            if receipt is None or receipt.token != job.attempt.token:
                raise InputError(f"{output} has no receipt of this job, so it may be any job's.")
            copies.append(entries)
    if not copies and job.resumes and jobs[:-1]:
        return journal_of(jobs[:-1])
    return fullest(copies)


def _report(jobs: list[NetworkJob]) -> NetworkReport:
    job = jobs[-1]
    cards = {node.name: node.gpus for node in job.plan.nodes}
    try:
        entries = journal_of(jobs)
    except InputError as error:
        return network_report([], job.plan.settings, cards, str(error))
    if not job.has_ended:
        why = sentences(f"The network test {_PENDING[job.attempt.stage]}", job.attempt.detail)
    elif entries and isinstance(entries[-1], NetworkEnd):
        why = ""
    else:
        why = sentences("The network test did not finish", *_ending(job))
    return network_report(entries, job.plan.settings, cards, why)


def _ending(job: NetworkJob) -> list[str]:
    said = [job.attempt.stopped or job.attempt.detail]
    for rank in job.coordinators():
        receipt = read_receipt(rank.output)
        if receipt and receipt.exit_code == DEADLINE_EXIT_CODE:
            return [*said, f"Stopped at its deadline of {duration(job.plan.deadline_s)}"]
        if not job.attempt.stopped and (tail := log_tail(rank.output)):
            return [*said, f"{rank.node.name} said: {tail}"]
    return said
