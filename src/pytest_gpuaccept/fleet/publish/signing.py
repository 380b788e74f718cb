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
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport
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
from pytest_gpuaccept.reports.words import counted, printable

from . import wording
from .outputs import REPORT_NAME, judge_folders

_OBJECTIONS = {
    "SIMULATED": "a run in it is simulated",
    "CUSTOM": "a run in it is custom, which is not a full acceptance test",
    "NETWORK ONLY": "only the network of a node was tested, which is not a full acceptance test",
    "SAMPLE": "it is a sample, which says nothing of other cards",
}
_FIRST_RELEASE = (0, 1, 0)
_NEW_CHECKS = {"fleet.cards"}  # which the first release lacked, and which undo no pass of it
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
    """Say whether a folder holds a fleet's plan or page. One with a journal is always a run."""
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
    """Verify a signed fleet, and raise Rejected if it is altered, simulated or incomplete.

    Return its signer, the lines of its summary, and an exit code. That is 0 only if the page
    says pass and the runs bear it out.
    """
    signer = signer_of(folder, signers)
    try:
        sources = read_sources(folder)
        away = outside(folder, (*sources.folders, *sources.packing_lists))
        if away:
            raise Rejected(f"its page rests on {away[0]}, which is not signed with it")
        claim, fleet_report = _claim_and_report(folder, sources)
    except InputError as error:
        raise Rejected(f"what was signed is not a fleet's report: {error}") from None
    lines = list(wording.summary_lines(fleet_report))
    if not _is_of_earlier_release(claim, fleet_report):
        _refuse_differences(claim, fleet_report)
    objection = next(_objections(claim, fleet_report), "")
    if objection:
        raise Rejected(f"{signer} signed this fleet, but {objection}")
    # An older page cannot be checked by its own release's rules, so its word alone is no pass.
    code = EXIT_CODES["fail"]
    if claim.verdict == "pass" and _supports_a_pass(fleet_report):
        code = EXIT_CODES["pass"]
    if _differences(claim, fleet_report):
        lines += _verdicts_of_both(claim, fleet_report, code)
    return signer, lines, code


def _objections(claim: _Claim, fleet_report: FleetReport) -> Iterator[str]:
    """Yield each reason why the fleet proves nothing, whatever its verdict."""
    for mark in (*claim.marks, *fleet_report.marks):
        if mark in _OBJECTIONS:
            yield _OBJECTIONS[mark]
    if claim.verdict == "incomplete":
        yield "it is incomplete"
    passed = [x for x in fleet_report.nodes if "pass" in (x.verdict, claim.verdict)]
    without_journal = [report.name for report in passed if not report.has_journal]
    if without_journal:
        yield f"no journal confirms the pass of {name_list(without_journal, 5)}"


def _confirmed_report(folder: Path, sources: Sources) -> FleetReport:
    claim, fleet_report = _claim_and_report(folder, sources)
    _refuse_differences(claim, fleet_report)
    return fleet_report


def _claim_and_report(folder: Path, sources: Sources) -> tuple[_Claim, FleetReport]:
    """Return the saved fleet.json, and the report that this release makes of the same runs."""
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
        raise Rejected(f"the page or its runs cannot be read: {str(error).rstrip('.')}") from None
    return claim, fleet_report


def _differences(claim: _Claim, fleet_report: FleetReport) -> list[str]:
    recomputed = msgspec.convert(fleet_report, _Claim, from_attributes=True).substance
    return [field for field, told in claim.substance.items() if recomputed[field] != told]


def _refuse_differences(claim: _Claim, fleet_report: FleetReport) -> None:
    differing = _differences(claim, fleet_report)
    if differing:
        raise Rejected(f"{REPORT_NAME} disagrees with the runs about: {', '.join(differing)}")


def _is_of_earlier_release(claim: _Claim, fleet_report: FleetReport) -> bool:
    """Say whether an earlier release wrote the page.

    A page that claims an older release than one of its own runs is not believed.
    """
    written_by = _release(claim.version)
    runs = (run for report in fleet_report.nodes for run in (*report.history, report))
    if any(run.record and _release(run.record.version) > written_by for run in runs):
        return False
    return written_by < _release(__version__)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:3])) or _FIRST_RELEASE


def _supports_a_pass(fleet_report: FleetReport) -> bool:
    """Say whether the runs pass today's rules, apart from checks that are newer than 0.1.0."""
    if fleet_report.verdict != "incomplete":
        return fleet_report.verdict == "pass"
    if fleet_report.packing_list and fleet_report.packing_list.outcome == "not-run":
        return False
    if any(network.verdict != "pass" for network in fleet_report.networks):
        return False
    unrun = [_unrun_checks(report) for report in fleet_report.nodes if report.verdict != "pass"]
    return bool(unrun) and all(names == _NEW_CHECKS for names in unrun)


def _unrun_checks(report: NodeReport) -> set[str]:
    return {name for name, outcome in report.outcomes.items() if outcome == "not-run"}


def _verdicts_of_both(claim: _Claim, fleet_report: FleetReport, code: int) -> Iterator[str]:
    """Yield the lines that follow today's summary, where an older page says something else."""
    marks = "".join(f"[{mark}] " for mark in claim.marks)
    yield printable(
        f"That is how today's rules judge the signed runs. An earlier release wrote the page, "
        f"which says: FLEET {marks}{claim.verdict.upper()}, {counted(len(claim.nodes), 'node')}."
    )
    if claim.verdict != "pass":
        return
    if code != EXIT_CODES["pass"]:
        yield "The signature holds, but the page's pass is not accepted: the runs do not earn it."
    elif fleet_report.verdict != "pass":
        yield "The page's pass stands, since only a check that is newer than the page objects."
