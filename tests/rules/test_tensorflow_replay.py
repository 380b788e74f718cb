"""Under TensorFlow, the run itself must show that training repeats before a difference fails."""

import dataclasses
from itertools import count

import pytest
from msgspec.structs import replace
from support.replay_findings import RESNET, Judging

from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.training.differences import REPLAY
from pytest_gpuaccept.loads.training.group import GroupTraining
from pytest_gpuaccept.loads.training.progress import ReplayProgress
from pytest_gpuaccept.loads.training.results import Difference, Replayed, Window
from pytest_gpuaccept.loads.training.setup import ReplayPlan, TrainingSetup
from pytest_gpuaccept.rules.agreement import AGREEMENT

DIFFERS = {"differences": (Difference(1, 2, "gradients", (0,)),), "verified": 0}
NEAR_LIMIT = {"near_memory_limit": (0,)}
PROOF = {"repeated": {0: "a"}, "verified": 100}
SETUP = TrainingSetup(framework="tensorflow", batch_size=96, replay=ReplayPlan())


def take(run, gpus, batch=96, **found):
    trained = dataclasses.replace(RESNET, is_proven=False, batch_size=batch)
    run.take(gpus, trained, conditions=f"batch {batch}", **found)


@pytest.mark.parametrize(("steps", "outcome"), [(99, "not-run"), (100, "fail")])
@pytest.mark.parametrize("witness", [0, 1])
def test_a_difference_fails_once_this_card_or_a_like_one_has_repeated_100_steps(
    witness, steps, outcome
):
    run = Judging(2)
    take(run, [0], **DIFFERS)
    take(run, [witness], repeated={0: "a"}, verified=steps)
    assert run.outcomes(REPLAY)[0] == outcome


def test_steps_of_another_model_of_card_or_under_pytorch_prove_nothing():
    run = Judging(2)
    run.cards[1].history.card = replace(run.cards[1].card, name="Another card")
    take(run, [1], **PROOF)
    run.take([0], **PROOF)
    take(run, [0], **DIFFERS)
    assert run.outcomes(REPLAY) == ["warn", "pass"]


def test_where_no_card_repeats_training_is_not_verified():
    run = Judging(2)
    for gpu in (0, 1):
        take(run, [gpu], **DIFFERS | {"verified": 100})  # single steps, but never a whole cycle
    assert run.outcomes(REPLAY) == ["warn", "warn"]
    assert "not verified" in run.recorder.worst(REPLAY, 0).seen
    assert run.recorder.outcome(AGREEMENT, 0) == "not-available"


def test_the_standard_tiers_steps_count_in_the_soak_but_condemn_no_training_that_never_repeats():
    run = Judging(1)
    take(run, [0], 48, **PROOF)
    assert run.outcomes(REPLAY) == ["pass"]
    take(run, [0], **DIFFERS)
    assert run.outcomes(REPLAY) == ["not-run"]
    take(run, [0], **DIFFERS, repeated={1: "b"})
    assert run.outcomes(REPLAY) == ["fail"]


def test_of_two_replicas_that_differ_only_the_one_with_memory_to_spare_fails():
    run = Judging(3)
    take(run, [0, 1, 2], **PROOF)
    take(run, [0, 1, 2], differences=(Difference(1, 2, "gradients", (0, 1)),), **NEAR_LIMIT)
    assert run.outcomes(REPLAY) == ["not-run", "fail", "pass"]


def test_a_difference_on_all_replicas_at_once_leaves_no_pass():
    run = Judging(2)
    take(run, [0, 1], **PROOF)
    take(run, [0, 1], differences=(Difference(1, 2, "gradients", (0, 1)),))
    assert run.outcomes(REPLAY) == ["pass", "pass"]
    assert run.recorder.outcome(REPLAY, None) == "not-run"


def test_like_cards_vote():
    run = Judging(3)
    for gpu, digest in enumerate("aab"):
        take(run, [gpu], repeated={0: digest})
    assert not run.verifier.withdraw_doubtful_votes()
    assert run.outcomes(AGREEMENT) == ["pass", "pass", "not-run"]
    assert len(run.result_builder.result().fingerprints) == 3  # for the fleet


@pytest.mark.parametrize(("digests", "withdrawn"), [("aaa", set()), ("aab", {0, 1, 2})])
def test_a_vote_that_memory_may_have_split_is_held_again(digests, withdrawn):
    run = Judging(3)
    for gpu, digest in enumerate(digests):
        take(run, [gpu], repeated={0: digest}, near_memory_limit=(0,) * (gpu == 0))
    assert run.verifier.withdraw_doubtful_votes() == withdrawn
    for gpu in withdrawn:
        take(run, [gpu], 48, repeated={0: "c"})
    assert run.outcomes(AGREEMENT) == ["pass"] * 3
    assert len({x.digest for x in run.result_builder.result().fingerprints}) == 1


class ScriptedCard(Judging):
    """A runner whose one card trains near its memory limit, and differs in the windows given."""

    def __init__(self, wrong_windows):
        super().__init__(1)
        self.ready, self.record = self.cards, self.keep
        self.windows, self._wrong = [], wrong_windows

    def run(self, group, job, args, on_result):
        batch = args[0].batch_size
        usual = {"steps": 20, "seconds": 1, "loss": 1, "on_card": True, "replicas_agree": True}
        for number in count():
            found = {"verified": 20, "repeated": {number: "a"}}
            if number in self._wrong.get(batch, ()):
                found = DIFFERS | {"repeated": {}}
            replayed = Replayed(conditions=f"batch {batch}", **NEAR_LIMIT, **found)
            self.windows.append(batch)
            window = Window(images_per_s=1, batch_size=batch, replayed=replayed, **usual)
            if on_result(window) or not group[0].is_loadable:
                return


@pytest.mark.parametrize(
    ("wrong_windows", "windows", "outcome"),
    [
        ({}, [96] * 5, "pass"),
        ({96: [2]}, [96] * 3 + [48] * 5, "not-run"),
        ({96: range(99)}, [96] + [48] * 5, "not-run"),
        ({96: [2], 48: [4]}, [96] * 3 + [48] * 6, "fail"),
        ({96: range(99), 48: range(99)}, [96] + [48] * 4, "warn"),
    ],
)
def test_near_the_memory_limit_a_card_fails_only_if_it_differs_again_at_half_the_batch(
    wrong_windows, windows, outcome
):
    card = ScriptedCard(wrong_windows)
    training = GroupTraining(card, Shared(card.machine, card.recorder, "standard", card.verifier))
    assert training.train(card.cards, SETUP, lambda _: True, least_steps=100)
    assert card.windows == windows
    assert card.outcomes(REPLAY) == [outcome]


def test_a_job_goes_on_after_a_difference_until_it_has_the_proof():
    progress = ReplayProgress(steps_of_proof=100)
    decided = []
    for found in (PROOF | {"verified": 60}, DIFFERS, {"verified": 39}, {"verified": 1}):
        progress.add(Replayed(conditions="", **{"repeated": {}} | found))
        decided.append(progress.is_decided)
    assert decided == [True, False, False, True]


@pytest.mark.parametrize("found", [{"verified": 0}, DIFFERS | {"repeated": {0: "a"}}])
def test_a_job_that_will_never_reach_its_steps_ends(found):
    progress = ReplayProgress(least_steps=100)
    progress.add(Replayed(conditions="", **{"repeated": {}} | found))
    assert not progress.is_decided
    for _ in range(200):
        progress.add(Replayed(conditions="", **{"repeated": {}} | found))
    assert progress.is_decided
