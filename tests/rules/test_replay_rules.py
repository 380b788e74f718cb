"""What a replay's findings mean: for one card, for like cards, and across a fleet."""

import numpy as np
import pytest
from support.fleets import node_run
from support.replay_findings import DECODER, RESNET, Judging

from pytest_gpuaccept.cli.bench.replay import ReplayFollower
from pytest_gpuaccept.cli.bench.request import read_request
from pytest_gpuaccept.fleet.verdict.fleet_report import judge_fleet
from pytest_gpuaccept.fleet.verdict.node_report import report_of_result
from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.loads.training.differences import REPLAY
from pytest_gpuaccept.loads.training.replay import Replay
from pytest_gpuaccept.loads.training.results import Difference, Replayed
from pytest_gpuaccept.loads.training.setup import ReplayPlan
from pytest_gpuaccept.loads.training.verifier import SUMS_NEVER_REPEAT
from pytest_gpuaccept.record.entries import Fingerprinted
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.fingerprint import Fingerprint
from pytest_gpuaccept.rules.agreement import AGREEMENT, vote
from pytest_gpuaccept.selfcheck.soak import judge_agreement, judge_repeats


class CountingModel:
    """Its gradients are its step's number, its seed, and the algorithm that a library chose."""

    def __init__(self):
        self.algorithm = self.shortages = self.weights_error = self.steps = 0
        self.sums = []

    def step(self):
        self.steps += 1
        self.sums.append(("gradients", [np.array([self.steps, self.seed, self.algorithm])]))

    def restart(self):
        self.steps = 0

    def reseed(self, seed):
        self.seed = seed

    def sum_weights(self):
        self.sums.append(("weights", [np.array([self.weights_error])]))

    def take_sums(self):
        taken, self.sums = self.sums, []
        return taken

    def memory_shortages(self):
        return self.shortages

    def conditions(self):
        return "counting"


def replay_after(steps):
    model = CountingModel()
    replay = Replay(model, ReplayPlan(cycle_steps=4), trial_steps=1)
    replay.train(steps)
    return model, replay


@pytest.mark.parametrize(("steps", "verified"), [(4, 0), (5, 2), (8, 8), (13, 13), (19, 16)])
def test_a_step_counts_only_once_it_has_been_compared(steps, verified):
    assert replay_after(steps)[1].report().verified == verified


def test_another_algorithm_after_a_shortage_of_memory_is_no_difference_and_casts_no_vote():
    model, replay = replay_after(9)
    model.algorithm = model.shortages = 1
    replay.train(11)
    report = replay.report()
    assert (report.differences, report.may_vote, report.verified) == ((), False, 9 + 8)


def test_a_wrong_last_update_shows_in_the_weights():
    model, replay = replay_after(4)
    model.weights_error = 1
    replay.train(4)
    assert replay.report().differences == (Difference(0, 4, "weights", (0,)),)


def test_the_first_replica_to_differ_fails_at_once_with_a_command_that_bench_takes():
    run = Judging(3)
    run.take([1, 2], repeated={6: "a"}, differences=(Difference(7, 3, "gradients", (1,)),))
    seen = run.recorder.worst(REPLAY, 2).seen
    assert "step 3 of seed 7" in seen
    request = read_request(seen.partition("gpuaccept bench ")[2].split())
    assert (request.gpu_indices, request.num_gpus, request.replay_seed) == ("1,2", 2, 7)
    assert (request.batch_size, request.use_fp16, request.optimizer) == (96, True, "momentum")
    assert run.outcomes(REPLAY) == ["not-available", "pass", "fail"]


@pytest.mark.parametrize(
    ("cards", "differing", "repeated", "replay", "integrity"),
    [
        (4, (0, 1, 2, 3), {0: "a"}, "not-run", None),
        (4, (2,), {0: "a"}, None, "fail"),  # every card must get the same sum
        (2, (0, 1), {0: "a"}, None, "fail"),  # two numbers add in only one order
        (2, (0, 1), {}, "not-run", None),
    ],
)
def test_a_sum_that_differs_condemns_no_card_and_leaves_no_pass(
    cards, differing, repeated, replay, integrity
):
    run = Judging(cards)
    run.take(range(cards), repeated=repeated, differences=(Difference(1, 1, "sum", differing),))
    assert run.outcomes(REPLAY) == ["pass"] * cards
    assert run.recorder.outcome(REPLAY, None) == replay
    assert run.recorder.outcome("collective.integrity", None) == integrity


def test_a_sum_that_never_repeats_is_only_noted_as_the_order_of_adding():
    run = Judging(3)
    run.take(range(3), verified=0, differences=(Difference(1, 1, "sum", (0, 1, 2)),))
    for gpu in range(3):
        run.take([gpu], repeated={1: "a"})
    assert run.outcomes(REPLAY) == ["pass"] * 3
    assert run.recorder.outcome(REPLAY, None) is None
    assert run.result_builder.result().notes == (SUMS_NEVER_REPEAT,)
    assert judge_repeats(run.result_builder.result()).outcome == "fail"


@pytest.mark.parametrize(
    ("peers", "outcome"), [({}, "not-run"), ({"conditions": "batch 48"}, "not-run"), (None, "fail")]
)
def test_training_that_never_repeats_fails_only_beside_a_like_card_that_does(peers, outcome):
    run = Judging(2)
    run.take([0], verified=0, differences=(Difference(0, 1, "gradients", (0,)),))
    if peers != {}:
        run.take([1], repeated={0: "a"}, **peers or {})
    assert run.outcomes(REPLAY)[0] == outcome


def test_replicas_that_never_repeat_are_not_judged_by_how_cards_trained_alone():
    run = Judging(2)
    run.take([0], repeated={0: "a"})
    run.take([0, 1], verified=0, differences=(Difference(1, 1, "gradients", (0,)),))
    assert run.outcomes(REPLAY)[0] == "not-run"


def test_a_difference_on_all_replicas_at_once_condemns_none_and_leaves_no_pass():
    run = Judging(2)
    run.take([0, 1], repeated={0: "a"}, differences=(Difference(1, 1, "gradients", (0, 1)),))
    assert "fail" not in run.outcomes(REPLAY)
    assert run.recorder.outcome(REPLAY, None) == "not-run"


def test_verified_steps_add_up_over_models_and_tiers():
    run = Judging(1)
    for trained in (RESNET, DECODER):
        run.take([0], trained)
        run.outcomes(REPLAY)
    [figure] = run.result_builder.result().measurements
    assert (figure.name, figure.value, figure.unit) == ("training.verified", 40, "steps")


def ballot(digest, gpu=0, **changes):
    usual = {"model": "The transformer", "conditions": "H100", "seed": 0, "lost_vote": "fail"}
    return Fingerprint(gpu=gpu, digest=digest, **usual | changes)


# By card: it passes (.), warns (w), leaves the run incomplete (?) or fails (X).
SIGNS = {"pass": ".", "warn": "w", "not-run": "?", "fail": "X"}


@pytest.mark.parametrize(
    ("digests", "on_transformer", "on_resnet"),
    [
        ("a", "", ""),
        ("aa", "..", ".."),
        ("ab", "??", "ww"),
        ("aba", ".X.", ".?."),
        ("abc", "???", "www"),
        ("aabc", "..XX", "..??"),
        ("aabcdefg", "..XXXXXX", "..??????"),
        ("aabb", "????", "????"),
        ("aaabb", "?????", "?????"),
        ("aabbc", "????X", "?????"),
    ],
)
def test_cards_that_agree_outvote_lone_ones_however_many(digests, on_transformer, on_resnet):
    for lost_vote, expected in (("fail", on_transformer), ("warn", on_resnet)):
        ballots = {gpu: ballot(digest, lost_vote=lost_vote) for gpu, digest in enumerate(digests)}
        assert "".join(SIGNS[x.outcome] for x in vote(ballots, str).values()) == expected


def test_groups_that_each_agree_point_to_software():
    checks = vote(dict(enumerate(map(ballot, "aabb"))), str)
    assert {check.cause for check in checks.values()} == {"software"}


def test_cards_that_agree_on_one_seed_of_resnet_are_not_excused_on_another():
    run = Judging(2)
    run.take([0], repeated={0: "a", 1: "c"})
    run.take([1], repeated={0: "b", 1: "c"})
    assert run.outcomes(AGREEMENT) == ["not-run", "not-run"]


@pytest.mark.parametrize(
    ("trained", "odd", "outcome"),
    [
        (DECODER, {}, "fail"),
        (RESNET, {}, "not-run"),
        (DECODER, {"conditions": "batch 48"}, "not-available"),
        (DECODER, {"may_vote": False}, "not-available"),
    ],
)
def test_the_odd_card_loses_only_under_equal_conditions(trained, odd, outcome):
    run = Judging(3)
    run.take([0], trained, repeated={0: "a", 1: "c"})
    run.take([1], trained, repeated={0: "a"})  # it got no further, so no two agree on seed 1
    run.take([2], trained, repeated={0: "b", 1: "d"}, **odd)
    assert run.outcomes(AGREEMENT) == ["pass", "pass", outcome]
    assert bool(run.result_builder.result().not_tested) == ("may_vote" in odd)


@pytest.mark.parametrize(
    ("digests", "outcome"), [("aa", "pass"), ("ab", "fail"), ("a", "not-available")]
)
def test_the_hardware_check_compares_resnet_on_two_cards(digests, outcome):
    run = Judging(len(digests))
    for gpu, each in enumerate(digests):
        run.take([gpu], repeated={0: each})
    run.outcomes(AGREEMENT)
    assert judge_agreement(run.result_builder.result()).outcome == outcome


def fleet_outcomes(*nodes):
    """Each node is its number and its one card's fingerprint."""
    reports = []
    for number, fingerprint in nodes:
        run = node_run(number, cards=1)
        run.add(Fingerprinted(fingerprint=fingerprint))
        reports.append(report_of_result(f"node{number}", run.finish().result()))
    return judge_fleet(reports), [report.outcomes.get("fleet.agreement") for report in reports]


def test_nodes_of_one_card_outvote_the_odd_one():
    unlike = ballot("c", conditions="H100, another cuBLAS")
    fleet, outcomes = fleet_outcomes(*enumerate([*map(ballot, "aab"), unlike]))
    assert (fleet.verdict, outcomes) == ("fail", ["pass", "pass", "fail", None])
    assert "GPU 0: The transformer, seed 0: fingerprint b" in fleet.nodes[0].reason


def test_a_card_that_two_runs_report_is_no_majority():
    _, outcomes = fleet_outcomes((0, ballot("a")), (0, ballot("a")), (1, ballot("b")))
    assert outcomes == ["not-run"] * 3


@pytest.mark.parametrize(
    ("digests", "lost_vote", "verdict", "signs"),
    [
        ("aabc", "fail", "fail", "..XX"),
        ("aabc", "warn", "incomplete", "..??"),
        ("aabb", "fail", "incomplete", "????"),
        ("ab", "fail", "incomplete", "??"),
        ("abc", "warn", "pass", "www"),
    ],
)
def test_nodes_vote_as_cards_do(digests, lost_vote, verdict, signs):
    fleet, outcomes = fleet_outcomes(*enumerate(ballot(x, lost_vote=lost_vote) for x in digests))
    assert (fleet.verdict, "".join(map(SIGNS.get, outcomes))) == (verdict, signs)


@pytest.mark.parametrize(
    ("stage", "near_limit", "words"),
    [
        ("sum", (), "earlier all-reduces were reproduced"),
        ("gradients", (1,), "GPU 1.*try half the batch"),
    ],
)
def test_bench_stops_at_a_difference_and_says_what_else_may_explain_it(stage, near_limit, words):
    found = Replayed(
        conditions="",
        verified=20,
        repeated={0: "a"},
        differences=(Difference(0, 1, stage, (1,)),),
        near_memory_limit=near_limit,
    )
    with pytest.raises(CudaError, match=words):
        list(ReplayFollower(["GPU 0", "GPU 1"]).add(found))


@pytest.mark.parametrize("flag", ["--batch_size=8", "--num_gpus=2", "--framework=tensorflow"])
def test_bench_refuses_a_flag_that_the_transformer_would_ignore(flag):
    with pytest.raises(InputError, match=flag.partition("=")[0]):
        read_request(["--model=transformer", flag])
