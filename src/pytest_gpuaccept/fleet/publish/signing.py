"""Signs a fleet's page together with its runs, and verifies it by recomputing its verdict."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept import __version__
from pytest_gpuaccept.evidence.signing import Rejected, sign_files, signer_of
from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.fleet.jobs.state import PLAN_NAME
from pytest_gpuaccept.fleet.network.settings import INTEGRITY
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport, node_marks
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.fleet.verdict.sources import (
    Sources,
    bring_in,
    outside,
    read_sources,
    write_sources,
)
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import EXIT_CODES, Verdict
from pytest_gpuaccept.reports.clearing.rule import BUDGET_SHARE, covers
from pytest_gpuaccept.reports.clearing.runs import RunRecord
from pytest_gpuaccept.reports.clearing.strictness import laxer_limits
from pytest_gpuaccept.reports.words import counted, printable

from . import wording
from .outputs import REPORT_NAME, judge_folders

_OBJECTIONS = {
    "SIMULATED": "a run in it is simulated",
    "CUSTOM": "a run in it ran custom tests, which are not a full acceptance test",
    "NETWORK ONLY": "only the network of a node was tested, which is not a full acceptance test",
    "SAMPLE": "it tested only a sample of the cards, which says nothing of the others",
}
_MOST_LINES = 40
_FIRST_RELEASE = (0, 1, 0)
_RENEW = "Write the page again with `gpuaccept fleet collect` or `gpuaccept fleet report`."


class _NodeClaim(msgspec.Struct, frozen=True):
    name: str
    verdict: str
    machine: str = ""
    source: str | None = None
    scope: str | None = None
    started: str = ""
    load_s: float = 0.0
    cards_tested: int = 0
    earlier: tuple[str, ...] = ()


class _Claim(msgspec.Struct, frozen=True):
    """The fields of fleet.json that verification compares. Wording is left out."""

    verdict: Verdict
    marks: tuple[str, ...]
    nodes: tuple[_NodeClaim, ...]
    version: str = ""  # the first release did not say
    judged_at: float | None = None

    @property
    def substance(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "marks": self.marks,
            "nodes": sorted(repr(replace(node, name="")) for node in self.nodes),
        }


def is_fleet(folder: Path) -> bool:
    """Say whether a folder is a fleet's: it has plan.json or fleet.json, and no run's journal."""
    if (folder / JOURNAL_NAME).exists():
        return False
    return (folder / PLAN_NAME).exists() or (folder / REPORT_NAME).exists()


def sign_fleet(folder: Path, key: Path) -> FleetReport:
    """Confirm that the page matches its runs, copy in any that lie outside, and sign it all."""
    sources = read_sources(folder)
    try:
        fleet_report = _confirmed_report(folder, sources)
        if fleet_report.counts["pending"]:
            raise InputError(f"the jobs of {folder} have not ended: wait, or cancel them.")
        whole = bring_in(folder, sources)
        if whole != sources:
            write_sources(folder, whole)
            _confirmed_report(folder, whole)
    except Rejected as error:
        raise InputError(f"{error}. {_RENEW}") from None
    sign_files(folder, key)
    return fleet_report


def verify_fleet(folder: Path, signers: Path) -> tuple[str, list[str], int]:
    """Verify a signed fleet. Return its signer, its summary's lines and its verdict's exit code.

    Raise Rejected if it was altered, or is no full acceptance test: if it is simulated, incomplete,
    a sample, custom or network only, or has a pass that no journal confirms.
    """
    signer = signer_of(folder, signers)
    try:
        sources = read_sources(folder)
        away = outside(folder, (*sources.folders, *sources.packing_lists))
        if away:
            raise Rejected(f"the fleet's report uses {away[0]}, which the signature does not cover")
        claim, fleet_report = _claim_and_report(folder, sources)
    except InputError as error:
        raise Rejected(f"what was signed is not a fleet's report: {error}") from None
    lines = list(wording.summary_lines(fleet_report))
    if not _is_of_earlier_release(claim, fleet_report):
        _refuse_differences(claim, fleet_report)
    elif _differences(claim, fleet_report):
        _refuse_unfounded(claim, fleet_report)
        lines = list(_under_earlier_rules(claim, fleet_report))
    objections = [_OBJECTIONS[mark] for mark in claim.marks if mark in _OBJECTIONS]
    if claim.verdict == "incomplete":
        objections.append("it is incomplete")
    passed = {node.name for node in claim.nodes if node.verdict == "pass"}
    without_journal = [x.name for x in fleet_report.nodes if x.name in passed and not x.has_journal]
    if without_journal:
        objections.append(f"no journal confirms the pass of {name_list(without_journal, 5)}")
    if objections:
        raise Rejected(f"{signer} signed this fleet, but {objections[0]}")
    return signer, lines, EXIT_CODES[claim.verdict]


def _confirmed_report(folder: Path, sources: Sources) -> FleetReport:
    claim, fleet_report = _claim_and_report(folder, sources)
    _refuse_differences(claim, fleet_report)
    return fleet_report


def _claim_and_report(folder: Path, sources: Sources) -> tuple[_Claim, FleetReport]:
    """Read the saved fleet.json, and judge the same runs again. Return both reports."""
    try:
        claim = msgspec.json.decode((folder / REPORT_NAME).read_bytes(), type=_Claim)
        fleet_report = judge_folders(
            [folder / name for name in sources.folders],
            [folder / name for name in sources.packing_lists],
            sources.nodes,
            sources.terms,
            # A date that lay in the future then has not become believable since.
            now=min(claim.judged_at or time.time(), time.time()),
        )
    except (OSError, InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Rejected(
            f"{REPORT_NAME} or the runs behind it cannot be read: {str(error).rstrip('.')}"
        ) from None
    return claim, fleet_report


def _differences(claim: _Claim, fleet_report: FleetReport) -> list[str]:
    recomputed = msgspec.convert(fleet_report, _Claim, from_attributes=True).substance
    return [field for field, told in claim.substance.items() if recomputed[field] != told]


def _refuse_differences(claim: _Claim, fleet_report: FleetReport) -> None:
    differing = _differences(claim, fleet_report)
    if differing:
        raise Rejected(f"{REPORT_NAME} disagrees with the runs about: {', '.join(differing)}")


def _is_of_earlier_release(claim: _Claim, fleet_report: FleetReport) -> bool:
    """Say whether fleet.json was written by an earlier release of pytest-gpuaccept than this one.

    The answer is no if its version is older than that of one of its runs, which is not believable.
    """
    written_by = _release(claim.version)
    runs = (run for report in fleet_report.nodes for run in (*report.history, report))
    if any(run.record and _release(run.record.version) > written_by for run in runs):
        return False
    return written_by < _release(__version__)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3])) or _FIRST_RELEASE


def _refuse_unfounded(claim: _Claim, fleet_report: FleetReport) -> None:
    """Raise Rejected if an earlier release's fleet.json claims a pass that its runs do not earn.

    That release's rules may differ from today's, so only rules common to all releases are applied.
    """
    told = {node.name: node for node in claim.nodes}
    is_unlisted = (
        fleet_report.packing_list is not None and fleet_report.packing_list.outcome == "fail"
    )
    all_passed = {node.verdict for node in claim.nodes} == {"pass"}
    if claim.verdict == "pass" and (is_unlisted or not all_passed):
        raise Rejected(f"{REPORT_NAME} disagrees with the runs about: verdict")
    if set(fleet_report.marks) - set(claim.marks) - {"GATE ONLY", "BURN ONLY"}:
        raise Rejected(f"{REPORT_NAME} disagrees with the runs about: marks")
    passed = {node.name for node in claim.nodes if node.verdict == "pass"}
    unknown = passed - {report.name for report in fleet_report.nodes}
    if unknown:
        raise Rejected(
            f"{REPORT_NAME} disagrees with the runs about: {name_list(sorted(unknown), 5)}"
        )
    always_failing = _always_failing(fleet_report)
    for report in fleet_report.nodes:
        node = told.get(report.name)
        if node is not None and node.verdict != "pass":
            continue
        has_failed = any(report.outcomes.get(name) == "fail" for name in always_failing)
        if node is None or has_failed or not _ends_in_a_pass(node, report, claim.marks):
            raise Rejected(f"{REPORT_NAME} disagrees with the runs about: {report.name}")


def _always_failing(fleet_report: FleetReport) -> list[str]:
    """Return the names of the checks whose failure rules out a node's pass in every release.

    Older releases let a rerun clear a failure of `fleet.agreement` or of the network's integrity.
    So the first is included only if no node was rerun, and the second only if no network test was.
    """
    names = ["fleet.serials"]
    if not any(report.history for report in fleet_report.nodes):
        names.append("fleet.agreement")
    if not any(network.earlier for network in fleet_report.networks):
        names.append(INTEGRITY)
    return names


def _ends_in_a_pass(node: _NodeClaim, report: NodeReport, marks: tuple[str, ...]) -> bool:
    """Say whether the run that the saved fleet.json gives for a node supports a pass.

    That run must itself have passed, and be later than every run that did not. If today's rules
    find a failure uncleared, it must also be as demanding as each run that failed. A node that had
    only the network test needs no run.
    """
    runs = [*report.history, report]
    shown = [run for run in runs if (run.started, run.scope) == (node.started, node.scope)]
    others = [run.record for run in runs if run.record and run.record.verdict != "pass"]
    is_disputed = report.outcomes.get("fleet.retest") == "fail"
    failed = [x for x in others if is_disputed and x.verdict == "fail" and x.source != "simulation"]
    for run in shown:
        own = run.record
        if own is None or own.verdict != "pass" or not set(node_marks(run)) <= set(marks):
            continue
        is_last = all(x.key in own.follows or (x.at or 0.0) < (own.at or 0.0) for x in others)
        if is_last and all(_asks_as_much(own, x) for x in failed):
            return True
    return report.network_only


def _asks_as_much(later: RunRecord, failed: RunRecord) -> bool:
    """Say whether a rerun demanded as much as a failed run, in tier, time, cards and limits.

    Every release requires this much before a rerun can clear a failure.
    """
    if not covers(later.whole_scope, failed.scope) or len(later.tested) < len(failed.tested):
        return False
    if failed.scope in ("soak", "custom") and later.given_s < BUDGET_SHARE * failed.budget_s:
        return False
    laxer = (laxer_limits(failed, check, later, whole_spec=True) for check in failed.failures)
    return not any(map(any, laxer))


def _under_earlier_rules(claim: _Claim, fleet_report: FleetReport) -> Iterator[str]:
    """Yield the summary of a fleet that an earlier release signed, ending with the signed verdict.

    If today's rules give other verdicts, lines that say so, and for which nodes, come first.
    """
    told = {node.name: node.verdict for node in claim.nodes}
    changed = [report for report in fleet_report.nodes if told[report.name] != report.verdict]
    if changed or fleet_report.verdict != claim.verdict:
        yield (
            "Another release wrote this page, under other rules. Nothing in it has been altered, "
            "but today's rules judge the same runs otherwise:"
        )
        yield from (f"  {wording.node_line(report)}" for report in changed[:_MOST_LINES])
        verdict_today = fleet_report.verdict.upper()
        yield f"  Today's verdict would be {verdict_today}; `fleet report` says more."
    marks = "".join(f"[{mark}] " for mark in claim.marks)
    yield printable(
        f"FLEET {marks}{claim.verdict.upper()}, as signed: {counted(len(claim.nodes), 'node')}"
    )
