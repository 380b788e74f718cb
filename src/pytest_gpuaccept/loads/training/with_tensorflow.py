"""The TensorFlow backend: its devices, and replicas that train in step."""

from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from . import network
from .backend import Product, Trainer
from .failures import too_few_devices
from .network import Floats, Weights
from .replay import Sums, table_shape
from .results import ChecksumStage
from .setup import TrainingSetup
from .tensorflow_network import Tensor, gradient_graph
from .tensorflow_replay import conditions_on, is_near_memory_limit
from .tensorflow_sums import choose_all_reduce, on_each

_FEWEST_CPU_DEVICES = 16  # their number is fixed at first use, and a later setup may need more


def versions() -> dict[str, str]:
    return {"tensorflow": tf.__version__}


def times_inverse(setup: TrainingSetup, matrix: Floats) -> Product:
    device = _devices(setup)[0]
    with tf.device(device):
        values = tf.identity(matrix)
        product = tf.matmul(values, tf.linalg.inv(values))
        unchanged = np.pad(np.ones((1, 1), np.float32), 1).reshape(3, 3, 1, 1)
        product = tf.nn.conv2d(tf.reshape(product, (1, *matrix.shape, 1)), unchanged, 1, "SAME")
    on_card = product.backing_device.endswith(device)
    return Product(product.numpy().reshape(matrix.shape), device.removeprefix("/device:"), on_card)


def trainer(setup: TrainingSetup, weights: Weights) -> Trainer:
    if setup.replay:
        tf.config.experimental.enable_op_determinism()
    return _TensorFlowTrainer(setup, weights)


def release_memory() -> None:
    """Do nothing: TensorFlow keeps its memory pool until the process ends, and reuses it."""


def _devices(setup: TrainingSetup) -> list[str]:
    kind = setup.device.upper()
    _configure(kind, max(setup.replicas, _FEWEST_CPU_DEVICES))
    seen = len(tf.config.list_logical_devices(kind))
    if seen < setup.replicas:
        raise too_few_devices(setup, seen)
    return [f"/device:{kind}:{index}" for index in range(setup.replicas)]


@cache
def _configure(kind: str, cpu_devices: int) -> None:
    # By default, an operation asked of a GPU that is not there runs on the CPU without a word.
    tf.config.set_soft_device_placement(False)
    if kind == "GPU":
        for card in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(card, True)  # leaves room for cuDNN and NCCL
    else:
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration()] * cpu_devices,
        )


def table_sums(*arrays: Tensor) -> Tensor:
    """Return the sums of the rows and columns of float32 arrays, read as 64-bit words."""
    parts = []
    for array in arrays:
        words = tf.bitcast(tf.reshape(array, (-1, 2)), tf.int64)
        rows, columns = table_shape(words.shape[0])
        table = tf.reshape(words[: rows * columns], (rows, columns))
        parts += [tf.reduce_sum(table, 0), tf.reduce_sum(table, 1), words[rows * columns :]]
    return tf.concat(parts, 0)


class _TensorFlowReplica:
    """One device's weights and batch. It is made and used under that device's scope."""

    def __init__(self, setup: TrainingSetup, first: Weights, index: int) -> None:
        self._setup, self._index = setup, index
        # A replay starts again too often to fetch them from the host.
        self._first = [tf.identity(array) if setup.replay else array for array in first]
        self.weights = [tf.Variable(array) for array in first]
        self._velocities = [tf.Variable(tf.zeros(array.shape)) for array in first]
        self._averages = tf.Variable(1 - first.norms)  # means of 0 and variances of 1
        images, labels = network.synthetic_batch(setup.batch_size, setup.image_px, index)
        axes = ["NHWC".index(axis) for axis in setup.data_format]
        dtype = np.float16 if setup.precision == "fp16" else np.float32
        self._tints = network.tints_of(labels).transpose(axes).astype(dtype)
        holder = tf.Variable if setup.replay else tf.identity
        self.batch = holder(images.transpose(axes).astype(dtype)), tf.identity(labels)
        self.check_of_sum = tf.Variable(tf.zeros(0, tf.int64), shape=[None])

    def inputs(self) -> list[Tensor]:
        """Return the present values of the weights and the batch. Nothing is copied."""
        return [tf.convert_to_tensor(each) for each in (*self.weights, *self.batch)]

    def reseed(self, seed: int) -> None:
        images = self.batch[0]
        noise = tf.random.stateless_normal(images.shape, (seed, self._index), dtype=images.dtype)
        images.assign(noise + self._tints)

    def update(self, statistics: Tensor, of_kernels: Tensor, of_norms: Tensor) -> None:
        """Apply a Nesterov momentum step to the weights, and update the batch norms' averages.

        The gradients `of_kernels` and `of_norms` are loss-scaled and summed over the replicas, so
        the learning rate is divided by both factors.
        """
        setup = self._setup
        scale = network.loss_scale(setup.precision) * setup.replicas
        self._averages.assign_sub((1 - network.NORM_DECAY) * (self._averages - statistics))
        gradients = of_kernels + scale * setup.weight_decay * self.weights[0], of_norms
        rate = setup.learning_rate / scale
        for weights, velocity, gradient in zip(
            self.weights, self._velocities, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyMomentum(
                var=weights.handle,
                accum=velocity.handle,
                lr=rate,
                grad=gradient,
                momentum=setup.momentum,
                use_nesterov=True,
            )

    def keep_check_of_sum(self, *summed_gradients: Tensor) -> None:
        self.check_of_sum.assign(table_sums(*summed_gradients), read_value=False)

    def row_sums(self) -> Floats:
        rows = [tf.reduce_sum(tf.reshape(flat, (-1, network.ROW)), 1) for flat in self.weights]
        return np.concatenate(rows)

    def restart(self) -> None:
        for weights, velocity, first in zip(
            self.weights, self._velocities, self._first, strict=True
        ):
            weights.assign(first)
            velocity.assign(tf.zeros(first.shape))


class _TensorFlowTrainer:
    def __init__(self, setup: TrainingSetup, first: Weights) -> None:
        self._setup, self._kernel_bytes = setup, first.kernels.nbytes
        self._devices = devices = _devices(setup)
        self._replicas = on_each(
            devices, partial(_TensorFlowReplica, setup, first), range(len(devices))
        )
        self._gradients = gradient_graph(setup)
        self.notes: list[str] = []
        trial = [replica.weights[0] for replica in self._replicas]
        self._all_reduce = choose_all_reduce(
            devices, trial, self.notes, tries_nccl=setup.tries_nccl
        )
        self._checks_sum = bool(setup.replay) and len(devices) > 1
        # Two graphs, because a replica that ran out of memory would leave the rest waiting in NCCL.
        # What a graph with variables returns goes through card 0, so the first is given their
        # values, and the second returns nothing.
        self._backward = tf.function(self._backward_on_each, autograph=False)
        self._update = tf.function(self._update_each, autograph=False)
        self._table_sums = tf.function(partial(on_each, devices, table_sums), autograph=False)
        self._losses: list[Tensor] = []
        self._started: list[tuple[ChecksumStage, list[Tensor]]] = []

    def step(self) -> None:
        self._losses, statistics, *gradients = self._backward(
            on_each(self._devices, _TensorFlowReplica.inputs, self._replicas)
        )
        if self._setup.replay:
            self._started.append(("gradients", self._table_sums(*gradients)))
        self._update(statistics, *gradients)
        if self._checks_sum:
            checks = on_each(self._devices, lambda each: each.check_of_sum.value(), self._replicas)
            self._started.append(("sum", checks))

    def loss(self) -> float:
        return sum(float(loss.numpy()) for loss in self._losses) / len(self._losses)

    def squared_kernels(self) -> float:
        with tf.device(self._devices[0]):
            return 2 * float(tf.nn.l2_loss(self._replicas[0].weights[0]).numpy())

    def row_sums(self) -> list[Floats]:
        return on_each(self._devices, _TensorFlowReplica.row_sums, self._replicas)

    def on_card(self) -> bool:
        return all(map(self._has_trained, self._devices, self._replicas))

    def restart(self) -> None:
        on_each(self._devices, _TensorFlowReplica.restart, self._replicas)

    def reseed(self, seed: int) -> None:
        if seed:  # seed 0 is the batch that it began with
            on_each(self._devices, lambda replica: replica.reseed(seed), self._replicas)

    def sum_weights(self) -> None:
        values = on_each(
            self._devices, lambda each: [flat.value() for flat in each.weights], self._replicas
        )
        self._started.append(("weights", self._table_sums(*zip(*values, strict=True))))

    def take_sums(self) -> list[Sums]:
        started, self._started = self._started, []
        return [(stage, [sums.numpy() for sums in each]) for stage, each in started]

    def memory_shortages(self) -> int:
        """Return 0, since TensorFlow does not count failed allocations. See `near_memory_limit`."""
        return 0

    def reset_memory_peaks(self) -> None:
        if self._setup.device == "gpu":
            for device in self._devices:
                tf.config.experimental.reset_memory_stats(device)

    def near_memory_limit(self) -> tuple[int, ...]:
        if self._setup.device == "cpu":  # where a failed allocation is an error
            return ()
        return tuple(n for n, device in enumerate(self._devices) if is_near_memory_limit(device))

    def conditions(self) -> str:
        model = f"ResNet-50, {self._setup.variant}, rate {self._setup.learning_rate}"
        return f"{model}; {conditions_on(self._devices[0])}; numpy {np.__version__}"

    def _backward_on_each(self, inputs: list[list[Tensor]]) -> list[Any]:
        results = on_each(self._devices, lambda mine: self._gradients(*mine), inputs)
        return list(zip(*results, strict=True))

    def _update_each(self, statistics: list[Tensor], *gradients: list[Tensor]) -> None:
        """All-reduce the replicas' gradients, and update each replica's weights with the sums."""
        sums = [self._all_reduce(self._devices, each) for each in gradients]
        on_each(self._devices, _TensorFlowReplica.update, self._replicas, statistics, *sums)
        if self._checks_sum:
            on_each(self._devices, _TensorFlowReplica.keep_check_of_sum, self._replicas, *sums)

    def _has_trained(self, device: str, replica: _TensorFlowReplica) -> bool:
        if not replica.weights[0].device.endswith(device):
            return False
        # Weights and velocities alone take twice their size; gradients make it three times.
        return "CPU" in device or bool(
            tf.config.experimental.get_memory_info(device)["peak"] > 3 * self._kernel_bytes
        )
