"""Summarises a run for deciding what clears a failure, and puts runs in the order of time."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field

from pytest_gpuaccept.record.check import TIERS, Check, Limit, Subject, Tier
from pytest_gpuaccept.record.entries import Scope, Source, Start
from pytest_gpuaccept.record.journal import JOURNAL_NAME, read_journal
from pytest_gpuaccept.record.result import Figure, GpuResult, Result, Verdict

from .. import words
from .own_limits import judged_figures

RETEST_CHECK = "run.retest"  # the rule's own answer, and so no finding for it to clear
_EARLIEST_S = datetime(2026, 1, 1, tzinfo=timezone.utc).timestamp()  # no release is older
_CLOCK_SLACK_S = 24 * 3600  # a clock that is set to local time


class RunRecord(Struct, kw_only=True, eq=False, omit_defaults=True):
    """The facts about one run that decide whether it clears an earlier failure.

    For a retest, `scope` is what it ran itself, and `certified_scope` is what its certificate
    covers.
    """

    key: str
    verdict: Verdict
    source: Source
    scope: Scope
    certified_scope: Scope | None = None  # of a retest, together with the runs before it
    hostname: str = ""
    version: str = ""  # of the release that made it, where it has a journal
    at: float | None = None  # its start in seconds since 1970, by the machine's own clock
    follows: frozenset[str] = frozenset()  # the runs known to be earlier, whatever the clocks say
    gpus: tuple[GpuResult, ...] = ()
    cards_wanted: int = 0  # those selected, and any that were missing
    is_completed: bool = True
    loads_links: bool = False
    budget_s: float = 0.0
    given_s: float = 0.0  # its budget, or else its length
    gap_s: float = 0.0
    soak_s: float = 0.0
    failures: list[Check] = field(default_factory=list)
    passed: dict[str, tuple[Subject, ...]] = field(default_factory=dict)  # or warned, unwaived
    waived: frozenset[str] = frozenset()
    unavailable: frozenset[str] = frozenset()
    unfinished: Tier | None = None  # the last tier in which a required check did not run
    repair: str = ""
    specs: tuple[str, ...] = ()
    terms: dict[str, str] | None = None  # of its specs, where its journal has them
    asked_limits: dict[str, Limit] = {}  # those that a spec or an option set, by check
    figures: tuple[Figure, ...] = ()  # those that a baseline or a user's test may have judged

    @property
    def day(self) -> str:
        if self.at is None:
            return "an unknown date"
        return datetime.fromtimestamp(self.at, timezone.utc).date().isoformat()

    @property
    def whole_scope(self) -> Scope:
        """The scope that the run certifies, which for a retest includes the runs before it."""
        return self.certified_scope or self.scope

    @property
    def cards(self) -> set[str]:
        return set(filter(None, map(identity, self.gpus)))

    @property
    def tested(self) -> list[GpuResult]:
        return [gpu for gpu in self.gpus if gpu.selected and not gpu.set_aside]

    def card(self, index: Subject) -> GpuResult | None:
        return next((gpu for gpu in self.gpus if gpu.index == index), None)


def identity(gpu: GpuResult) -> str | None:
    """Return a GPU's UUID, or else its serial, which the GPUs of one board may share."""
    return gpu.uuid or gpu.serial


def start_in(folder: Path) -> Start | None:
    """Return the Start entry that opens the run's journal, or None if there is none."""
    if not (folder / JOURNAL_NAME).exists():
        return None
    start = next(read_journal(folder), None)
    if isinstance(start, Start):
        return start
    return None


def record_of(result: Result, start: Start | None = None) -> RunRecord:
    """Summarise a run's result. `start` is the first line of its journal, if it has one."""
    began = words.start_of(result)
    budget_s = (start and start.budget_s) or 0.0
    record = RunRecord(
        key=result.key,
        verdict=result.verdict,
        source=result.source,
        scope=result.scope,
        hostname=result.hostname,
        gpus=result.gpus,
        cards_wanted=result.cards_expected - sum(not gpu.selected for gpu in result.gpus),
        is_completed=result.ending == "completed",
        budget_s=budget_s,
        given_s=budget_s or result.duration_s,
        gap_s=result.gap_s,
        soak_s=result.soak_s,
        repair=result.repair or "",
        specs=result.specs,
    )
    if began:
        record.at = began.timestamp()
    if start:
        record.version, record.terms = start.version, start.terms
    if result.retest:
        record.scope, record.loads_links = result.retest.own_scope, result.retest.loads_links
        record.certified_scope = result.scope
        record.follows = frozenset(run.key for run in result.retest.earlier)
    _sort_checks(record, result.checks)
    record.figures = judged_figures(result, record.terms)
    if result.specs or record.terms != {}:
        askers = (*result.specs, "--gpu-")
        limits = ((check.name, check.limit) for check in result.checks if check.limit)
        record.asked_limits = {name: x for name, x in limits if any(y in x.origin for y in askers)}
    return record


def _sort_checks(record: RunRecord, checks: Iterable[Check]) -> None:
    passed: dict[str, list[Subject]] = defaultdict(list)
    unrun: set[Tier] = set()
    for check in checks:
        if check.name == RETEST_CHECK:
            continue
        if check.outcome == "fail":
            record.failures.append(check)
        elif check.outcome == "not-run" and check.name.startswith("run."):
            unrun.add("soak")
        elif check.outcome == "not-run":
            unrun.add(check.tier)
        elif check.outcome == "not-available":
            record.unavailable |= {check.name}
        elif check.waiver:
            record.waived |= {check.name}
        else:
            passed[check.name].append(check.subject)
    record.passed = dict(_shared(name, tuple(subjects)) for name, subjects in passed.items())
    if record.source != "capture":  # which never claimed to be whole
        record.unfinished = max(unrun, key=TIERS.index, default=None)


@lru_cache(maxsize=1024)
def _shared(name: str, subjects: tuple[Subject, ...]) -> tuple[str, tuple[Subject, ...]]:
    """Return the arguments as a cached tuple, so that equal ones share one object in memory.

    Most runs pass the same checks on the same cards.
    """
    return name, subjects


def believed_time(run: RunRecord, now: float) -> float | None:
    """Return the run's start time, or None if it is unknown or its clock was clearly wrong."""
    if run.at is not None and _EARLIEST_S <= run.at <= now + _CLOCK_SLACK_S:
        return run.at
    return None


def is_later(run: RunRecord, other: RunRecord, now: float) -> bool:
    """Say whether `run` is known to have begun after `other`."""
    if run is other:
        return False
    if other.key in run.follows or run.key in other.follows:
        return other.key in run.follows
    at, other_at = believed_time(run, now), believed_time(other, now)
    return at is not None and other_at is not None and at > other_at


def in_order(runs: Iterable[RunRecord], now: float) -> list[RunRecord]:
    """Sort a machine's runs, oldest first.

    A run with no credible date counts as the oldest. A retest always comes after the runs that it
    followed.
    """
    runs = list(runs)
    times = {run.key: believed_time(run, now) or 0.0 for run in runs}

    def place(run: RunRecord) -> tuple[float, int, bool]:
        at = max(times.get(key, 0.0) for key in (run.key, *run.follows))
        return at, len(run.follows), run.verdict != "pass"

    return sorted(runs, key=place)
