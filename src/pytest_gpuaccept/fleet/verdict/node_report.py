"""One node's entry in a fleet's report. It is kept small, so that a thousand fit in memory."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from pytest_gpuaccept.record.catalogue import FLEET_CHECKS, title_of
from pytest_gpuaccept.record.check import WORST_LAST, Cause, Check, Outcome, worst
from pytest_gpuaccept.record.entries import Scope, Source, Start
from pytest_gpuaccept.record.fingerprint import Fingerprint
from pytest_gpuaccept.record.result import Figure, GpuResult, Result, Verdict, verdict_of
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.reports.causes import findings, omissions
from pytest_gpuaccept.reports.clearing.runs import RunRecord, record_of

from .readiness import Readiness

NodeVerdict = Literal["fail", "broken", "no-report", "incomplete", "pending", "pass"]
WORST_FIRST: tuple[NodeVerdict, ...] = get_args(NodeVerdict)


class Remark(Struct, frozen=True, kw_only=True):
    """A failure, a warning, or a reason that something was not judged."""

    check: str
    outcome: Outcome
    text: str
    cause: Cause | None = None
    advice: str = ""
    waived: bool = False
    title: str = ""  # what is wrong
    gpus: tuple[int, ...] = ()  # the cards that it is about; none if it is about the machine


class Swap(Struct, frozen=True, kw_only=True):
    """A card that was removed, fitted or replaced between two runs of a node.

    Cards are named by serial, or else by UUID. `removed` is None if no card was identified in that
    place before.
    """

    date: str  # of the run that first saw it
    gpu: int
    pci: str | None
    removed: str | None
    fitted: str | None


class NodeReport(Struct, kw_only=True, dict=True):
    """One node in fleet.json. The fleet's checks can make its `verdict` worse than its run's."""

    name: str
    verdict: NodeVerdict
    machine: str = ""  # where the run says that it ran
    pinned: bool = True
    source: Source | None = None
    scope: Scope | None = None
    started: str = ""
    load_s: float = 0.0
    cards_tested: int = 0
    cards_present: int = 0
    count_is_ordered: bool = False  # a spec or an option said how many cards it has
    driver: str | None = None
    specs: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    gpus: tuple[GpuResult, ...] = ()
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # the worst, for each check
    remarks: list[Remark] = field(default_factory=list)
    measurements: tuple[Figure, ...] = ()
    fingerprints: tuple[Fingerprint, ...] = ()
    readiness: Readiness | None = None
    certificate: str = ""
    has_journal: bool = False
    begun_at: float | None = None  # seconds since 1970; of the submission, if no run began
    order: int = 0  # its place among the node's runs
    repair: str = ""  # what the user says was repaired before it
    terms: dict[str, str] | None = None  # of its specs, where its journal has them
    failures: tuple[Check, ...] = ()
    card_faults: dict[int, list[str]] = field(default_factory=dict)  # the failed checks that stand
    cards_unproven: tuple[int, ...] = ()  # those on which a required check did not run
    power_limits_w: dict[int, float] = {}  # by card
    without_floor: tuple[str, ...] = ()  # the speeds that have none, as on a share of a card
    history: tuple["NodeReport", ...] = ()  # the node's other runs, oldest first
    earlier: tuple[str, ...] = ()  # their verdicts
    swaps: tuple[Swap, ...] = ()
    network_only: bool = False  # no run of the node itself was given
    suggestion: str = ""  # a command that would drain the node

    @cached_property
    def record(self) -> RunRecord | None:
        """The facts about this run that decide whether it clears an earlier failure, or None.

        `report_of_result` sets it. It is not saved in fleet.json.
        """
        return None

    @cached_property
    def folder(self) -> Path | None:
        """The run's folder on this machine. It is not saved in fleet.json."""
        return None

    def card_verdict(self, index: int) -> Verdict:
        """Return a card's own verdict, which a neighbour's failure does not change."""
        outcomes: set[Outcome] = set()
        if index in self.card_faults:
            outcomes.add("fail")
        if index in self.cards_unproven:
            outcomes.add("not-run")
        return verdict_of(outcomes)

    def blame_card(self, index: int, check: str) -> None:
        """Record that the named check failed on this card."""
        if check not in self.card_faults.setdefault(index, []):
            self.card_faults[index].append(check)

    @property
    def reason(self) -> str:
        """The text of the worst remark that keeps the node from passing, or "" if none does."""
        deciding = [x for x in self.remarks if x.outcome in ("fail", "not-run")]
        first = max(deciding, key=lambda x: WORST_LAST.index(x.outcome), default=None)
        if first is None:
            return ""
        if first.check in FLEET_CHECKS:
            return first.text
        return f"{first.check}: {first.text}"

    def add(self, check: Check, title: str = "", gpus: Iterable[int] = ()) -> None:
        """Record one of the fleet's own checks, which may worsen the verdict."""
        self.note_outcome(check.name, check.outcome)
        if check.outcome != "pass":
            text = check.summary
            if check.waiver:
                text += f". Waived: {check.waiver}"
            remark = Remark(
                check=check.name,
                outcome=check.outcome,
                text=words.clip(text),
                advice=check.advice or FLEET_CHECKS[check.name].advice,
                waived=bool(check.waiver),
                title=title or FLEET_CHECKS[check.name].fault,
                gpus=tuple(sorted(set(gpus))),
            )
            self.add_remark(remark)

    def add_comparison(self, checks: Sequence[Check]) -> None:
        """Record a comparison with other nodes, given as one check for each card."""
        first = worst(*checks)
        worst_cards = [check for check in checks if check.outcome == first.outcome]
        seen = "; ".join(dict.fromkeys(check.seen for check in worst_cards))
        self.add(replace(first, seen=seen), gpus=[x.gpu for x in worst_cards if x.gpu is not None])
        for gpu in dict.fromkeys(check.gpu for check in checks):
            check = worst(*(x for x in checks if x.gpu == gpu))
            if check.outcome == "fail" and gpu is not None:
                self.blame_card(gpu, check.name)
            if self.record and check.outcome == "fail":
                self.record.failures.append(replace(check, tier="standard", cause="hardware"))
            elif self.record and check.outcome in ("pass", "warn") and not check.waiver:
                self.record.passed[check.name] = (*self.record.passed.get(check.name, ()), gpu)

    def add_remark(self, remark: Remark) -> None:
        """Add a remark, and make the node's verdict worse if the remark calls for that."""
        self.note_outcome(remark.check, remark.outcome)
        self.remarks.append(remark)
        if self.verdict in ("pass", "incomplete"):  # the others already say something worse
            self.verdict = verdict_of({self.outcome, remark.outcome})

    @property
    def outcome(self) -> Outcome:
        """The node's verdict as a check's outcome: "pass", "fail", or "not-run" for any other."""
        if self.verdict == "pass" or self.verdict == "fail":
            return self.verdict
        return "not-run"

    def note_outcome(self, name: str, outcome: Outcome) -> None:
        """Record a check's outcome, unless a worse one is already recorded under its name."""
        known = self.outcomes.get(name)
        if known is None:
            self.outcomes[sys.intern(name)] = outcome  # every node has the same names
        elif known != outcome:
            self.outcomes[name] = max(known, outcome, key=WORST_LAST.index)


def report_of_result(name: str, result: Result, start: Start | None = None) -> NodeReport:
    """Return the report of one run. `start` is the first line of its journal, if it has one."""
    record = record_of(result, start)
    report = NodeReport(
        name=name,
        verdict=result.verdict,
        begun_at=record.at,
        repair=record.repair,
        terms=record.terms,
        has_journal=start is not None,
        cards_unproven=_unproven_cards(result),
        failures=tuple(check for check in result.checks if check.outcome == "fail"),
        without_floor=tuple(dict.fromkeys(x.name for x in result.checks if x.lacks_limit)),
        power_limits_w=_power_limits_w(result),
        machine=result.hostname,
        source=result.source,
        scope=result.scope,
        started=result.started,
        load_s=result.load_s,
        cards_tested=result.cards_tested,
        cards_present=result.cards_expected,
        count_is_ordered=any(map(_is_ordered_count, result.checks)),
        driver=result.driver,
        specs=result.specs,
        labels=result.labels,
        gpus=result.gpus,
        remarks=list(_remarks(result)),
        fingerprints=result.fingerprints,
        measurements=tuple(_interned(x) for x in result.measurements if x.peer is None),
    )
    for check in result.checks:
        report.note_outcome(check.name, check.outcome)
    for check in report.failures:
        if check.gpu is not None:
            report.blame_card(check.gpu, check.name)
    report.record = record
    return report


def missing_report(name: str, verdict: NodeVerdict, why: str) -> NodeReport:
    """Return the report of a node whose result is missing, not yet in, or unreliable."""
    report = NodeReport(name=name, verdict=verdict)
    report.add(Check(name="fleet.reported", outcome="not-run", seen=why))
    return report


def check_title(name: str) -> str:
    if name in FLEET_CHECKS:
        return FLEET_CHECKS[name].title
    return title_of(name)


def _interned(figure: Figure) -> Figure:
    """Return the figure with its strings interned, to save memory: every node repeats them."""
    name, variant, unit = map(sys.intern, (figure.name, figure.variant, figure.unit))
    return replace(figure, name=name, variant=variant, unit=unit)


def _unproven_cards(result: Result) -> tuple[int, ...]:
    """Return the cards that were not tested in full, and so cannot pass."""
    unrun = {check.gpu for check in result.checks if check.outcome == "not-run"}
    return tuple(
        gpu.index
        for gpu in result.gpus
        if gpu.index in unrun or gpu.set_aside or not gpu.selected or result.ending != "completed"
    )


def _is_ordered_count(check: Check) -> bool:
    return (
        check.name == "gpu.count" and check.limit is not None and check.limit.origin == "the spec"
    )


def _power_limits_w(result: Result) -> dict[int, float]:
    return {
        check.gpu: check.value
        for check in result.checks
        if check.name == "power.limit"
        and check.gpu is not None
        and isinstance(check.value, int | float)
    }


def _remarks(result: Result) -> Iterable[Remark]:
    for finding in findings(result):
        first = finding.checks[0]
        if len(finding.subjects) == 1:
            where = words.physical_card(result, first.subject)
        else:
            where = words.subjects(finding.subjects)
        text = f"{where}: {first.summary}."
        if finding.waiver:
            text += f" Waived: {finding.waiver}"
        yield Remark(
            check=finding.name,
            outcome=finding.outcome,
            text=words.clip(text),
            cause=finding.cause,
            advice=words.clip(finding.advice),
            waived=bool(finding.waiver),
            title=finding.title,
            gpus=tuple(x for x in finding.subjects if isinstance(x, int)),
        )
    if result.verdict == "incomplete":
        for omission in omissions(result):
            yield Remark(
                check=omission.names[0],
                outcome="not-run",
                text=words.clip(f"{words.subjects(omission.subjects)}: {omission.reason}."),
                advice=words.clip(omission.advice),
                title="Some checks did not run",
                gpus=tuple(x for x in omission.subjects if isinstance(x, int)),
            )
