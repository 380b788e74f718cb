"""Real training on the CPU. Each framework lives in a worker, as it does in a run."""

import itertools
import math
import resource
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import pytest
from msgspec.structs import replace
from support.replay_trials import new_trainer

from pytest_gpuaccept.loads import training
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.training.setup import ReplayPlan, TrainingSetup
from pytest_gpuaccept.running.processes.worker import Worker

pytestmark = pytest.mark.xdist_group("training")  # they share the frameworks' workers
slow = pytest.mark.slow
TIMEOUT_S = 600
LEARNT = 0.7


def small(framework, **changes):
    """The first 4 of the 16 blocks hold every kind of layer."""
    usual = {"device": "cpu", "blocks": 4, "batch_size": 4, "image_px": 32}
    return TrainingSetup(framework=framework, **usual | changes)


@pytest.fixture(params=["tensorflow", "torch"])
def framework(request):
    return request.param


def first_reports(setup, prove_learning, count):
    with closing(training.train(setup, prove_learning)) as reports:
        return list(itertools.islice(reports, count))


def test_the_network_has_the_parameters_of_tf_cnn_benchmarks():
    network = pytest.importorskip("pytest_gpuaccept.loads.training.network")
    layers = network.Layers(TrainingSetup(framework="torch").blocks)
    sizes = layers.kernel_sizes + layers.norm_sizes
    assert (sum(sizes), len(sizes), len(layers.convs)) == (25_559_081, 161, 53)
    assert all(start % network.ROW == 0 for start in itertools.accumulate(layers.kernel_sizes[:-1]))


def test_a_matrix_times_its_inverse_is_the_identity(call, framework):
    smoke = call(training.smoke_test, small(framework))
    assert 0 < smoke.error < 1e-5 < smoke.tolerance
    assert smoke.on_card
    assert "cpu" in smoke.device.lower()
    assert smoke.versions[framework]


def test_the_whole_network_learns_and_then_reports_its_speed(call, framework):
    learning, window = call(first_reports, small(framework, blocks=16, image_px=48), True, 2)
    assert math.log(1001) - 1 < learning.losses[0] < 11
    assert learning.remaining < LEARNT
    assert window.images_per_s == pytest.approx(4 * window.steps / window.seconds)
    assert window.on_card
    assert math.isfinite(window.loss)


def test_a_gpu_that_is_not_there_gives_no_speed(call, framework):
    on_gpu = small(framework, device="gpu")
    for work, args in ((training.smoke_test, ()), (first_reports, (False, 1))):
        with pytest.raises(SoftwareError, match=rf"pip install '\.\[{framework}\]'"):
            call(work, on_gpu, *args)


def ops_without_gpu_kernels(setup):
    """Traces a step of two replicas, and asks TensorFlow's registry about each op in it."""
    import tensorflow as tf
    from tensorflow.python.framework.config import disable_op_determinism
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    from pytest_gpuaccept.loads.training import tensorflow_sums

    def fits(op, kernel):
        return kernel.device_type in ("GPU", "DEFAULT") and all(
            op.node_def.attr[wanted.name].type in wanted.allowed_values.list.type
            for wanted in kernel.constraint
        )

    trainer = new_trainer(setup)
    backward = trainer._backward.get_concrete_function([x.inputs() for x in trainer._replicas])
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, backward.structured_outputs[1:])
    with_nccl = tf.function(lambda each: tensorflow_sums.sum_with_nccl(trainer._devices, each))
    functions = trainer._gradients, backward, trainer._update.get_concrete_function(*specs)
    functions += (with_nccl.get_concrete_function(specs[1]),)
    functions += (trainer._table_sums.get_concrete_function(*specs[1:]),)
    disable_op_determinism()  # for the worker's later tests
    ops = [op for function in functions for op in function.graph.get_operations()]
    kernels = {kind: get_registered_kernels_for_op(kind).kernel for kind in {op.type for op in ops}}
    lacking = {op.type for op in ops if not any(fits(op, kernel) for kernel in kernels[op.type])}
    return tf.test.is_built_with_cuda(), [op.type for op in ops], lacking


@pytest.mark.parametrize(
    ("precision", "data_format", "replay"), [("fp16", "NHWC", ReplayPlan()), ("fp32", "NCHW", None)]
)
def test_every_tensorflow_op_has_a_gpu_kernel(call, precision, data_format, replay):
    """With soft placement off, one op without would stop the training on a real card."""
    setup = small("tensorflow", precision=precision, data_format=data_format, replicas=2)
    has_cuda, ops, lacking = call(ops_without_gpu_kernels, replace(setup, replay=replay))
    assert ops.count("FusedBatchNormV3") == 15  # one for each convolution
    if not has_cuda:
        pytest.skip("this TensorFlow is built without CUDA")
    assert {"NcclAllReduce", "ResourceApplyMomentum", "Conv2DBackpropFilter"} <= set(ops)
    assert lacking == set()


def three_losses(setup):
    """From the same first weights, laid out as the setup's framework reads them."""
    import numpy as np

    from pytest_gpuaccept.loads.training import backend, network

    layers = network.Layers(setup.blocks)
    weights = network.first_weights(layers)
    if setup.framework == "torch":
        tensors = np.split(weights.kernels, np.cumsum(layers.kernel_sizes))
        order = (3, 0, 1, 2) if setup.data_format == "NHWC" else (3, 2, 0, 1)
        for flat, conv in zip(tensors, layers.convs, strict=False):
            flat[:] = flat.reshape(conv.size, conv.size, conv.inputs, -1).transpose(order).ravel()
        tensors[-3][:] = tensors[-3].reshape(layers.features, -1).T.ravel()
    trainer = backend.load_backend(setup.framework).trainer(setup, weights)
    losses = []
    for _ in range(3):
        trainer.step()
        losses.append(trainer.loss())
    return losses, trainer.squared_kernels() / float(np.square(weights.kernels, dtype="f8").sum())


@slow
def test_both_frameworks_train_the_same_network_the_same_way(call):
    # A new network is chaotic: only small steps keep rounding from parting the two.
    gentle = {"learning_rate": 1e-4, "weight_decay": 10, "replicas": 2}
    expected, shrunk = call(three_losses, small("tensorflow", **gentle))
    # Nesterov's first three steps add up to 1.9 + 2.71 + 3.439 plain ones.
    assert shrunk == pytest.approx((1 - 8.049 * 1e-4 * 10) ** 2, abs=1e-3)
    assert expected[2] < expected[0] - 0.05
    for data_format in ("NHWC", "NCHW"):
        losses, also_shrunk = call(three_losses, small("torch", data_format=data_format, **gentle))
        assert losses == pytest.approx(expected, abs=0.01)
        assert also_shrunk == pytest.approx(shrunk, abs=1e-3)


@slow
def test_both_frameworks_agree_through_all_16_blocks(call):
    # The deeper network is more chaotic, and needs far smaller steps.
    whole = {"blocks": 16, "image_px": 48, "learning_rate": 1e-7}
    expected, _ = call(three_losses, small("tensorflow", **whole))
    losses, _ = call(three_losses, small("torch", **whole))
    assert expected[2] < expected[0] - 0.05
    assert losses == pytest.approx(expected, abs=0.01)


def agreement_before_and_after_a_wrong_weight(setup):
    from pytest_gpuaccept.loads.training import loop

    run = loop._ResNetRun(setup)
    before = run.window(1, *run.timed(1))
    run.trainer._replicas[-1]._first[0] = wrong = run.trainer._replicas[-1]._first[0] + 0
    wrong[123_456] += 0.01
    run.trainer.restart()
    return before, run.window(1, *run.timed(1))


@slow
def test_replicas_with_different_batches_agree_until_one_weight_is_wrong(call, framework):
    before, after = call(
        agreement_before_and_after_a_wrong_weight, small(framework, replicas=3, batch_size=2)
    )
    assert (before.replicas_agree, after.replicas_agree) == (True, False)
    assert before.images_per_s == pytest.approx(3 * 2 / before.seconds)


def losses_around_a_restart(setup):
    from pytest_gpuaccept.loads.training import loop

    run = loop._ResNetRun(setup)
    second = run.timed(1)[1]
    run._steps_since_restart = loop._RESTART_STEPS
    return second, run.timed(2)[1]


@slow
def test_a_long_run_goes_over_its_first_steps_again(call, framework):
    second, second_again = call(losses_around_a_restart, small(framework))
    assert second_again == pytest.approx(second, abs=0.05)


@slow
def test_it_learns_in_fp16_with_the_fixed_loss_scale(call):
    [learning] = call(first_reports, small("tensorflow", precision="fp16"), True, 1)
    assert learning.remaining < LEARNT


@slow
def test_a_diverging_run_is_seen(call):
    [learning] = call(first_reports, small("torch", learning_rate=1e12), True, 1)
    assert not learning.remaining < LEARNT


def batch_that_fits(setup, spare_bytes):
    import torch

    # oneDNN compiles its kernels into small mappings, and gives up where one is refused.
    torch.backends.mkldnn.enabled = False
    list(training.time_steps(replace(setup, batch_size=2, image_px=32), 0, 1))  # for the imports
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + spare_bytes, resource.RLIM_INFINITY))
    return list(training.time_steps(setup, 0, 1))[-1].batch_size


@slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_batch_is_halved_until_it_fits_in_memory(request):
    setup = small("torch", blocks=1, batch_size=16, image_px=224)
    cloudpickle.register_pickle_by_value(request.module)
    environment = {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or glibc keeps what a failed try has freed
    with closing(Worker("short-of-memory", environment=environment)) as worker:
        assert worker.call(batch_that_fits, setup, 200 << 20, timeout_s=TIMEOUT_S) in (2, 4, 8)
