"""`gpuaccept hardware-check`: times our loads' work in plain, unchecked PyTorch, to compare."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_gpuaccept.loads.products import Precision
from pytest_gpuaccept.loads.products.operands import encoded, random_operands
from pytest_gpuaccept.loads.training.setup import TrainingSetup, torch_lacks_cuda

_NO_CUDA = "PyTorch cannot use this card"


def lack_of_peer(package: str, device: str) -> str:
    """Return why torch or torchvision cannot run on `device` ("cuda" or "cpu"), or "" if it can."""
    if device == "cuda" and torch_lacks_cuda():  # known without the seconds that an import takes
        return _NO_CUDA
    try:
        importlib.import_module(package)
    except Exception as error:  # a torchvision that does not match its torch raises RuntimeError
        return f"{package} cannot be imported ({error})"
    import torch

    if device == "cpu" or torch.cuda.is_available():
        return ""
    return _NO_CUDA


def _calls_per_s(work: Callable[[], Any], device: str, seconds: float, warm_up: int = 3) -> float:
    """Return how many times a second the work runs, synchronizing only after the last call."""
    import torch

    def timed(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            work()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - started

    timed(warm_up)
    calls = max(1, round(seconds * warm_up / timed(warm_up)))
    return calls / timed(calls)


def matmul_tflops(
    device: str, precision: Precision, side: int, depth: int, seconds: float
) -> float:
    """Time `torch.matmul` on the burn's own operands, in fp16 or fp32.

    A card at its power limit multiplies those about 3% slower than normally distributed ones.
    """
    import torch

    operands = random_operands(precision, side, depth)
    rows = torch.from_numpy(np.arange(side) % len(operands.a)).to(device)
    a, b = (
        torch.from_numpy(encoded(distinct, precision)).to(device)[rows]
        for distinct in (operands.a, operands.b)
    )
    out = a.new_empty(side, side)
    rate = _calls_per_s(lambda: torch.matmul(a, b.T, out=out), device, seconds)
    return rate * 2 * side**2 * depth / 1e12


def pinned_copy_gbps(device: str, size: int, seconds: float) -> tuple[float, float]:
    """Time copies of pinned memory to the device, and from it."""
    import torch

    host = torch.ones(size, dtype=torch.uint8, pin_memory=device != "cpu")
    card = torch.ones(size, dtype=torch.uint8, device=device)
    to_card = _calls_per_s(lambda: card.copy_(host, non_blocking=True), device, seconds / 2)
    from_card = _calls_per_s(lambda: host.copy_(card, non_blocking=True), device, seconds / 2)
    return to_card * size / 1e9, from_card * size / 1e9


def torchvision_images_per_s(setup: TrainingSetup, seconds: float) -> float:
    """Time torchvision's ResNet-50, channels-last, with AMP where the setup is fp16."""
    import torch

    device, warm_up = "cpu", 1
    if setup.device == "gpu":
        device, warm_up = "cuda", 5
    mixed = setup.precision == "fp16"
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
    model = importlib.import_module("torchvision").models.resnet50()
    model.to(device, memory_format=torch.channels_last)
    images = torch.randn(setup.batch_size, 3, setup.image_px, setup.image_px, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (setup.batch_size,), device=device)
    optimizer = torch.optim.SGD(
        model.parameters(),
        setup.learning_rate,
        setup.momentum,
        weight_decay=setup.weight_decay,
        nesterov=True,
    )
    scaler = torch.amp.GradScaler(device, enabled=mixed)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=mixed):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return setup.batch_size * _calls_per_s(step, device, seconds, warm_up)
