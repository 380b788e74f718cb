"""Trains ResNet-50 on one card or on a group of replicas, and checks each timed stretch."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from pytest_gpuaccept.loads.links.load import Collectives
from pytest_gpuaccept.loads.protocols import DutView, RunView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.record.entries import Event
from pytest_gpuaccept.record.reading import known

from . import rules
from .differences import STEPS_OF_PROOF
from .fallbacks import slower_method_note, smaller_batch_note
from .jobs import Report, training_job, was_suspended
from .progress import ReplayProgress
from .results import Refusal, Window
from .setup import ReplayPlan, TrainingSetup, choose_framework, default_setup
from .verifier import Trained

MODEL = "ResNet-50"
_CPU_CYCLE_STEPS = 2  # a step on the CPU is slow, and every job must see a cycle repeat


class GroupTraining:
    """Chooses the groups and setups in which cards train, runs them, and notes what failed."""

    def __init__(self, runner: RunView, shared: Shared) -> None:
        self._runner, self._recorder = runner, shared.recorder
        self._verifier, self._links = shared.verifier, shared.links
        self.fitted: dict[DutView, TrainingSetup] = {}  # as first timed
        self.untrainable = shared.untrainable
        self.unreplayable: dict[DutView, str] = {}  # and why
        self._largest_replay_batch: dict[DutView, int] = {}
        self._replicas_work = True

    def setup_for(self, dut: DutView) -> TrainingSetup | None:
        """Return the setup with which the card trains alone, or None if it cannot train."""
        asked = self._recorder.spec.training
        framework = choose_framework(known(dut.card.capability), asked.framework)
        if framework is None or dut in self.untrainable:
            return None
        if dut in self.fitted:
            return self.fitted[dut]
        setup = default_setup(
            dut.card,
            framework,
            precision=asked.precision,
            batch_size=asked.batch_size,
            xla=asked.xla,
        )
        setup = replace(setup, learning_rate=asked.learning_rate or setup.learning_rate)
        if framework == "tensorflow":  # its floors are from runs without op determinism
            return setup
        return replace(setup, replay=ReplayPlan())

    def setup_of(self, group: list[DutView], plan: ReplayPlan | None) -> TrainingSetup | None:
        """Return the setup in which these cards train together, or None if they cannot train.

        `plan` says how steps are repeated, to check that they give the same bits. If it is None,
        the first card's default applies, which under TensorFlow is not to repeat them. Nor are they
        repeated if any of the cards has proved unable to train deterministically.
        """
        single = self.setup_for(group[0])
        if single is None:
            return None
        setup, plan = replace(single, replicas=len(group), replay=None), plan or single.replay
        if len(group) > 1 and self._links.sum_went_by_copies:
            setup = replace(setup, tries_nccl=False)
        if plan is None or self.unreplayable.keys() & group:
            return setup
        if setup.device == "cpu":
            plan = replace(plan, cycle_steps=_CPU_CYCLE_STEPS)
        batch_size = min(self._largest_replay_batch.get(x, setup.batch_size) for x in group)
        return replace(setup, replay=plan, batch_size=batch_size)

    def groups(self) -> list[list[DutView]]:
        """Group the cards by model, to train as replicas. A card with a bad link trains alone."""
        is_linked = self._replicas_work and not self._links.sum_has_failed
        apart = self._links.corrupting
        groups: dict[object, list[DutView]] = {}
        for dut in filter(self.setup_for, self._runner.ready):
            key: object = dut
            if is_linked and dut not in apart and not known(dut.card.mig_enabled):
                key = dut.card.name
            groups.setdefault(key, []).append(dut)
        return list(groups.values())

    def verify(
        self, group: list[DutView], setup: TrainingSetup, window: Window, progress: ReplayProgress
    ) -> None:
        """Tell the verifier and `progress` which steps of a timed stretch repeated bit for bit."""
        if window.replayed and window.on_card:
            trained = Trained(
                MODEL,
                replace(setup, batch_size=window.batch_size).bench_flags,
                lost_vote="warn",
                is_proven=setup.framework == "torch",
                batch_size=window.batch_size,
            )
            self._verifier.take(group, trained, window.replayed)
            progress.add(window.replayed)

    def train(
        self,
        group: list[DutView],
        setup: TrainingSetup,
        on_window: Callable[[Window], bool],
        *,
        least_steps: int = 0,
        optional: bool = False,
    ) -> bool:
        """Train until `on_window` returns True and the replay has verified enough steps.

        Return False if training failed. A lone card on which the job cannot run is marked as
        untrainable for the rest of the run, unless the job is `optional`.
        """
        is_alone, steps_of_proof = len(group) == 1, 0
        if setup.framework == "tensorflow":
            steps_of_proof = self._verifier.steps_short_of_proof(group[0])
        progress, smaller_batch = ReplayProgress(least_steps, steps_of_proof), 0

        def must_train_alone() -> bool:
            """Say whether the group's steps never repeat exactly, so its cards must split up."""
            return not is_alone and progress.never_repeats

        def take(report: Report) -> bool:
            nonlocal smaller_batch
            if isinstance(report, Refusal):
                self._note_refusal(group, report)
                return False
            assert isinstance(report, Window)
            self.verify(group, setup, report, progress)
            if not self._record_window(group, setup, report) or must_train_alone():
                return True
            if report.replayed and self._verifier.needs_half_batch(group, report.batch_size):
                smaller_batch = report.batch_size // 2
                return True
            is_enough = not was_suspended(self._recorder, report.seconds) and on_window(report)
            return is_enough and progress.is_decided

        checks = (rules.LOSS,) if is_alone else Collectives.checks
        trouble = self._runner.run(group, training_job(setup, checks), (setup, False), take)
        is_whole = set(group) <= set(self._runner.ready)
        if setup.replay and self.unreplayable.keys() & group:
            return self.train(group, replace(setup, replay=None), on_window)
        if smaller_batch and is_whole and not trouble:
            self._largest_replay_batch |= dict.fromkeys(group, smaller_batch)
            halved = replace(setup, batch_size=smaller_batch)
            return self.train(group, halved, on_window, least_steps=STEPS_OF_PROOF)
        if trouble and is_alone and not optional and trouble.outcome == "not-run":
            self.untrainable.update(group)
        if (trouble and not is_alone and is_whole) or must_train_alone():
            self._replicas_work = False
        return is_whole and not trouble and not must_train_alone()

    def _note_refusal(self, group: list[DutView], refusal: Refusal) -> None:
        why = f"TensorFlow would not train deterministically: {refusal.why}"
        self.unreplayable |= dict.fromkeys(group, why)
        self._recorder.not_tested(f"Replay of {MODEL}: {why}.")

    def _record_window(self, group: list[DutView], setup: TrainingSetup, window: Window) -> bool:
        """Record the notes and any failed check of one timed stretch of training.

        Return whether training may go on.
        """
        if not all(dut.is_loadable for dut in group):
            return False
        self._recorder.write_once(Event(what="first-training-step"))
        for text in window.notes:
            self._recorder.write_once(slower_method_note(text))
        if window.batch_size != setup.batch_size:
            self._recorder.write_once(smaller_batch_note(setup.batch_size, window.batch_size))
        fault = rules.window(window)
        if fault is None:
            return window.on_card
        subject = group[0] if len(group) == 1 else None
        self._runner.record(fault, subject)
        self._replicas_work &= window.replicas_agree
        return False
