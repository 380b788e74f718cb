"""Finds the failures that no later run has cleared, over the runs of any number of machines."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_gpuaccept.record.catalogue import CATALOGUE, fault_of
from pytest_gpuaccept.record.check import Outcome
from pytest_gpuaccept.record.result import GpuResult, Verdict, verdict_of

from .. import words
from .own_limits import own_limit
from .rule import Failure, left_undone, lesser_test, shortfalls
from .runs import RunRecord, believed_time, identity, in_order, is_later


class OpenFailure(NamedTuple):
    """A failure that no later run has cleared."""

    failure: Failure
    card: GpuResult | None  # as the machine's last run has it; None if it is of no card there
    why: str  # why the later runs did not clear it; empty if there are none

    @property
    def text(self) -> str:
        (run, check), card = self.failure, self.failure.card
        subject = words.subjects([check.subject])
        if card and identity(card):
            subject = f"card {card.serial or card.uuid}"
        said = f"On {run.day} {subject} failed {check.name} in {run.hostname or 'an unnamed host'}"
        if check.name in CATALOGUE:
            said += f" ({fault_of(check.name)})"
        return ", and ".join(filter(None, (said, self.why)))


class OpenRun(NamedTuple):
    """An incomplete run: it left out required checks, and no later run has made them."""

    run: RunRecord
    why: str

    @property
    def text(self) -> str:
        said = f"The {self.run.scope} run of {self.run.day} left checks out"
        return ", and ".join(filter(None, (said, self.why)))


class Standing(NamedTuple):
    """A machine's status after all its runs: its uncleared failures and its incomplete runs."""

    leading: RunRecord  # the run that represents the machine in reports
    failures: list[OpenFailure]
    unfinished: list[OpenRun]

    @property
    def verdict(self) -> Verdict:
        """The machine's verdict: fail with an uncleared failure, else incomplete with an open run.

        An open run is one whose missing checks no later run has made. With neither, the verdict is
        that of `leading`, the run that represents the machine.
        """
        outcomes: list[Outcome] = []
        if self.failures:
            outcomes.append("fail")
        if self.unfinished:
            outcomes.append("not-run")
        if not outcomes:
            return self.leading.verdict
        return verdict_of(outcomes)


def leading_run(runs: Sequence[RunRecord]) -> RunRecord:
    """Return the run that represents a machine, normally its latest. `runs` are oldest first.

    A pass does not replace an earlier pass that tested more, as when a gate follows a soak.
    Simulated runs count only if there are no others.
    """
    runs = _real(runs)
    leading = runs[0]
    for run in runs[1:]:
        if not (leading.verdict == run.verdict == "pass" and _is_weaker(run, leading)):
            leading = run
    return leading


def _is_weaker(run: RunRecord, other: RunRecord) -> bool:
    if run.cards != other.cards or run.repair:
        return False
    needed = other.whole_scope
    if needed == "custom" and run.scope != needed:
        return False
    return len(run.tested) < len(other.tested) or any(lesser_test(other, run, needed))


def _real(runs: Sequence[RunRecord]) -> Sequence[RunRecord]:
    """Return the runs that were not simulated, or all of them if every one was."""
    return [run for run in runs if run.source != "simulation"] or runs


class Ledger:
    """Finds the failures that no later run has cleared, over the runs of many machines.

    `machines` maps any key to one machine's runs. A run dated well after `now` is taken to have a
    wrong clock.
    """

    def __init__(
        self,
        machines: Mapping[Hashable, Iterable[RunRecord]],
        now: float,
        excused: Collection[str] = (),
    ) -> None:
        self._now, self._excused = now, excused
        self._runs = {key: in_order(runs, now) for key, runs in machines.items()}
        self._machine_of = {run: key for key, runs in self._runs.items() for run in runs}
        # Every simulated machine has the same cards, so only real ones are followed.
        self._runs_with: dict[str, list[RunRecord]] = defaultdict(list)
        for run in self._machine_of:
            if run.source == "simulation":
                continue
            for card in run.cards:
                self._runs_with[card].append(run)

    def standing(self, machine: Hashable) -> Standing:
        runs = self._runs[machine]
        real = _real(runs)
        leading = leading_run(runs)
        found: dict[object, OpenFailure] = {}
        for each in (
            *self._failures_in_machine(runs, leading),
            *self._failures_of_its_cards(leading, real[-1]),
        ):
            (run, check), card = each.failure, each.failure.card
            found.setdefault((run, check.name, (card and identity(card)) or check.subject), each)
        unfinished = []
        for run in filter(lambda x: x.unfinished, real):
            later = self._successors(run, runs)
            why = self._why_open(run, later, (left_undone(run, x) for x in later))
            if why is not None:
                unfinished.append(OpenRun(run, why))
        return Standing(leading, list(found.values()), unfinished)

    def failures_of(self, card: str) -> Iterator[Failure]:
        """Yield every failure, cleared or not, that is this card's own fault, in any machine.

        `card` is the card's UUID, or its serial if it has no UUID.
        """
        for run in self._runs_with.get(card, ()):
            for failure in (Failure(run, check) for check in run.failures):
                if failure.follows_card and failure.card and identity(failure.card) == card:
                    yield failure

    def _failures_in_machine(
        self, runs: Sequence[RunRecord], leading: RunRecord
    ) -> Iterator[OpenFailure]:
        """Yield the failures in one machine's `runs` that no later run of that machine clears."""
        failures = (Failure(run, check) for run in _real(runs) for check in run.failures)
        for failure in self._without_repeats(failures):
            later = self._successors(failure.run, runs)
            why = self._why_failure_is_open(failure, later, moves=False)
            if why is not None:
                yield OpenFailure(failure, _same_card(failure, leading), why)

    def _without_repeats(self, failures: Iterable[Failure]) -> Iterable[Failure]:
        """Drop each failure that recurs later in the same machine, under the same conditions.

        Those are the cards, the spec and the run's length. A run that clears the last such failure
        would clear the earlier ones too.
        """
        last: dict[object, Failure] = {}
        for failure in failures:
            (run, check), card = failure, failure.card
            finding = (check.name, check.subject, check.tier, check.cause, card and card.set_aside)
            work = (run.whole_scope, run.budget_s, round(run.soak_s / 60), run.is_completed)
            setting = (self._machine_of[run], frozenset(run.cards), run.specs, str(run.terms))
            is_dated = believed_time(run, self._now) is not None
            last[finding, own_limit(check), work, setting, is_dated or run] = failure
        return last.values()

    def _failures_of_its_cards(self, leading: RunRecord, last: RunRecord) -> Iterator[OpenFailure]:
        """Yield the uncleared failures of the cards in the run `leading`, in whichever machine.

        Failures after `last`, this machine's latest run, are left out: the card had moved on.
        """
        if leading.source == "simulation":
            return
        for gpu in leading.gpus:
            card = identity(gpu) or ""
            for failure in self._without_repeats(self.failures_of(card)):
                if is_later(failure.run, last, self._now):
                    continue  # the card has left, and failed in its next machine
                later = self._not_before(failure.run, self._runs_with[card])
                why = self._why_failure_is_open(failure, later, moves=True)
                if why is not None:
                    yield OpenFailure(failure, gpu, why)

    def _successors(self, run: RunRecord, runs: Sequence[RunRecord]) -> list[RunRecord]:
        """Return the runs of the same machine that may be later than this one.

        A container has another host name each time. So if the name is not seen again, the runs that
        have most of the same cards are taken for the same machine's.
        """
        later = self._not_before(run, runs)
        if later or run.source == "simulation":
            return later
        cards = run.cards
        sharing = dict.fromkeys(x for card in sorted(cards) for x in self._runs_with[card])
        return self._not_before(run, (x for x in sharing if 2 * len(x.cards & cards) > len(cards)))

    def _not_before(self, run: RunRecord, others: Iterable[RunRecord]) -> list[RunRecord]:
        """Return those of `others` that may have come after `run`, latest first.

        That includes any whose order with `run` cannot be told from their dates.
        """
        later = [x for x in others if x is not run and not is_later(run, x, self._now)]
        return later[::-1]

    def _why_failure_is_open(
        self, failure: Failure, later: Sequence[RunRecord], *, moves: bool
    ) -> str | None:
        home = self._machine_of[failure.run]
        # A later run that fails in the same way is reported by itself.
        name, gpu = failure.check.name, failure.check.gpu
        later = [
            run
            for run in later
            if run.cards != failure.run.cards
            or not any(x.name == name and x.gpu == gpu for x in run.failures)
        ]
        reasons = (
            shortfalls(failure, x, self._excused, elsewhere=moves and self._machine_of[x] != home)
            for x in later
        )
        return self._why_open(failure.run, later, reasons)

    def _why_open(
        self, run: RunRecord, later: Sequence[RunRecord], reasons: Iterable[Iterable[str]]
    ) -> str | None:
        """Return why the runs in `later` do not clear a problem of `run`, or None if one does.

        `reasons` lists, for each of them, why it falls short. The text gives the shortest such
        list, unless a run would suffice but is not known to be later. It is "" if `later` is empty.
        """
        closest: list[str] = []
        doubt = ""
        for other, against in zip(later, map(list, reasons), strict=True):
            if against:
                closest = min(closest or against, against, key=len)
            elif is_later(other, run, self._now):
                return None
            else:
                doubt = self._why_order_is_unknown(run, other)
        if closest and not doubt:
            return f"no later run clears it: {'; '.join(closest)}"
        return doubt

    def _why_order_is_unknown(self, run: RunRecord, other: RunRecord) -> str:
        wrong = [x.day for x in (run, other) if believed_time(x, self._now) is None]
        why = "both have the same start"
        if wrong:
            why = f"a clock that says {wrong[0]} cannot be believed"
        return (
            f"the run of {other.day} is not known to be later: {why}. "
            "Set the clock, and test again with --gpu-retest or fleet run --again"
        )


def _same_card(failure: Failure, run: RunRecord) -> GpuResult | None:
    card = failure.card
    if card is None:
        return None
    if identity(card) is None:  # a lost card gives only its place
        return run.card(card.index)
    return next((gpu for gpu in run.gpus if identity(gpu) == identity(card)), None)


def by_machine(runs: Iterable[RunRecord]) -> dict[Hashable, list[RunRecord]]:
    """Group runs by host name. A retest goes with the run it followed, and copies count once."""
    distinct = {run.key: run for run in runs}
    machines: dict[Hashable, list[RunRecord]] = defaultdict(list)
    for run in distinct.values():
        chain = [distinct[key] for key in run.follows if key in distinct]
        first = min([run, *chain], key=lambda x: len(x.follows))
        machines[first.hostname].append(run)
    return dict(machines)
