"""From folders to one report for each node. Whatever cannot be believed is shown, not skipped."""

import os
import shlex
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME, Result
from pytest_gpuaccept.reports.outputs import CERTIFICATE_NAME
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.words import duration

from .engines import engine_for
from .node_report import NodeReport, digest, unheard
from .readiness import judge_readiness, readiness
from .script import DEADLINE_EXIT_CODE, RUN_NAME, Receipt, last_words, read_receipt
from .state import PLAN_NAME, Fleet, Job, Node, Plan

_PENDING = {"waiting": "Not submitted yet", "queued": "Queued", "running": "Running"}


def find_runs(folders: Sequence[Path]) -> Iterator[Fleet | Path]:
    """The fleets and the single runs in or under these folders, each once."""
    seen: set[Path] = set()
    for given in folders:
        found = list(_walk(given.parent if given.is_file() else given))
        if not found:
            raise InputError(f"{given} holds no run: no {RESULT_NAME} or {JOURNAL_NAME} is in it.")
        for folder in found:
            if folder.resolve() not in seen:
                seen.add(folder.resolve())
                yield Fleet.open(folder) if (folder / PLAN_NAME).exists() else folder


def fleet_reports(fleet: Fleet) -> list[NodeReport]:
    engine = engine_for(fleet.plan.site)
    reports = []
    for job in fleet.jobs():
        report = job_report(fleet.plan, job)
        earlier = fleet.history(job.node)[:-1]
        report.earlier = tuple(job_report(fleet.plan, old).verdict for old in earlier)
        faulty = any(x.outcome == "fail" and x.check != "fleet.ready" for x in report.remarks)
        if job.node.pinned and (faulty or job.attempt.busy):
            report.suggestion = shlex.join(engine.drain_command(job.node.name, busy=not faulty))
        reports.append(report)
    return reports


def run_report(folder: Path) -> NodeReport:
    """A run that no fleet of ours submitted. It is known by its host's name."""
    try:
        result = believable_result(folder)
    except InputError as error:
        return unheard(folder.absolute().name, "broken", str(error))
    return _report(Node(name=result.hostname or folder.absolute().name), folder, result)


def job_report(plan: Plan, job: Job) -> NodeReport:
    report = _outcome(plan, job)
    report.pinned = job.node.pinned
    report.cards_present = max(report.cards_present, job.node.gpus or 0)
    return report


def _outcome(plan: Plan, job: Job) -> NodeReport:
    name, attempt, run = job.node.name, job.attempt, job.output / RUN_NAME
    if attempt.stage != "ended":
        return unheard(name, "pending", _sentences(_PENDING[attempt.stage], attempt.detail))
    receipt = read_receipt(job.output)
    if not ((run / RESULT_NAME).exists() or (run / JOURNAL_NAME).exists()):
        why = _sentences(*_ending(plan, job, receipt), last_words(job.output))
        return unheard(name, "no-report", why or "The job ended, and sent nothing back")
    try:
        result = believable_result(run)
        receipt = _own_receipt(job, receipt, result)
    except InputError as error:
        return unheard(name, "broken", str(error))
    report = _report(job.node, run, result)
    report.machine = receipt.machine if not job.node.pinned else result.hostname
    if result.ending != "completed" and (why := _sentences(*_ending(plan, job, receipt))):
        report.add(Check(name="fleet.reported", outcome="not-run", seen=why))
    report.readiness = readiness(attempt, receipt, result)
    for check in judge_readiness(report.readiness, plan.ready_limits):
        report.add(check)
    return report


def _walk(top: Path) -> Iterator[Path]:
    """Any trace of a run counts, so that one which lost its result is seen to be broken."""
    for folder, subfolders, files in os.walk(top, onerror=_refuse):
        subfolders.sort()
        if not {PLAN_NAME, RESULT_NAME, JOURNAL_NAME, CERTIFICATE_NAME}.isdisjoint(files):
            subfolders.clear()
            yield Path(folder)
        elif "receipt" in files and RUN_NAME not in subfolders:
            yield Path(folder)
        for link in [name for name in subfolders if Path(folder, name).is_symlink()]:
            if Path(folder, link, RESULT_NAME).exists():
                yield Path(folder, link)


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.")


def believable_result(folder: Path) -> Result:
    if not (folder / RESULT_NAME).is_file():
        raise InputError(f"{folder} has no {RESULT_NAME}: try gpuaccept report on it.")
    result = read_result(folder / RESULT_NAME)
    outcomes = {check.outcome for check in result.checks}
    earned = result.ending == "completed" and "pass" in outcomes and result.source != "capture"
    if result.verdict == "pass" and (not earned or outcomes & {"fail", "not-run"}):
        raise InputError(f"{folder / RESULT_NAME} says pass, but its checks do not.")
    return result


def _own_receipt(job: Job, receipt: Receipt | None, result: Result) -> Receipt:
    if receipt is None:
        raise InputError("Its output has no receipt, so it may be any job's.")
    if receipt.token != job.attempt.token:
        raise InputError(f"Its output is another job's, which ran on {receipt.machine}.")
    if job.node.pinned and receipt.machine.lower() != job.node.name.lower():
        raise InputError(f"Its job ran on {receipt.machine or 'a node with no name'}.")
    if result.verdict != "pass":
        return receipt
    if receipt.exit_code != 0:
        raise InputError(f"Its result says pass, but its job's exit code is {receipt.exit_code}.")
    if (
        receipt.result_sha256
        != sha256((job.output / RUN_NAME / RESULT_NAME).read_bytes()).hexdigest()
    ):
        raise InputError("Its result is not the file that its job wrote.")
    return receipt


def _report(node: Node, folder: Path, result: Result) -> NodeReport:
    report = digest(node.name, result)
    if (folder / CERTIFICATE_NAME).is_file():
        report.certificate = str((folder / CERTIFICATE_NAME).absolute())
    report.add(Check(name="fleet.reported", outcome="pass"))
    # A scheduler may hide from a job the cards that it did not give, so its own count matters.
    wanted = max(node.gpus or 1, result.cards_present if node.pinned else 0)
    whole = result.cards_tested >= wanted
    if whole or result.verdict == "pass":  # any other verdict has given its reason already
        seen = f"Only {result.cards_tested} of its {wanted} cards were tested"
        report.add(Check(name="fleet.cards", outcome="pass" if whole else "not-run", seen=seen))
    return report


def _ending(plan: Plan, job: Job, receipt: Receipt | None) -> list[str]:
    said = [job.attempt.stopped or job.attempt.detail]
    if receipt and receipt.exit_code == DEADLINE_EXIT_CODE:
        said.append(f"Stopped at its deadline of {duration(plan.deadline_s)}")
    elif receipt and receipt.exit_code is not None:
        said.append(f"Its job ended with code {receipt.exit_code}")
    elif receipt:
        said.append("Its job was killed, or its node went down")
    return said


def _sentences(*parts: str) -> str:
    return ". ".join(part.rstrip(".") for part in parts if part)
