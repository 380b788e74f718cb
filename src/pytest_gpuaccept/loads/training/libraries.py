"""Reads the versions and settings of the loaded NVIDIA libraries, on which exact results depend."""

import ctypes
import os

# Variables with these prefixes can change a library's choice of kernel.
_STEERING = ("CUBLAS", "CUDNN", "NVIDIA_TF32", "CUDA_MPS_ACTIVE", "CUDA_FORCE_PTX")


def steering_variables(*more_prefixes: str) -> list[str]:
    """Return "NAME=value" for each environment variable that can change a kernel choice.

    Those are the ones of cuBLAS and cuDNN, a few of CUDA's, and any that start with
    `more_prefixes`.
    """
    prefixes = (*_STEERING, *more_prefixes)
    return sorted(f"{name}={x}" for name, x in os.environ.items() if name.startswith(prefixes))


def loaded_version(library: str, function: str) -> str | None:
    """Return the version of a shared library that this process has loaded, or None.

    That need not be the one that pip installed.
    """
    try:
        return str(ctypes.CDLL(library, os.RTLD_NOLOAD | os.RTLD_LAZY)[function]())
    except OSError:
        return None
