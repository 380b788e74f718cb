"""Builds the network test's report from the jobs in a fleet's folder."""

import time

from msgspec.structs import replace

from pytest_gpuaccept.fleet.jobs.network_job import NetworkJob, network_jobs
from pytest_gpuaccept.fleet.jobs.script import DEADLINE_EXIT_CODE, log_tail, read_receipt
from pytest_gpuaccept.fleet.jobs.state import Fleet
from pytest_gpuaccept.fleet.verdict.gather import sentences
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.clearing.ledger import Ledger
from pytest_gpuaccept.reports.clearing.runs import RunRecord
from pytest_gpuaccept.reports.words import duration

from .findings import NetworkFinding
from .journal import NetworkEnd, NetworkEntry, fullest, read_journal
from .report import NetworkReport, network_report
from .settings import INTEGRITY

_NAME_THE_REPAIR = "Then name the repair: fleet network --again DIR --gpu-repair=TEXT."
_PENDING = {"waiting": "is not submitted yet", "queued": "is queued", "running": "is running"}


def fleet_network(fleet: Fleet) -> NetworkReport:
    """Return the latest attempt's report, with any uncleared wrong data from earlier attempts."""
    jobs = network_jobs(fleet)
    # A job that was resumed is no attempt of its own.
    firsts = [0, *(n for n in range(1, len(jobs)) if not jobs[n].resumes)]
    reports = [_report(jobs[:end]) for end in (*firsts[1:], len(jobs))]
    repairs = [jobs[first].attempt.repair for first in firsts]
    standing = _uncleared(reports, repairs)
    verdict = "fail" if standing else reports[-1].verdict
    return replace(
        reports[-1],
        verdict=verdict,
        findings=(*standing, *reports[-1].findings),
        earlier=tuple(report.verdict for report in reports[:-1]),
        repairs=tuple(filter(None, repairs)),
    )


def _uncleared(reports: list[NetworkReport], repairs: list[str]) -> list[NetworkFinding]:
    """Return the earlier attempts' findings of wrong data that no later attempt has cleared."""
    records = [_record(n, report, repairs[n]) for n, report in enumerate(reports)]
    failures = Ledger({"network": records}, time.time()).standing("network").failures
    reasons = {(x.failure.run, x.failure.check.subject): x.why for x in failures}
    found = []
    for report, record in zip(reports[:-1], records, strict=False):
        for finding in _wrong_values(report):
            whys = [reasons[record, x] for x in _nodes(finding, report) if (record, x) in reasons]
            if whys:
                text = ", and ".join(filter(None, (finding.text.rstrip("."), whys[0])))
                advice = f"{finding.advice} {_NAME_THE_REPAIR}"
                found.append(replace(finding, text=f"On {report.date}: {text}", advice=advice))
    return found


def _record(number: int, report: NetworkReport, repair: str) -> RunRecord:
    """Convert one attempt at the network test to a `RunRecord`, the input of the retest rule.

    Each node that saw wrong data becomes a failed check whose `part` is the node's name. The rule
    then decides, as it does for a machine's parts, whether a later attempt clears it.
    """
    wrong = {node for finding in _wrong_values(report) for node in _nodes(finding, report)}
    passed = [x for x, gbps in report.slowest_port_gbps.items() if gbps and x not in wrong]
    return RunRecord(
        key=str(number),
        follows=frozenset(map(str, range(number))),
        verdict=report.verdict,
        source="hardware",
        scope="custom",
        is_completed=report.finished,
        failures=[Check(name=INTEGRITY, part=node, outcome="fail") for node in sorted(wrong)],
        passed={INTEGRITY: tuple(passed)},
        repair=repair,
    )


def _wrong_values(report: NetworkReport) -> list[NetworkFinding]:
    return [x for x in report.findings if x.check == INTEGRITY and x.outcome == "fail"]


def _nodes(finding: NetworkFinding, report: NetworkReport) -> tuple[str, ...]:
    return finding.nodes or report.nodes


def journal_of(jobs: list[NetworkJob]) -> list[NetworkEntry]:
    """Return the journal entries of the last of these network jobs.

    If that job resumes an earlier one and has sent back no journal yet, return the earlier job's.
    Raise InputError unless the receipt file beside a journal shows that this job wrote it.
    """
    job = jobs[-1]
    copies = []
    for output in (rank.output for rank in job.coordinators()):
        entries = read_journal(output)
        if entries:
            receipt = read_receipt(output)
            if receipt is None or receipt.token != job.attempt.token:
                raise InputError(
                    f"{output} has no receipt file that this job wrote, "
                    "so it may be the output of another job."
                )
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
        why = sentences("The network test did not finish", *_why_it_ended(job))
    return network_report(entries, job.plan.settings, cards, why)


def _why_it_ended(job: NetworkJob) -> list[str]:
    said = [job.attempt.stopped or job.attempt.detail]
    for rank in job.coordinators():
        receipt = read_receipt(rank.output)
        if receipt and receipt.exit_code == DEADLINE_EXIT_CODE:
            return [*said, f"Stopped at its deadline of {duration(job.plan.deadline_s)}"]
        tail = log_tail(rank.output)
        if tail and not job.attempt.stopped:
            return [*said, f"{rank.node.name} said: {tail}"]
    return said
