"""Collects the results of repeated training from all jobs, and turns them into checks."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.loads.protocols import DutView, MachineView, RecorderView, RunView
from pytest_gpuaccept.record.check import Check, Severity, worst
from pytest_gpuaccept.record.entries import Fingerprinted
from pytest_gpuaccept.record.fingerprint import Fingerprint
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.rules.agreement import AGREEMENT

from .ballots import Ballot, BallotBox
from .differences import REPLAY, STEPS_OF_PROOF, Circumstances, is_of_one_card, judge_difference
from .results import Difference, Replayed

VERIFIED = "training.verified"
SUMS_NEVER_REPEAT = (
    "The sum of gradients over the cards was never reproduced exactly. That also happens on "
    "healthy machines whose NVSwitch may add in any order. So each card trained alone."
)

_Setting = tuple[str, int]  # the conditions, and how many cards train together

_FIGURE_EVERY_S = 60
_NO_PEER = Check(
    name=AGREEMENT, outcome="not-available", seen="No comparable card reproduced the same training"
)


@dataclass(frozen=True)
class Trained:
    """Describes a training job for its checks: the model's name, and how to run it again."""

    name: str
    flags: str  # with which `gpuaccept bench` trains the same way
    lost_vote: Severity
    is_proven: bool = True  # whether its framework has repeated itself on a healthy card
    batch_size: int = 0  # needed only where it has not

    def command(self, group: list[DutView], seed: int) -> str:
        cards = ",".join(str(dut.index) for dut in group)
        return f"gpuaccept bench {self.flags} --gpu_indices={cards} --replay_seed={seed}"


@dataclass(frozen=True)
class _Doubt:
    """A training step that gave another result when repeated, kept until it can be judged."""

    subject: DutView | None  # a card, or the machine
    group: list[DutView]
    trained: Trained
    setting: _Setting
    difference: Difference
    was_near_memory_limit: bool


class Verifier:
    """Judges whether each card's training repeats exactly, and agrees with the other cards'."""

    def __init__(self, runner: RunView, machine: MachineView, recorder: RecorderView) -> None:
        self._runner, self._recorder = runner, recorder
        self._machine = machine
        self._lock = threading.RLock()
        self.next_seed = 1  # that no card has trained on
        self._total: Counter[DutView] = Counter()
        self._written_s: dict[DutView, float] = {}
        self._repeatable: set[_Setting] = set()  # in which some cycle has repeated
        # Under a framework that is not proven: the steps, and the cards that repeated a cycle.
        self._steps_of_proof: Counter[DutView] = Counter()
        self._repeaters: set[DutView] = set()
        # Since the last judgement:
        self._steps: Counter[DutView] = Counter()
        self._doubts: dict[object, _Doubt] = {}  # the first of each kind
        self._failed: set[DutView | None] = set()
        self._ballots = BallotBox()

    def take(self, group: list[DutView], trained: Trained, found: Replayed) -> None:
        """Add a job's report of which training steps repeated exactly on the cards in `group`.

        A mismatch that is already certain to be a failure is recorded at once.
        """
        driver = known_or(self._machine.driver.version, "unknown")
        conditions = f"{_model_of(group[0])}; {found.conditions}; driver {driver}"
        setting = conditions, len(group)
        with self._lock:
            self._count_repeats(group, trained, setting, found)
            if len(group) == 1:
                self._cast(group[0], trained, conditions, found)
            for difference in found.differences:
                self._add_doubts(group, trained, setting, difference, found.near_memory_limit)
            failures = self._new_failures()
        for check, dut in failures:
            self._runner.record(check, dut)
        self.write_figures(group, _FIGURE_EVERY_S)

    def steps_short_of_proof(self, dut: DutView) -> int:
        """Return how many more steps must repeat exactly before a mismatch may fail this card.

        This applies only to TensorFlow, which is not known to be deterministic on every GPU.
        """
        with self._lock:
            return max(0, STEPS_OF_PROOF - self._most_steps_of_proof(dut))

    def needs_half_batch(self, group: list[DutView], batch_size: int) -> bool:
        """Say whether to train these cards again at half of `batch_size`.

        That is so if a step did not repeat while memory was nearly full, which can change
        TensorFlow's algorithms, and the card has had no mismatch at a larger batch.
        """
        with self._lock:
            return batch_size > 1 and any(
                doubt.was_near_memory_limit and not self._at_larger_batch(doubt)
                for doubt in self._doubts.values()
                if doubt.subject in group and doubt.trained.batch_size == batch_size
            )

    def write_figures(self, group: list[DutView], unless_within_s: float = 0) -> None:
        with self._lock:
            for dut in filter(self._total.__getitem__, group):
                now_s = self._recorder.elapsed_s
                if now_s - self._written_s.setdefault(dut, now_s) >= unless_within_s:
                    self._written_s[dut] = now_s
                    self._recorder.measure(VERIFIED, self._total[dut], dut.index)

    def withdraw_doubtful_votes(self) -> set[int]:
        """Discard the training fingerprints on which cards disagree, if one was short of memory.

        Return the indexes of the cards whose fingerprints were discarded. TensorFlow may choose
        other algorithms when memory is short, so such a disagreement shows no fault.
        """
        return self._ballots.withdraw_if_memory_may_explain()

    def judge(
        self, duts: list[DutView], unverified: Callable[[DutView], Check]
    ) -> Iterator[tuple[Check, DutView | None]]:
        """Yield two checks for each card: that its training repeated, and matched the other cards'.

        They cover the training since the last call. A mismatch that belongs to no one card is
        yielded with None. `unverified` gives the check for a card that has no verified step.
        """
        self.write_figures(list(self._steps))
        for fingerprint in self._ballots.of_seed(0):  # every node trains on it, so a fleet can vote
            self._recorder.write(Fingerprinted(fingerprint=fingerprint))
        steps, votes, undecided = self._steps, self._ballots.count(), self._judge_doubts()
        self._steps, self._doubts, self._failed, self._ballots = Counter(), {}, set(), BallotBox()
        if None in undecided:
            yield undecided[None], None
        for dut in duts:
            if dut in undecided:
                check = undecided[dut]
            elif steps[dut]:
                seen = f"{self._total[dut]:,} steps were reproduced bit for bit"
                check = Check(name=REPLAY, outcome="pass", seen=seen)
            else:
                check = unverified(dut)
            yield check, dut
            no_vote = _NO_PEER
            if check.outcome in ("not-run", "not-available"):
                no_vote = replace(check, name=AGREEMENT)
            yield votes.get(dut.index, no_vote), dut

    def _count_repeats(
        self, group: list[DutView], trained: Trained, setting: _Setting, found: Replayed
    ) -> None:
        steps = dict.fromkeys(group, found.verified)
        self._steps.update(steps)
        self._total.update(steps)
        if found.repeated:
            self._repeatable.add(setting)
            self.next_seed = max(self.next_seed, max(found.repeated) + 1)
        if not trained.is_proven:
            self._steps_of_proof.update(steps)
            if found.repeated:
                self._repeaters.update(group)

    def _cast(self, dut: DutView, trained: Trained, conditions: str, found: Replayed) -> None:
        is_near_limit = bool(found.near_memory_limit)
        if not found.may_vote:
            text = (
                f"{trained.name} was not compared with other cards' results: "
                "memory ran short, which can change them."
            )
            self._recorder.not_tested(text, dut.index)
            return
        if is_near_limit and self._recorder.tier == "soak":
            return  # only the standard tier can hold a vote again at a smaller batch
        for seed, digest in found.repeated.items():
            fingerprint = Fingerprint(
                gpu=dut.index,
                model=trained.name,
                conditions=conditions,
                seed=seed,
                digest=digest,
                lost_vote=trained.lost_vote,
            )
            self._ballots.cast(Ballot(fingerprint, trained.command([dut], seed), is_near_limit))

    def _add_doubts(
        self,
        group: list[DutView],
        trained: Trained,
        setting: _Setting,
        difference: Difference,
        near_memory_limit: tuple[int, ...],
    ) -> None:
        subjects: dict[DutView | None, bool] = {None: False}
        if is_of_one_card(difference, len(group)):
            subjects = {group[n]: n in near_memory_limit for n in difference.replicas}
        for subject, was_near in subjects.items():
            is_on_all = len(difference.replicas) == len(group)
            kind = subject, setting, difference.stage, is_on_all, was_near
            doubt = _Doubt(subject, group, trained, setting, difference, was_near)
            self._doubts.setdefault(kind, doubt)

    def _new_failures(self) -> list[tuple[Check, DutView | None]]:
        failures = []
        for doubt in self._doubts.values():
            if doubt.subject not in self._failed:
                check = self._judge_doubt(doubt)
                if check.outcome == "fail":
                    self._failed.add(doubt.subject)
                    failures.append((check, doubt.subject))
        return failures

    def _judge_doubts(self) -> dict[DutView | None, Check]:
        """Judge the steps that did not repeat, and return each card's worst check.

        The key None holds the check for mismatches that belong to no one card.
        """
        checks: dict[DutView | None, Check] = {}
        for doubt in self._doubts.values():
            check = self._judge_doubt(doubt)
            if check.outcome == "not-available":
                self._recorder.note(SUMS_NEVER_REPEAT)
            elif doubt.subject is not None or None not in self._failed:
                checks[doubt.subject] = worst(checks.get(doubt.subject, check), check)
        return checks

    def _judge_doubt(self, doubt: _Doubt) -> Check:
        card, earlier = doubt.group[0], self._at_larger_batch(doubt)
        circumstances = Circumstances(
            cards=len(doubt.group),
            same_training_repeated=any(x.setting in self._repeatable for x in (doubt, *earlier)),
            is_proven=doubt.trained.is_proven,
            any_cycle_repeated=_model_of(card) in map(_model_of, self._repeaters),
            repeated_steps=self._most_steps_of_proof(card),
            was_near_memory_limit=doubt.was_near_memory_limit,
            differed_at_larger_batch=bool(earlier),
        )
        check = judge_difference(doubt.trained.name, doubt.difference, circumstances)
        command = doubt.trained.command(doubt.group, doubt.difference.seed)
        return replace(check, seen=f"{check.seen}. To repeat it: {command} --num_batches=1000")

    def _at_larger_batch(self, doubt: _Doubt) -> list[_Doubt]:
        """Return the same card's mismatches at batch sizes larger than this mismatch's.

        There are none for a framework that is known to be deterministic.
        """
        if doubt.trained.is_proven or doubt.subject is None:
            return []
        return [
            other
            for other in self._doubts.values()
            if other.subject is doubt.subject
            and other.trained.batch_size > doubt.trained.batch_size
        ]

    def _most_steps_of_proof(self, dut: DutView) -> int:
        alike = (x for x in self._steps_of_proof if _model_of(x) == _model_of(dut))
        return max((self._steps_of_proof[x] for x in alike), default=0)


def _model_of(dut: DutView) -> str:
    return known_or(dut.card.name, "an unnamed card")
