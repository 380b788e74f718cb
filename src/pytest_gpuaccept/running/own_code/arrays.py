"""Moves the arrays of PyTorch, numba and CuPy between a card and the host."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def library_of(value: object) -> str:
    """Return "numpy", "torch", "cupy" or "numba" for such an array, and "" for anything else."""
    for kind in type(value).__mro__:
        library = str(kind.__module__).partition(".")[0]
        if (library, kind.__name__) in _ARRAY_CLASSES:
            return library
    return ""


def is_on_card(value: Any) -> bool:
    library = library_of(value)
    if library == "torch":
        return bool(value.is_cuda)
    return library in ("numba", "cupy")


def to_host(array: Any) -> Any:
    """Copy an array from its card: a tensor to a CPU tensor, and the others to NumPy."""
    library = library_of(array)
    if library == "torch":
        return array.detach().cpu()
    if library == "cupy":
        return array.get()
    return array.copy_to_host()


def copy_on_card(array: Any) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Return the (function, arguments) pair with which pickle sends a GPU array to a worker.

    The array is copied to the host now. Unpickling copies it to the worker's card.
    """
    return _to_card, (library_of(array), to_host(array), getattr(array, "requires_grad", False))


def tensor_of(array: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    """Return a CPU tensor of this dtype and shape that shares a NumPy byte array's memory."""
    import torch

    return torch.from_numpy(array).view(dtype).reshape(shape)


def _to_card(library: str, array: Any, requires_grad: bool) -> object:
    if library == "torch":
        return array.cuda().requires_grad_(requires_grad)
    if library == "cupy":
        return import_module("cupy").asarray(array)
    from numba import cuda

    return cuda.to_device(array)


_ARRAY_CLASSES = {
    ("numpy", "ndarray"),
    ("torch", "Tensor"),
    ("cupy", "ndarray"),
    ("numba", "DeviceNDArray"),
}
