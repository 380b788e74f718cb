"""Finds and loads NVIDIA's C libraries, such as cuBLAS and NCCL, from a wheel or a toolkit."""

import ctypes
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any

from cuda import pathfinder

from .device import CUDA_MAJOR

Signatures = Mapping[str, tuple[Any, tuple[Any, ...]]]  # name: (result, parameters)


def load(name: str, soname: str, signatures: Signatures) -> ctypes.CDLL | None:
    """Load a library through ctypes with these signatures. Return None if it is not installed."""
    try:
        path = _matching_path(name, soname)
    except pathfinder.DynamicLibNotFoundError:
        return None
    return declared(ctypes.CDLL(path), signatures)


def declared(library: ctypes.CDLL, signatures: Signatures) -> ctypes.CDLL:
    """Set the ctypes result and parameter types of the library's functions, and return it."""
    for function, (result, parameters) in signatures.items():
        getattr(library, function).restype = result
        getattr(library, function).argtypes = parameters
    return library


def wheel_name(name: str) -> str:
    """Return the library's package name on PyPI, for the CUDA version in use."""
    if CUDA_MAJOR < 13 or name == "nccl":
        return f"nvidia-{name}-cu{CUDA_MAJOR}"
    return f"nvidia-{name}"


def _matching_path(name: str, soname: str) -> str:
    """Return the library's path, preferring the CUDA major version that our kernels use.

    cuda-pathfinder alone takes the newest that it finds.
    """
    found = str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    if soname in found:
        return found
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(wheel_name(name)) or ():
            if file.name == soname:
                return str(file.locate())
    return found
