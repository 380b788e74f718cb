"""Reads run folders into one report for each node. An unreliable result is marked as broken."""

import re
import shlex
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

from pytest_gpuaccept.fleet.jobs.engines import engine_for
from pytest_gpuaccept.fleet.jobs.script import (
    DEADLINE_EXIT_CODE,
    RUN_NAME,
    Receipt,
    log_tail,
    read_receipt,
)
from pytest_gpuaccept.fleet.jobs.state import PLAN_NAME, Fleet, FleetPlan, Node, NodeJob
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME, Result, verdict_of
from pytest_gpuaccept.reports.clearing.enclosed import missing_evidence
from pytest_gpuaccept.reports.clearing.runs import start_in
from pytest_gpuaccept.reports.outputs import CERTIFICATE_NAME, result_of
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.run_search import walk
from pytest_gpuaccept.reports.words import CUT_OFF, duration

from .node_report import NodeReport, missing_report, report_of_result
from .readiness import judge_readiness, readiness

SOURCES_NAME = "sources.json"  # beside a page that `fleet report` wrote
EVIDENCE_NAME = "evidence"  # beside that: the copies of its runs that `sign` made

_PENDING = {"waiting": "Not submitted yet", "queued": "Queued", "running": "Running"}
_SIGNS_OF_A_RUN = {
    PLAN_NAME,
    RESULT_NAME,
    JOURNAL_NAME,
    CERTIFICATE_NAME,
    "junit.xml",
    "report.html",
}
# Not an install bundle, nor a return bundle.
_ARCHIVE = re.compile(r"(?!bundle|return-)(.+?)\.(?:tar(?:\.\w+)?|tgz|zip|7z)", re.IGNORECASE)


def find_runs(folders: Sequence[Path]) -> Iterator[Fleet | Path]:
    """Yield the fleets and the single runs in or under these folders, each once."""
    seen: set[Path] = set()
    for given in folders:
        top = given.parent if given.is_file() else given
        found = _possible_runs(top)
        if not any(_is_run(path) for path in found):
            raise InputError(f"{given} holds no run: no {RESULT_NAME} or {JOURNAL_NAME} is in it.")
        for folder in found:
            if folder.resolve() in seen:
                continue
            seen.add(folder.resolve())
            if (folder / PLAN_NAME).exists():
                yield Fleet.open(folder)
            else:
                yield folder


def node_reports(fleet: Fleet) -> list[NodeReport]:
    """Return a report on each node's latest job, with the node's earlier jobs as its history."""
    engine = engine_for(fleet.plan.site)
    reports = []
    for job in fleet.jobs():
        report = job_report(fleet.plan, job)
        earlier = fleet.history(job.node)[:-1]
        report.history = tuple(job_report(fleet.plan, old) for old in earlier)
        _record_job_order((*report.history, report))
        faulty = any(x.outcome == "fail" and x.check != "fleet.ready" for x in report.remarks)
        if job.node.pinned and (faulty or job.attempt.busy):
            report.suggestion = shlex.join(engine.drain_command(job.node.name, busy=not faulty))
        reports.append(report)
    return reports


def _record_job_order(attempts: Sequence[NodeReport]) -> None:
    """Add to each run's `follows` the runs of the node's earlier jobs. `attempts` is oldest first.

    The runs are then ordered correctly even if the node's clock was wrong.
    """
    keys: frozenset[str] = frozenset()
    for record in filter(None, (attempt.record for attempt in attempts)):
        record.follows |= keys
        keys |= {record.key}


def run_report(folder: Path) -> NodeReport:
    """Report on a run that no fleet submitted, under its host's name."""
    try:
        result = verified_result(folder)
    except InputError as error:
        return missing_report(folder.absolute().name, "broken", str(error))
    return _report(Node(name=result.hostname or folder.absolute().name), folder, result)


def job_report(plan: FleetPlan, job: NodeJob) -> NodeReport:
    """Report on one job of a fleet, whether it is pending, sent nothing back or has a result."""
    report = _read_job(plan, job)
    report.pinned = job.node.pinned
    report.begun_at = report.begun_at or job.attempt.submitted
    report.cards_present = max(report.cards_present, job.node.gpus or 0)
    return report


def _read_job(plan: FleetPlan, job: NodeJob) -> NodeReport:
    name, attempt, run = job.node.name, job.attempt, job.output / RUN_NAME
    if not job.has_ended:
        return missing_report(name, "pending", sentences(_PENDING[attempt.stage], attempt.detail))
    receipt = read_receipt(job.output)
    if not ((run / RESULT_NAME).exists() or (run / JOURNAL_NAME).exists()):
        why = sentences(*_why_it_ended(plan, job, receipt), log_tail(job.output))
        return missing_report(name, "no-report", why or "The job ended, and sent nothing back")
    try:
        result = verified_result(run)
        receipt = _checked_receipt(job, receipt, result)
    except InputError as error:
        return missing_report(name, "broken", str(error))
    report = _report(job.node, run, result)
    report.machine = result.hostname if job.node.pinned else receipt.machine
    if result.ending != "completed":
        why = sentences(*_why_it_ended(plan, job, receipt))
        if why:
            report.add(Check(name="fleet.reported", outcome="not-run", seen=why))
    report.readiness = readiness(attempt, receipt, result)
    for check in judge_readiness(report.readiness, plan.ready_limits):
        report.add(check)
    return report


def _possible_runs(top: Path) -> list[Path]:
    """Return the runs and fleets under a folder, and whatever may be a node's missing run.

    An archive or an empty folder among the runs is included, so that its node shows as broken.
    """
    found: list[Path] = []
    inside_runs: set[Path] = set()
    other_folders: list[Path] = []
    for folder, subfolders, files in walk(top, _refuse_unreadable):
        names = {*subfolders, *files}
        if not _SIGNS_OF_A_RUN.isdisjoint(names) or ("receipt" in names and RUN_NAME not in names):
            found.append(folder)
            inside_runs.add(folder)
        elif folder.parent in inside_runs:
            inside_runs.add(folder)
        elif folder != top:
            other_folders.append(folder)
        if PLAN_NAME in names or "pyvenv.cfg" in names:
            subfolders.clear()
            continue
        if SOURCES_NAME in names and folder != top and EVIDENCE_NAME in subfolders:
            subfolders.remove(EVIDENCE_NAME)
            names.remove(EVIDENCE_NAME)
        if folder not in inside_runs:
            found += [folder / name for name in files if _is_unopened_archive(name, names)]
    found += _folders_without_a_run(other_folders, found, top)
    return sorted(found, key=lambda path: path.parts)


def _refuse_unreadable(folder: Path, error: OSError) -> NoReturn:
    raise InputError(f"{folder} cannot be read: {error.strerror}.") from None


def _is_unopened_archive(name: str, names_beside: set[str]) -> bool:
    archive = _ARCHIVE.fullmatch(name)
    return archive is not None and archive[1] not in names_beside


def _folders_without_a_run(folders: list[Path], found: list[Path], top: Path) -> list[Path]:
    """Return those of `folders` that look as if they should hold a node's run, but hold none.

    `found` has the paths of the runs that were found. Of nested folders, only the innermost counts.
    """
    holders = {parent for path in found for parent in path.parents}
    lacking = []
    for folder in reversed(folders):  # each before the folder that holds it
        if folder not in holders and _stands_for_a_node(folder, folder.parent == top):
            lacking.append(folder)
            holders.update(folder.parents)
    return lacking


def _stands_for_a_node(folder: Path, is_below_top: bool) -> bool:
    """Say whether a folder that holds no run looks as if it should hold a node's run."""
    if folder.name.startswith(".") or folder.name == "certificates":
        return False
    if is_below_top:
        return not any((folder / name).exists() for name in ("fleet.json", "pyvenv.cfg"))
    return not any(folder.iterdir()) and any(map(_is_run, folder.parent.iterdir()))


def _is_run(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in (*_SIGNS_OF_A_RUN, "receipt"))


def verified_result(folder: Path) -> Result:
    """Return the result of the run in `folder`, rebuilt from its journal if it has one.

    Raise InputError if result.json is missing, or if its own checks or the journal contradict it.
    """
    if folder.is_file():
        raise InputError(f"{folder} may hold a run: unpack it, or move it away.")
    if not (folder / RESULT_NAME).is_file():
        raise InputError(f"{folder} has no {RESULT_NAME}: try gpuaccept report on it.")
    result = read_result(folder / RESULT_NAME)
    outcomes = {check.outcome for check in result.checks}
    earned = result.ending == "completed" and "pass" in outcomes and result.source != "capture"
    if result.verdict == "pass" and (not earned or verdict_of(outcomes) != "pass"):
        raise InputError(f"{folder / RESULT_NAME} says pass, but its checks do not.")
    if (folder / JOURNAL_NAME).exists():
        return _result_from_journal(folder, result)
    return result


def _result_from_journal(folder: Path, claimed: Result) -> Result:
    """Rebuild a run's result from its journal, and raise InputError if result.json disagrees.

    A copy whose journal has lost lines is thus reported as broken, and not as a pass or a failure.
    """
    rebuilt = result_of(folder)
    path = folder / RESULT_NAME
    problem = next(iter(missing_evidence(folder, rebuilt)), None)
    if problem is not None:
        raise InputError(f"{folder} cannot be relied on: {problem}.")
    if (rebuilt.hostname, rebuilt.started) != (claimed.hostname, claimed.started):
        raise InputError(f"{path} and its {JOURNAL_NAME} are from different runs.")
    if claimed.ending != "in-progress" and rebuilt.verdict != claimed.verdict:
        found = "is cut off" if rebuilt.ending in CUT_OFF else f"says {rebuilt.verdict}"
        raise InputError(
            f"{path} says {claimed.verdict}, but its {JOURNAL_NAME} {found}: "
            "copy the run again, or try gpuaccept report on it."
        )
    return rebuilt


def _checked_receipt(job: NodeJob, receipt: Receipt | None, result: Result) -> Receipt:
    """Check that this job made the result, and return `receipt`. Raise InputError if it did not.

    The receipt is a file that the job's script writes, with the job's token, its node, its exit
    code and a hash of result.json.
    """
    if receipt is None:
        raise InputError(
            "Its output has no receipt file, which names the job that wrote it, "
            "so it may come from another job."
        )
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
    report = report_of_result(node.name, result, start_in(folder))
    report.folder = folder
    if (folder / CERTIFICATE_NAME).is_file():
        report.certificate = str((folder / CERTIFICATE_NAME).absolute())
    report.add(Check(name="fleet.reported", outcome="pass"))
    # A scheduler may hide from a job the cards that it did not give, so its own count matters.
    wanted = node.gpus or 1
    if node.pinned:
        wanted = max(wanted, result.cards_expected)
    seen = f"Only {result.cards_tested} of its {wanted} cards were tested"
    if result.cards_tested >= wanted:
        report.add(Check(name="fleet.cards", outcome="pass"))
    elif result.verdict == "pass":  # any other verdict has given its reason already
        report.add(Check(name="fleet.cards", outcome="not-run", seen=seen))
    return report


def _why_it_ended(plan: FleetPlan, job: NodeJob, receipt: Receipt | None) -> list[str]:
    said = [job.attempt.stopped or job.attempt.detail]
    if receipt and receipt.exit_code == DEADLINE_EXIT_CODE:
        said.append(f"Stopped at its deadline of {duration(plan.deadline_s)}")
    elif receipt and receipt.exit_code is not None:
        said.append(f"Its job ended with code {receipt.exit_code}")
    elif receipt:
        said.append("Its job was killed, or its node went down")
    return said


def sentences(*parts: str) -> str:
    """Join the parts that are not empty with full stops."""
    return ". ".join(part.rstrip(".") for part in parts if part)
