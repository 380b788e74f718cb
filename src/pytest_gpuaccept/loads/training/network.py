"""The layer table of ResNet-50 v1 as tf_cnn_benchmarks builds it, its first weights and its data.

The weights lie end to end in two flat arrays, so that a step's update, its all-reduce and a
comparison of replicas each take a few large kernels instead of hundreds of small ones.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .setup import Precision

Floats = NDArray[np.float32]

CLASSES = 1001
NORM_DECAY = 0.9
NORM_EPSILON = 1e-5
ROW = 64  # every tensor starts on a multiple of this many weights, which keeps it aligned
PADDING = -CLASSES % ROW

_STAGES = ((3, 64, 1), (4, 128, 2), (6, 256, 2), (3, 512, 2))  # blocks, width, first stride
_SEED = 50
_CLASSES_IN_USE = 10


class Conv(NamedTuple):
    """A convolution without bias, followed by a batch norm."""

    inputs: int
    outputs: int
    size: int
    stride: int = 1

    @property
    def fan_in(self) -> int:
        return self.size * self.size * self.inputs


STEM = Conv(3, 64, 7, 2)


class Block(NamedTuple):
    """A ResNet bottleneck block. `shortcut` is None where the input is added unchanged."""

    shortcut: Conv | None
    body: tuple[Conv, Conv, Conv]


def _blocks() -> Iterator[Block]:
    inputs = STEM.outputs
    for count, width, first_stride in _STAGES:
        for stride in (first_stride, *[1] * (count - 1)):
            outputs = 4 * width
            shortcut = Conv(inputs, outputs, 1, stride) if inputs != outputs else None
            # v1 strides in the first 1x1; torchvision's v1.5 does so in the 3x3.
            body = Conv(inputs, width, 1, stride), Conv(width, width, 3), Conv(width, outputs, 1)
            yield Block(shortcut, body)
            inputs = outputs


class Layers:
    """The layers of ResNet-50, cut to its first `blocks` blocks, and the sizes of their weights."""

    def __init__(self, blocks: int) -> None:
        self.blocks = tuple(_blocks())[:blocks]
        self.convs = (STEM, *(conv for x in self.blocks for conv in (x.shortcut, *x.body) if conv))
        self.features = self.convs[-1].outputs
        # Kernels, which decay: each convolution's, the classifier's matrix, its bias, then PADDING.
        filters = (conv.fan_in * conv.outputs for conv in self.convs)
        self.kernel_sizes = (*filters, self.features * CLASSES, CLASSES)
        # Norms, which do not: each batch norm's scale, then its offset.
        self.norm_sizes = tuple(conv.outputs for conv in self.convs for _ in ("scale", "offset"))


def loss_scale(precision: Precision) -> float:
    """Return the loss scale. It is fixed, since a dynamic one skips the first updates."""
    return 128.0 if precision == "fp16" else 1.0


class Weights(NamedTuple):
    """All of the network's weights, as two flat arrays."""

    kernels: Floats
    norms: Floats


def first_weights(layers: Layers) -> Weights:
    """Return seeded weights, with tf_cnn_benchmarks' variance: one over the fan-in."""
    random = np.random.default_rng(_SEED)
    kernels = np.zeros(sum(layers.kernel_sizes) + PADDING, np.float32)
    tensors = np.split(kernels, np.cumsum(layers.kernel_sizes))
    fan_ins = [*(conv.fan_in for conv in layers.convs), layers.features]
    for tensor, fan_in in zip(tensors, fan_ins, strict=False):
        random.random(dtype=np.float32, out=tensor)
        tensor -= 0.5
        tensor *= math.sqrt(12 / fan_in)
    norms = np.repeat(np.tile(np.array([1, 0], np.float32), len(layers.convs)), layers.norm_sizes)
    return Weights(kernels, norms)


def synthetic_batch(size: int, image_px: int, replica: int) -> tuple[Floats, NDArray[np.int64]]:
    """Return seeded NHWC noise and its labels, different for each replica.

    Only a few classes occur, each with a tint of its own. That costs the same to train on as
    pure noise, but a healthy card learns it in a few steps however large the batch is.
    """
    random = np.random.default_rng([_SEED, replica])
    labels = (np.arange(size, dtype=np.int64) + replica) % _CLASSES_IN_USE
    images = random.standard_normal((size, image_px, image_px, 3), np.float32)
    images += tints_of(labels)
    return images, labels


def tints_of(labels: NDArray[np.int64]) -> Floats:
    """Return the colour offset that is added to each image for its class, in NHWC layout."""
    tints = np.random.default_rng(_SEED).standard_normal((_CLASSES_IN_USE, 1, 1, 3), np.float32)
    return tints[labels]


def shares(length: int, replicas: int) -> list[int]:
    """Split a flat array's length into near-equal, aligned parts, one for each replica to sum."""
    rows, spare = divmod(length // ROW, replicas)
    return [ROW * (rows + (replica < spare)) for replica in range(replicas)]
