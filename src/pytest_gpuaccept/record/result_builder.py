"""Turns journal entries into a result, in one pass and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import UNSET
from msgspec.structs import asdict, replace

from . import entries as e
from .card import Card, State
from .catalogue import CATALOGUE
from .check import Check, Outcome, Subject, worst
from .fingerprint import Fingerprint
from .gaps import Gaps
from .host import Driver, Host
from .reading import known, known_or
from .result import OUTCOME_OF, Figure, GpuResult, Result, Unfinished, Verdict, verdict_of

_ENDINGS: dict[e.Ending | Unfinished, tuple[Outcome, str]] = {
    "completed": ("pass", "The run reached its end"),
    "stopped-early": ("not-run", "The run stopped before its last check"),
    "interrupted": ("not-run", "The run was interrupted"),
    "in-progress": ("not-run", "The run is still going"),
    "rebooted": ("fail", "The machine went down, and has been started again"),
    "process-died": ("fail", "The test's process died, while the machine stayed up"),
    "cut-off": ("fail", "The journal is cut off: the machine or the test's process died"),
}
_PROCESS_ADVICE = "Look for what killed it: the out-of-memory killer, or a job's time limit."
_NO_START = e.Start(format=e.FORMAT, started="", source="hardware", scope="custom", hostname="")


class ResultBuilder:
    """Builds a run's Result from its journal entries, which are added one at a time.

    It can give the result at any time, also while the run goes on.
    """

    def __init__(self) -> None:
        self.start = _NO_START
        self.inventory = e.Inventory(driver=Driver(), host=Host(), cards=(), selected=())
        self.step: e.Step | None = None
        self.elapsed_s = 0.0
        self.end: e.End | None = None
        self.last_states: dict[int, State] = {}
        self._damaged_lines = 0
        self._checks: dict[tuple[str, Subject], Check] = {}
        self._required: list[e.Requirement] = []
        self._judged: set[e.Requirement] = set()
        self._figures: dict[object, Figure] = {}
        self._software: dict[str, str] = {}
        self._fingerprints: dict[object, Fingerprint] = {}
        self._events: dict[object, e.Event] = {}
        self._loaded_since: dict[int, float] = {}
        self._load_s: dict[int, float] = defaultdict(float)
        self._soak_s = self._step_began_s = 0.0
        self._gaps = Gaps()

    def add(self, entry: e.Entry | None) -> None:  # noqa: C901 (one case for each kind)
        """Take in one journal entry. None stands for a damaged line."""
        if entry is None:
            self._damaged_lines += 1
            return
        if entry.t > self.elapsed_s:
            self.elapsed_s = entry.t
        self._gaps.add(entry, entry.t)
        match entry:
            case e.Sample():
                pass  # nearly every line, so it is tried first
            case e.Judged():
                self._add_check(entry.check)
            case e.Start():
                self.start = entry
            case e.Inventory():
                self.inventory = entry
            case e.Snapshot():
                self.last_states[entry.gpu] = entry.state
            case e.Plan():
                self._required += entry.required
            case e.Step():
                self._soak_s, self.step = self._soaked_s(), entry
                self._step_began_s = entry.t - self._gaps.total_s
            case e.LoadChange():
                self._add_load(entry)
            case e.Measurement():
                fields = asdict(entry)
                fields["contended"] = entry.contended or UNSET
                fields["better"] = entry.better or UNSET
                del fields["t"], fields["test"]
                key = (entry.name, entry.subject, entry.variant, entry.peer)
                self._figures[key] = Figure(**fields)
            case e.Software():
                self._software |= entry.versions
            case e.Fingerprinted(fingerprint=found):
                self._fingerprints[found.gpu, found.conditions, found.seed] = found
            case e.Event():
                self._events.setdefault((entry.what, entry.gpu, entry.text), entry)
            case e.End():
                self.end = entry

    def result(self, unfinished: Unfinished = "in-progress") -> Result:
        """Return the result so far.

        If the journal has no End entry, `unfinished` says why: the run is in progress, or how it
        died.
        """
        ending = self.end.how if self.end else unfinished
        checks = self._all_checks(ending)
        gpus = tuple(self._gpu(card) for card in self.inventory.cards)
        tested = [gpu for gpu in gpus if gpu.selected and not gpu.set_aside]
        verdict, reason = _verdict(checks)
        scope, retest = self.start.scope, self.start.retest
        load_s = min((gpu.load_s for gpu in tested or gpus), default=0.0)
        if retest:
            scope, load_s = retest.scope, round(load_s + retest.earlier_load_s, 1)
        return Result(
            format=e.FORMAT,
            verdict=verdict,
            source=self.start.source,
            scope=scope,
            gpus=gpus,
            checks=checks,
            reason=reason,
            ending=ending,
            hostname=self.start.hostname,
            started=self.start.started,
            duration_s=self.elapsed_s,
            load_s=load_s,
            soak_s=round(self._soaked_s(), 1),
            gap_s=round(self._gaps.total_s, 1),
            cards_tested=len(tested),
            cards_present=len(gpus),
            first_kernel_s=next((event.t for event in self._events_of("first-kernel")), None),
            first_training_step_s=next((x.t for x in self._events_of("first-training-step")), None),
            driver=known(self.inventory.driver.version),
            specs=self.start.specs,
            labels=self.start.labels,
            measurements=tuple(self._figures.values()),
            software=dict(self._software),
            fingerprints=tuple(self._fingerprints.values()),
            notes=(*self._gap_notes(), *(x.text_with_card for x in self._events_of("note"))),
            not_tested=tuple(x.text_with_card for x in self._events_of("not-tested")),
            repair=self.start.repair or UNSET,
            retest=retest or UNSET,
        )

    def _add_check(self, check: Check) -> None:
        key = (check.name, check.subject)
        earlier = self._checks.get(key)
        if earlier is None:
            self._checks[key] = check
        elif earlier.outcome != check.outcome:
            self._checks[key] = worst(check, earlier)
        elif check.outcome == "fail":  # a retest needs the first tier to see it
            self._checks[key] = replace(check, tier=earlier.tier)
        else:
            self._checks[key] = check
        self._judged.add(e.Requirement(check.name, check.gpu, check.tier))

    @property
    def _watched_s(self) -> float:
        """The run's time so far, less the gaps in which nothing was recorded."""
        return self.elapsed_s - self._gaps.total_s

    def _add_load(self, load: e.LoadChange) -> None:
        now_s = load.t - self._gaps.total_s
        for gpu in load.gpus:
            self._load_s[gpu] += now_s - self._loaded_since.pop(gpu, now_s)
            if load.on:
                self._loaded_since[gpu] = now_s

    def _soaked_s(self) -> float:
        if self.start.scope == "burn":  # a burn's time under load does not count as a soak
            return 0.0
        if self.step is not None and self.step.tier == "soak" and self.step.gpus:
            return self._soak_s + (self._watched_s - self._step_began_s)
        return self._soak_s

    def _gap_notes(self) -> Iterator[str]:
        gaps = self._gaps
        if not gaps.count:
            return
        which = "starting"
        if gaps.count > 1:
            which = f"in {gaps.count} gaps, the first"
        yield (
            f"Nothing was recorded for {gaps.total_s:,.0f} s, {which} {gaps.first_at_s:,.0f} s "
            "into the run: it was stopped, the machine was suspended, or no card answered. "
            "That time does not count as load."
        )

    def _events_of(self, what: str) -> list[e.Event]:
        return [event for event in self._events.values() if event.what == what]

    def _set_aside(self, gpu: int | None) -> str:
        """Return the logged reason why this card's testing ended early, or "" if it did not.

        A reason that was logged for the whole machine applies to every card.
        """
        return next((x.text for x in self._events_of("set-aside") if x.gpu in (gpu, None)), "")

    def _gpu(self, card: Card) -> GpuResult:
        ongoing_s = self._watched_s - self._loaded_since.get(card.index, self._watched_s)
        return GpuResult(
            index=card.index,
            uuid=known(card.uuid),
            name=known(card.name),
            serial=known(card.serial),
            pci=known(card.pci),
            slot=known(card.slot),
            module=known_or(card.module, UNSET),
            vbios=known(card.vbios),
            vram_mib=known(card.vram_mib),
            selected=card.index in self.inventory.selected,
            set_aside=self._set_aside(card.index),
            load_s=round(self._load_s[card.index] + ongoing_s, 1),
        )

    def _all_checks(self, ending: e.Ending | Unfinished) -> tuple[Check, ...]:
        rows = dict(self._checks)
        for check in (*self._missing(ending), self._completion(ending)):
            earlier = rows.get((check.name, check.gpu), check)
            rows[check.name, check.gpu] = worst(earlier, check)
        for check in self.start.carried:
            own = rows.setdefault((check.name, check.subject), check)
            if own.outcome == "pass" and _is_of_heat(check):  # the soak's figure says more
                rows[check.name, check.subject] = check
        order = {name: place for place, name in enumerate(CATALOGUE)}
        return tuple(sorted(rows.values(), key=lambda c: order.get(c.name, len(order))))

    def _missing(self, ending: e.Ending | Unfinished) -> Iterator[Check]:
        """Yield a not-run check for each required check that has no outcome."""
        unreached, selected = "Its test did not run", self.inventory.selected
        if ending != "completed":
            _, unreached = _ENDINGS[ending]
        elif selected and all(map(self._set_aside, selected)):
            unreached = "No card was left to test"
        for need in self._required:
            if need in self._judged:
                continue
            earlier = self._checks.get((need.name, need.gpu))
            set_aside = self._set_aside(need.gpu)
            # The cause is on record already: keep what the card did show while it could.
            if earlier and earlier.is_finding and (set_aside or ending != "completed"):
                continue
            yield Check(
                name=need.name,
                gpu=need.gpu,
                outcome="not-run",
                seen=set_aside or unreached,
                tier=need.tier,
            )

    def _completion(self, ending: e.Ending | Unfinished) -> Check:
        """Return the `run.completed` check for a run that ended in this way."""
        outcome, seen = _ENDINGS[ending]
        check = Check(name="run.completed", outcome=outcome, seen=seen)
        if outcome == "fail":
            if self.step:
                seen += f" (during: {self.step.name})"
            if ending == "process-died":
                return replace(check, seen=seen, advice=_PROCESS_ADVICE, cause="software")
            advice = CATALOGUE["run.completed"].advice
            return replace(check, seen=seen, advice=advice, cause="hardware")
        if outcome == "pass":
            reason = self._why_incomplete()
            if reason:
                return replace(check, outcome="not-run", seen=reason)
        return check

    def _why_incomplete(self) -> str:
        """Return why a run that reached its end is still incomplete, if it is."""
        if self._damaged_lines:
            return f"{self._damaged_lines} lines of the journal are damaged"
        if self.start.source == "capture":
            return "A capture is saved output: this suite's loads were not run"
        outcomes = {check.outcome for check in self._checks.values()}
        if self.start.scope != "custom" and not self._required and "fail" not in outcomes:
            return "The journal has no list of what had to be checked, so checks may be missing"
        if self._events_of("set-aside") and "fail" not in outcomes:
            return "Not every card was tested to the end"
        if not outcomes & {"pass", "warn", "fail"}:
            return "Nothing was judged"
        return ""


def _verdict(checks: Sequence[Check]) -> tuple[Verdict, str]:
    """Return the verdict, and the comma-separated names of the checks that decided it.

    Those are the failed checks, or else those that did not run. A pass names none.
    """
    verdict = verdict_of({check.outcome for check in checks})
    if verdict == "pass":
        return verdict, ""
    names = (check.name for check in checks if check.outcome == OUTCOME_OF[verdict])
    return verdict, ",".join(dict.fromkeys(names))


def _is_of_heat(check: Check) -> bool:
    return check.name in CATALOGUE and CATALOGUE[check.name].answers == "heat"
