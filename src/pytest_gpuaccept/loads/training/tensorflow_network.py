"""ResNet-50 in raw tf.nn. Keras 3 has lost the fused batch norm, and with it much of the speed."""

from functools import reduce
from itertools import product
from typing import Any

import tensorflow as tf

from . import network
from .network import Conv, Layers
from .setup import TrainingSetup

Tensor = Any


class _Forward:
    """One forward pass of ResNet-50, which slices each layer's weights from the flat arrays."""

    def __init__(
        self, layers: Layers, kernels: Tensor, norms: Tensor, setup: TrainingSetup
    ) -> None:
        self._kernels = iter(tf.split(kernels, [*layers.kernel_sizes, network.PADDING]))
        self._norms = iter(tf.split(norms, layers.norm_sizes))
        self._layers, self._format = layers, setup.data_format
        self._is_deterministic_xla = setup.xla and bool(setup.replay)
        self.statistics: list[Tensor] = []  # each batch norm's mean and variance

    def logits(self, images: Tensor) -> Tensor:
        x = tf.nn.relu(self._conv(images, network.STEM))
        x = self._max_pool(x)
        for block in self._layers.blocks:
            shortcut = self._conv(x, block.shortcut) if block.shortcut else x
            narrow, middle, widen = block.body
            x = tf.nn.relu(self._conv(x, narrow))
            x = tf.nn.relu(self._conv(x, middle))
            x = tf.nn.relu(self._conv(x, widen) + shortcut)
        features = tf.reduce_mean(x, [self._format.index(axis) for axis in "HW"])
        matrix = tf.reshape(next(self._kernels), (self._layers.features, network.CLASSES))
        return tf.nn.bias_add(tf.matmul(features, matrix), next(self._kernels))

    def _max_pool(self, x: Tensor) -> Tensor:
        if self._is_deterministic_xla:
            return max_pool_by_slices(x, self._format)
        return tf.nn.max_pool2d(x, 3, 2, "SAME", self._format)

    def _conv(self, x: Tensor, conv: Conv) -> Tensor:
        kernel = tf.reshape(next(self._kernels), (conv.size, conv.size, conv.inputs, conv.outputs))
        padding: Any = "SAME"
        if conv.stride > 1 and conv.size > 1:  # where SAME would pad one side more
            margin = conv.size // 2
            padding = [[margin, margin] if axis in "HW" else [0, 0] for axis in self._format]
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            tf.nn.conv2d(x, kernel, conv.stride, padding, self._format),
            scale=next(self._norms),
            offset=next(self._norms),
            epsilon=network.NORM_EPSILON,
            data_format=self._format,
        )
        self.statistics += [mean, variance]
        return x


def max_pool_by_slices(x: Tensor, data_format: str) -> Tensor:
    """Max-pool a square image that is nowhere negative, 3 x 3 with stride 2 and SAME padding.

    Under op determinism XLA refuses MaxPool's gradient on a GPU, but takes these slices'.
    """
    size = x.shape[data_format.index("H")]
    padded = tf.pad(x, [[size % 2, 1] if axis in "HW" else [0, 0] for axis in data_format])
    corners = []
    for row, column in product(range(3), repeat=2):
        spans = {"H": slice(row, row + size, 2), "W": slice(column, column + size, 2)}
        corners.append(padded[tuple(spans.get(axis, slice(None)) for axis in data_format)])
    return reduce(tf.maximum, corners)


def gradient_graph(setup: TrainingSetup) -> Any:
    """Return a TensorFlow graph function that computes ResNet-50's loss and gradients.

    It takes (kernels, norms, images, labels), where the first two are the flat arrays of weights.
    It returns the loss, the batch norms' means and variances, and the loss-scaled gradient of each
    array. It holds no state and names no device, so one trace serves all replicas.
    """
    dtype = tf.float16 if setup.precision == "fp16" else tf.float32
    layers = Layers(setup.blocks)

    def gradients(kernels: Tensor, norms: Tensor, images: Tensor, labels: Tensor) -> Any:
        forward = _Forward(layers, tf.cast(kernels, dtype), norms, setup)
        logits = tf.cast(forward.logits(images), tf.float32)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        scaled = tf.gradients(loss * network.loss_scale(setup.precision), [kernels, norms])
        return loss, tf.concat(forward.statistics, 0), *scaled

    sizes = {"N": setup.batch_size, "H": setup.image_px, "W": setup.image_px, "C": 3}
    return tf.function(gradients, autograph=False, jit_compile=setup.xla).get_concrete_function(
        tf.TensorSpec([sum(layers.kernel_sizes) + network.PADDING]),
        tf.TensorSpec([sum(layers.norm_sizes)]),
        tf.TensorSpec([sizes[axis] for axis in setup.data_format], dtype),
        tf.TensorSpec([setup.batch_size], tf.int64),
    )
