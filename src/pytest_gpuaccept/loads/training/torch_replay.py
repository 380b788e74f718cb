"""Checksums of PyTorch tensors, and the library versions, for verifying repeated training."""

import platform
from collections.abc import Iterable
from typing import Any

import torch

from .libraries import loaded_version, steering_variables
from .replay import Sums, table_shape
from .results import ChecksumStage
from .torch_network import Tensor

# Variables with these prefixes can change PyTorch's choice of kernel.
_STEERING = ("DISABLE_ADDMM", "TORCH_CUDNN", "TORCH_CUBLAS", "TORCH_BLAS", "TORCH_ALLOW_TF32")


def table_sums(tensors: Iterable[Tensor]) -> Tensor:
    """Queue a checksum of the tensors: the row and column sums of their bits as 64-bit integers.

    Integer sums wrap, and are the same in any order.
    """
    parts = []
    for tensor in tensors:
        words = tensor.detach().reshape(-1).view(torch.int64)  # a narrower type would be copied
        rows, columns = table_shape(len(words))
        table = words[: rows * columns].view(rows, columns)
        parts += [table.sum(0), table.sum(1), words[rows * columns :]]
    return torch.cat(parts)


class PendingSums:
    """Queued checksums, which stay on the cards until `take` copies them to the host."""

    def __init__(self) -> None:
        self._started: list[tuple[ChecksumStage, list[Tensor]]] = []

    def start(self, stage: ChecksumStage, each_replicas: Iterable[Iterable[Tensor]]) -> None:
        self._started.append((stage, list(map(table_sums, each_replicas))))

    def take(self) -> list[Sums]:
        started, self._started = self._started, []
        return [(stage, [sums.cpu().numpy() for sums in each]) for stage, each in started]


def conditions_on(device: Any) -> str:
    """Describe the CPU or GPU and the library versions, on which exact results depend.

    Call it after a training step, when the libraries have been loaded.
    """
    words = [f"torch {torch.__version__} on {platform.machine()}"]
    if device.type == "cpu":
        instructions = torch.backends.cpu.get_cpu_capability()
        return "; ".join([*words, f"{torch.get_num_threads()} threads of {instructions}"])
    card = torch.cuda.get_device_properties(device)
    words += [f"{card.multi_processor_count} SMs", f"cuDNN {torch.backends.cudnn.version()}"]
    cublas = f"libcublasLt.so.{torch.version.cuda.partition('.')[0]}"
    words += [f"cuBLAS {loaded_version(cublas, 'cublasLtGetVersion') or 'linked into PyTorch'}"]
    return "; ".join([*words, *steering_variables(*_STEERING)])
