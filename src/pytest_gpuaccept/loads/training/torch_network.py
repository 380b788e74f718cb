"""ResNet-50 in plain torch.nn, with parameters that are views of the two flat arrays."""

from typing import Any

import torch
from torch import nn

from . import network
from .network import Conv, Layers

Tensor = Any


def views(layers: Layers, kernels: Tensor, norms: Tensor, data_format: str) -> list[Tensor]:
    """Slice the two flat arrays of weights into a view for each parameter of `build`'s module."""
    *filters, matrix, bias, _ = kernels.split([*layers.kernel_sizes, network.PADDING])
    scales_and_offsets = iter(norms.split(layers.norm_sizes))
    tensors = []
    for conv, flat in zip(layers.convs, filters, strict=True):
        if data_format == "NHWC":
            shaped = flat.view(conv.outputs, conv.size, conv.size, conv.inputs).permute(0, 3, 1, 2)
        else:
            shaped = flat.view(conv.outputs, conv.inputs, conv.size, conv.size)
        tensors += [shaped, next(scales_and_offsets), next(scales_and_offsets)]
    return [*tensors, matrix.view(network.CLASSES, layers.features), bias]


def build(layers: Layers, kernels: Tensor, norms: Tensor, data_format: str) -> Any:
    """Return ResNet-50 as a module whose parameters share memory with `kernels` and `norms`."""
    device = kernels.device
    model = nn.Sequential(
        *_conv(network.STEM, device),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, ceil_mode=True),  # TensorFlow's SAME, which pads only the far side
        *(_Bottleneck(block, device) for block in layers.blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(layers.features, network.CLASSES, device="meta"),
    )
    names = [name for name, _ in model.named_parameters()]
    weights = dict(zip(names, views(layers, kernels, norms, data_format), strict=True))
    model.load_state_dict(weights, strict=False, assign=True)
    return model


def _conv(conv: Conv, device: Any) -> list[Any]:
    norm = nn.BatchNorm2d(conv.outputs, network.NORM_EPSILON, 1 - network.NORM_DECAY, device=device)
    norm.num_batches_tracked = None  # a kernel a layer a step, for a count that nothing reads
    return [nn.Conv2d(*conv, padding=conv.size // 2, bias=False, device="meta"), norm]


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, block: network.Block, device: Any) -> None:
        super().__init__()
        shortcut = _conv(block.shortcut, device) if block.shortcut else []
        self.shortcut = nn.Sequential(*shortcut)
        narrow, middle, widen = (_conv(conv, device) for conv in block.body)
        relu = nn.ReLU(inplace=True)
        self.body = nn.Sequential(*narrow, relu, *middle, relu, *widen)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu_(self.body(x).add_(self.shortcut(x)))
