"""Replayed training on the CPU, in both frameworks. benchmarks/replay.py makes many more tries."""

from contextlib import closing
from itertools import islice

import pytest
from msgspec.structs import replace
from support.replay_trials import CYCLE_STEPS, clean_cycles, planted_faults, small_setup

from pytest_gpuaccept.loads import training, transformer
from pytest_gpuaccept.loads.training.results import Difference, Refusal
from pytest_gpuaccept.loads.transformer.shape import ON_CPU, shape_for

pytestmark = pytest.mark.xdist_group("training")  # they share the frameworks' workers
both = pytest.mark.parametrize("framework", ["torch", "tensorflow"])


def shortest(framework):
    """One block is enough where the network's layers are not the point."""
    return small_setup(framework, blocks=1, image_px=16)


@both
def test_one_low_bit_is_caught_at_its_step_and_on_its_replica(call, framework):
    planted, found = zip(*call(planted_faults, shortest(framework), 10), strict=True)
    assert found == planted
    assert {x.replicas for (x,) in planted} == {(0,), (1,)}


@both
def test_clean_cycles_give_no_alarm_and_each_seed_has_new_data(call, framework):
    report = call(clean_cycles, small_setup(framework), 10)
    assert (report.differences, report.verified) == ((), 10 * CYCLE_STEPS)
    assert list(report.repeated) == [0, 1, 2]
    assert len(set(report.repeated.values())) == 3


def test_a_seed_gives_the_same_bits_whatever_came_before(call):
    setup = shortest("torch")
    third = replace(setup, replay=replace(setup.replay, seed=2))
    at_once = call(clean_cycles, third, 2).repeated
    assert at_once == {2: call(clean_cycles, setup, 10).repeated[2]}


def changes_that_go_unnoticed(setup):
    """Try each bit of some words, and every swap, among values that cancel in simpler sums."""
    import itertools

    import numpy as np

    if setup.framework == "torch":
        import torch

        from pytest_gpuaccept.loads.training.torch_replay import table_sums

        def sums(array):
            return table_sums([torch.from_numpy(array)]).numpy().tobytes()
    else:
        from pytest_gpuaccept.loads.training.with_tensorflow import table_sums

        def sums(array):
            return table_sums(array).numpy().tobytes()

    values = np.array([sign * x for x in range(11) for sign in (1.0, -1.0)], np.float32)
    changed = []
    for one, other in itertools.combinations(range(len(values)), 2):
        changed.append(values.copy())
        changed[-1][[one, other]] = values[[other, one]]
    for word, bit in itertools.product((0, 9, 21), range(32)):
        changed.append(values.copy())
        changed[-1].view("u4")[word] ^= np.uint32(1 << bit)
    return len(changed), list(map(sums, changed)).count(sums(values))


@both
def test_the_sums_notice_any_changed_bit_and_any_two_swapped_words(call, framework):
    assert call(changes_that_go_unnoticed, shortest(framework)) == (327, 0)


def window_with_one_wrong_sum(setup, error):
    """The last replica gets a wrong sum in the second cycle's second step."""
    from pytest_gpuaccept.loads.training import loop

    run = loop._ResNetRun(setup)
    run.timed(CYCLE_STEPS + 1)
    all_reduce = run.trainer._all_reduce

    def wrongly(tensors):
        all_reduce(tensors)
        for tensor in tensors[-1:] if error > 1 else tensors:
            tensor[0] += error
        run.trainer._all_reduce = all_reduce

    run.trainer._all_reduce = wrongly
    return run.window(1, *run.timed(2 * CYCLE_STEPS))


@pytest.mark.parametrize(("error", "replicas", "agree"), [(1e-3, (0, 1), True), (1e3, (1,), False)])
def test_a_sum_that_differs_is_told_from_a_card_that_does(call, error, replicas, agree):
    window = call(window_with_one_wrong_sum, shortest("torch"), error)
    assert window.replayed.differences == (Difference(0, 2, "sum", replicas),)
    assert window.replicas_agree == agree


def first_report_where_an_op_refuses(setup):
    from unittest import mock

    import tensorflow as tf

    refusal = tf.errors.UnimplementedError(None, None, "No deterministic implementation")
    with (
        mock.patch.object(tf.nn, "max_pool2d", side_effect=refusal),
        closing(training.train(setup, False)) as reports,
    ):
        return list(islice(reports, 2))


def test_an_op_that_refuses_determinism_is_no_error(call):
    [report] = call(first_report_where_an_op_refuses, shortest("tensorflow"))
    assert isinstance(report, Refusal)
    assert "No deterministic implementation" in report.why


def decoder_steps(setup, steps, most_layers=99):
    """Train the decoder on a device whose memory holds only so many layers."""
    from unittest import mock

    import torch

    zeros_like, made = torch.zeros_like, []

    def allocate(tensor):
        if len(made) >= 2 * (3 + 6 * most_layers):
            made.clear()
            raise torch.OutOfMemoryError("CUDA out of memory")
        made.append(None)
        return zeros_like(tensor)

    try:
        with mock.patch.object(torch, "zeros_like", allocate):
            return list(transformer.train(setup, steps))
    finally:
        torch.set_deterministic_debug_mode("default")


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_the_transformer_learns_and_repeats_in_each_precision(call, precision):
    shape = replace(ON_CPU, precision=precision, length=8)
    windows = call(decoder_steps, transformer.DecoderSetup(device="cpu", shape=shape), 12)
    assert windows[5].loss < windows[0].loss - 0.2
    assert sum(x.replayed.verified for x in windows) == 12
    assert list(windows[-1].replayed.repeated) == [0]


def test_a_transformer_that_does_not_fit_is_cut_and_votes_apart(call):
    setup = transformer.DecoderSetup(device="cpu", shape=replace(ON_CPU, layers=4))
    [window] = call(decoder_steps, setup, 1, 2)
    assert (window.shape.layers, window.is_shrunk) == (2, True)
    assert "2 layers" in window.replayed.conditions


@pytest.mark.parametrize(
    ("name", "capability", "gib", "precision"),
    [
        ("H100 80GB HBM3", (9, 0), 79.2, "bf16"),
        ("B200", (10, 0), 178.4, "bf16"),
        ("GeForce RTX 4090", (8, 9), 23.6, "bf16"),
        ("GeForce RTX 3050", (8, 6), 3.8, "bf16"),
        ("Tesla T4", (7, 5), 14.6, "fp16"),
        ("GeForce GTX 1660", (7, 5), 5.8, "fp32"),
    ],
)
def test_the_transformer_is_sized_to_most_of_a_cards_memory(name, capability, gib, precision):
    shape = shape_for(name, capability, int(gib * 2**30))
    assert shape.precision == precision
    assert 0.7 < shape.memory_bytes / 2**30 / gib < 0.9
