"""Applies the spec to checks, and writes every entry to the journal, from any thread."""

import math
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from pytest_gpuaccept.limits.nvlinks import is_module
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.catalogue import ADVICE_FOR_MODULES, CATALOGUE, kind_of
from pytest_gpuaccept.record.check import Check, Outcome, Subject, Tier, gpu_and_part, worst
from pytest_gpuaccept.record.entries import Entry, Event, Inventory, Judged, Measurement, Rate, Step
from pytest_gpuaccept.record.gaps import Gaps
from pytest_gpuaccept.record.journal import Journal

_NO_FLOOR = "This figure has no limit. Set a limit in a spec, or learn one: gpuaccept baseline."
_COUNT_EVERY_S = 60.0


class Recorder:
    """Records a run's checks, measurements and events, and passes each to its listeners.

    They also go to the journal, if the recorder was given one.
    """

    def __init__(self, spec: Spec | None = None, journal: Journal | None = None) -> None:
        self.spec = spec or Spec()
        self.journal = journal
        self.listeners: list[Callable[[Entry], None]] = []
        self.made: set[str] = set()  # every check that the spec has been applied to
        self.tier: Tier = "gate"
        self.test = ""  # the id of the running test, which is written with each measurement
        self.lock = threading.RLock()
        self._began = time.monotonic()
        # By name, card and tier (None for any tier). The machine's key also holds its parts.
        self._worst: dict[tuple[str, int | None, Tier | None], dict[Subject, Check]] = {}
        self._written_once: set[Event] = set()
        self._fastest: dict[object, float] = {}
        self._is_module: dict[int | None, bool] = {}  # the machine's: whether all are
        self._counts: dict[tuple[str, Subject, str], int] = {}
        self._written_counts: dict[tuple[str, Subject, str], int] = {}
        self._counts_written_s = 0.0
        self._closed = False
        self.gaps = Gaps()

    @property
    def elapsed_s(self) -> float:
        if self.journal:
            return self.journal.elapsed_s
        return time.monotonic() - self._began

    def had_gap_within(self, seconds: float) -> bool:
        """Say whether the run was suspended or frozen at any time in the last `seconds`."""
        with self.lock:
            now_s, ended_s = self.elapsed_s, self.gaps.last_ended_s
            return self.gaps.is_open(now_s) or (ended_s is not None and now_s - ended_s <= seconds)

    def write(self, entry: Entry) -> None:
        with self.lock:
            # JSON has only finite numbers, and a check has failed any other.
            if self._closed or (
                isinstance(entry, Measurement | Rate) and not math.isfinite(entry.value)
            ):
                return
            if self.test and isinstance(entry, Measurement):
                entry = replace(entry, test=self.test)
            if self.journal:
                entry = self.journal.append(entry)
            if isinstance(entry, Inventory):
                self._is_module = {card.index: is_module(card) for card in entry.cards}
                self._is_module[None] = bool(entry.cards) and all(self._is_module.values())
            self.gaps.add(entry, self.elapsed_s)
            for listener in self.listeners:
                listener(entry)

    def write_once(self, entry: Event) -> None:
        with self.lock:
            if entry not in self._written_once:
                self._written_once.add(entry)
                self.write(entry)

    def measure(
        self, name: str, value: float, subject: Subject, variant: str = "", contended: bool = False
    ) -> None:
        """Record a measurement, in the unit that the catalogue declares for it."""
        self.write(replace(_figure(name, value, subject), variant=variant, contended=contended))

    def measure_speed(
        self, name: str, value: float, subject: Subject, variant: str = "", peer: int | None = None
    ) -> None:
        """Record a speed, unless a better value of the same measurement is already on record."""
        score = -value if kind_of(name).better == "lower" else value
        key = (name, subject, variant, peer)
        with self.lock:
            if score > self._fastest.get(key, -math.inf):
                self._fastest[key] = score
                self.write(replace(_figure(name, value, subject), variant=variant, peer=peer))

    def count(self, name: str, amount: int, subject: Subject, variant: str = "") -> None:
        """Add to a running total. Totals are written at each step, each minute and at the end."""
        with self.lock:
            key = (name, subject, variant)
            self._counts[key] = self._counts.get(key, 0) + amount
            if self.elapsed_s - self._counts_written_s >= _COUNT_EVERY_S:
                self._write_counts()

    def rate(self, name: str, value: float, subject: Subject) -> None:
        """Record one point of a speed's plot over time."""
        gpu, part = gpu_and_part(subject)
        self.write(Rate(name=name, value=value, unit=kind_of(name).unit, gpu=gpu, part=part))

    def step(self, name: str, gpus: tuple[int, ...] = (), *, planned_pause: bool = False) -> None:
        self._write_counts()
        self.write(Step(name=name, tier=self.tier, gpus=gpus, planned_pause=planned_pause))

    def note(self, text: str, gpu: int | None = None) -> None:
        self.write_once(Event(what="note", text=text, gpu=gpu))

    def not_tested(self, text: str, gpu: int | None = None) -> None:
        self.write_once(Event(what="not-tested", text=text, gpu=gpu))

    def record(self, check: Check, gpu: int | None, *, bounded: bool = True) -> Check:
        """Apply the spec's limits, severities and waivers to a check, then record and return it.

        With `bounded=False`, the check keeps its own limit.
        """
        check = self._keep(self._with_spec_applied(check, gpu, bounded))
        if check.limit and check.lacks_limit and check.name in CATALOGUE:
            title = kind_of(check.name).title
            self.not_tested(f"{title} is measured but not judged: {check.limit.in_words}.")
        return check

    def record_if_new(self, check: Check, gpu: int | None) -> None:
        """Record a check only if it is a finding that is new, or worse than the one on record."""
        check = self._with_spec_applied(check, gpu, bounded=True)
        earlier = self._worst.get((check.name, gpu, None), {}).get(check.subject)
        if check.is_finding and (earlier is None or worst(earlier, check) is check):
            self._keep(check)

    def worst(self, name: str, gpu: int | None, tier: Tier | None = None) -> Check | None:
        """Return the worst recorded check of this name for a card, or for the machine if None."""
        with self.lock:
            rows = self._worst.get((name, gpu, tier))
            if not rows:
                return None
            return worst(*rows.values())

    def outcome(self, name: str, gpu: int | None) -> Outcome | None:
        check = self.worst(name, gpu)
        return check.outcome if check else None

    def failed(self, gpu: int | None) -> list[str]:
        with self.lock:
            return [check.name for check in self._failures() if check.gpu == gpu]

    @property
    def any_failure(self) -> bool:
        with self.lock:
            return bool(self._failures())

    def _failures(self) -> list[Check]:
        rows = (rows for (_, _, tier), rows in self._worst.items() if tier is None)
        return [check for row in rows for check in row.values() if check.outcome == "fail"]

    def close(self, last: Entry | None = None) -> None:
        """Write `last`, and ignore all later entries, such as errors from workers being killed."""
        with self.lock:
            self._write_counts()
            if last is not None:
                self.write(last)
            self._closed = True

    def _write_counts(self) -> None:
        with self.lock:
            for (name, subject, variant), total in self._counts.items():
                if total != self._written_counts.get((name, subject, variant), 0):
                    self.measure(name, total, subject, variant)
            self._written_counts, self._counts_written_s = dict(self._counts), self.elapsed_s

    def _with_spec_applied(self, check: Check, gpu: int | None, bounded: bool) -> Check:
        self.made.add(check.name)
        check = self.spec.apply(replace(check, gpu=gpu, tier=self.tier), bounded=bounded)
        kind = CATALOGUE.get(check.name)
        if kind is None or not check.is_finding:
            return check
        if check.lacks_limit:  # no fault of the machine, and so no warning; but no pass either
            return replace(check, outcome="not-available", advice=_NO_FLOOR, waiver="")
        advice = check.advice or kind.advice
        if self._is_module.get(gpu):
            advice = ADVICE_FOR_MODULES.get(advice, advice)
        return replace(check, advice=advice, cause=check.cause or kind.cause)

    def _keep(self, check: Check) -> Check:
        with self.lock:
            for tier in (None, check.tier):
                rows = self._worst.setdefault((check.name, check.gpu, tier), {})
                rows[check.subject] = worst(check, rows.get(check.subject, check))
            self.write(Judged(check=check))
        return check


def _figure(name: str, value: float, subject: Subject) -> Measurement:
    gpu, part = gpu_and_part(subject)
    return Measurement(name=name, value=value, unit=kind_of(name).unit, gpu=gpu, part=part)
