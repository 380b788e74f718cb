"""The all-reduce of TensorFlow's replicas: every device ends with the sum of all their tensors."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from . import network
from .failures import without_nccl
from .tensorflow_network import Tensor

SumFunction = Callable[[Sequence[str], Sequence[Tensor]], list[Tensor]]


def choose_all_reduce(
    devices: Sequence[str], trial: Sequence[Tensor], notes: list[str], *, tries_nccl: bool
) -> SumFunction:
    """Return the all-reduce to use: NCCL's if it works on `trial`, and otherwise copies."""
    if len(devices) == 1:
        return lambda _, tensors: list(tensors)
    if tries_nccl and "GPU" in devices[0]:
        try:
            tf.function(lambda: _first_values_by_nccl(devices, trial), autograph=False)()
            return sum_with_nccl
        except tf.errors.OpError as error:
            notes.append(without_nccl(error))
    return sum_with_copies


def _first_values_by_nccl(devices: Sequence[str], tensors: Sequence[Tensor]) -> list[Tensor]:
    """Try NCCL's all-reduce. Return only each sum's first value, to spare card 0's memory."""
    return on_each(devices, lambda mine: mine[0], sum_with_nccl(devices, tensors))


def sum_with_nccl(devices: Sequence[str], tensors: Sequence[Tensor]) -> list[Tensor]:
    """All-reduce the tensors with NCCL. Call it inside a tf.function."""
    shared = {"reduction": "sum", "num_devices": len(devices), "shared_name": uuid.uuid4().hex}
    return on_each(devices, lambda mine: tf.raw_ops.NcclAllReduce(input=mine, **shared), tensors)


def sum_with_copies(devices: Sequence[str], tensors: Sequence[Tensor]) -> list[Tensor]:
    """All-reduce without NCCL: each device sums one slice, and then fetches the other slices."""
    sizes = network.shares(tensors[0].shape[0], len(devices))
    parts = on_each(devices, lambda mine: tf.split(mine, sizes), tensors)
    sums = on_each(devices, tf.add_n, list(zip(*parts, strict=True)))
    return on_each(devices, lambda: tf.concat(sums, 0))


def on_each(devices: Sequence[str], action: Callable[..., Any], *each: Sequence[Any]) -> list[Any]:
    """Like `map`, with each call placed on its device."""
    results = []
    for device, *arguments in zip(devices, *each, strict=True):
        with tf.device(device):
            results.append(action(*arguments))
    return results
