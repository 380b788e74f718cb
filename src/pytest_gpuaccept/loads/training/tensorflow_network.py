"""ResNet-50 in raw tf.nn. Keras 3 has lost the fused batch norm, and with it much of the speed."""

from typing import Any

import tensorflow as tf

from . import network
from .network import Conv, Layers
from .setup import TrainingSetup

Tensor = Any


class _Forward:
    """One pass through the network, which takes its weights in the layer table's order."""

    def __init__(self, layers: Layers, kernels: Tensor, norms: Tensor, data_format: str) -> None:
        self._kernels = iter(tf.split(kernels, [*layers.kernel_sizes, network.PADDING]))
        self._norms = iter(tf.split(norms, layers.norm_sizes))
        self._layers, self._format = layers, data_format
        self.statistics: list[Tensor] = []  # each batch norm's mean and variance

    def logits(self, images: Tensor) -> Tensor:
        x = tf.nn.relu(self._conv(images, network.STEM))
        x = tf.nn.max_pool2d(x, 3, 2, "SAME", self._format)
        for block in self._layers.blocks:
            shortcut = self._conv(x, block.shortcut) if block.shortcut else x
            narrow, middle, widen = block.body
            x = tf.nn.relu(self._conv(x, narrow))
            x = tf.nn.relu(self._conv(x, middle))
            x = tf.nn.relu(self._conv(x, widen) + shortcut)
        features = tf.reduce_mean(x, [self._format.index(axis) for axis in "HW"])
        matrix = tf.reshape(next(self._kernels), (self._layers.features, network.CLASSES))
        return tf.nn.bias_add(tf.matmul(features, matrix), next(self._kernels))

    def _conv(self, x: Tensor, conv: Conv) -> Tensor:
        kernel = tf.reshape(next(self._kernels), (conv.size, conv.size, conv.inputs, conv.outputs))
        padding: Any = "SAME"
        if conv.stride > 1 and conv.size > 1:  # where SAME would pad one side more
            padding = [[conv.size // 2 * (axis in "HW")] * 2 for axis in self._format]
        x, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            tf.nn.conv2d(x, kernel, conv.stride, padding, self._format),
            scale=next(self._norms),
            offset=next(self._norms),
            epsilon=network.NORM_EPSILON,
            data_format=self._format,
        )
        self.statistics += [mean, variance]
        return x


def gradient_graph(setup: TrainingSetup) -> Any:
    """Trace (kernels, norms, images, labels) -> (loss, statistics, the two scaled gradients).

    It holds no state and names no device, so it is traced once for all replicas.
    """
    dtype = tf.float16 if setup.precision == "fp16" else tf.float32
    layers = Layers(setup.blocks)

    def gradients(kernels: Tensor, norms: Tensor, images: Tensor, labels: Tensor) -> Any:
        forward = _Forward(layers, tf.cast(kernels, dtype), norms, setup.data_format)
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
