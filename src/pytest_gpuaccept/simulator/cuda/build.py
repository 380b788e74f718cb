"""Builds the simulator's CUDA libraries, and gives the environment in which a command uses them."""

import functools
import os
import re
import sys
from pathlib import Path

from pytest_gpuaccept.installing.packages import installed_cuda_major
from pytest_gpuaccept.simulator import ptx
from pytest_gpuaccept.simulator.compiler import (
    build_library,
    cache_folder,
    cache_key,
    machine_library,
    nvidia_header,
)

FOLDER = Path(__file__).parent


def libraries() -> list[Path]:
    """Build, and return the paths of, the stand-in libraries that go on LD_LIBRARY_PATH."""
    return [_driver(), _link_tap()]


def environment() -> dict[str, str]:
    """Return the environment variables that a command needs to use the CUDA stand-ins.

    The library path is left to the caller.
    """
    # LD_PRELOAD has no way to quote a space or a colon, but it does search the library path.
    tap = str(_link_tap())
    if " " in tap or ":" in tap:
        tap = _link_tap().name
    preloads = [tap, *os.environ.get("LD_PRELOAD", "").replace(":", " ").split()]
    kernels = cache_folder() / "kernels"
    (kernels / "ptx").mkdir(parents=True, exist_ok=True)
    translator = [*sorted(ptx.HEADER_FOLDER.glob("*.py")), *sorted(ptx.HEADER_FOLDER.glob("*.h"))]
    return {
        "LD_PRELOAD": ":".join(dict.fromkeys(preloads)),
        "GPUACCEPT_CUDA_COMPANIONS": "\n".join(map(str, _companions())),
        "GPUACCEPT_CUDA_PYTHON": sys.executable,
        "GPUACCEPT_CUDA_PTX": str(kernels / "ptx"),
        "GPUACCEPT_CUDA_TRANSLATIONS": str(kernels / cache_key(translator, ptx.compiler_flags())),
        # A cubin that numba cached is of use only while its PTX is kept, so they share a folder.
        "NUMBA_CACHE_DIR": str(kernels / "numba"),
    }


@functools.cache
def _driver() -> Path:
    errors = re.findall(r"(CUDA_ERROR_\w+) += \d", nvidia_header("cuda.h").read_text("latin-1"))
    return build_library(
        "libcuda.so.1",
        sorted((FOLDER / "driver").glob("*.c")),
        headers=[nvidia_header("cuda.h"), FOLDER / "cubin.h", ptx.HEADER_FOLDER / "kernel.h"],
        flags=["-Wl,-Bsymbolic", "-ldl", "-DERRORS=" + "".join(f"NAMED({x})" for x in errors)],
        libraries=[machine_library()],
    )


@functools.cache
def _link_tap() -> Path:
    return build_library("libsimulated-link-tap.so", [FOLDER / "link_tap.c"], flags=["-ldl"])


def _companions() -> list[Path]:
    """Build the stand-ins for cuBLAS and NCCL, which the CUDA stand-in loads by their paths."""
    major = installed_cuda_major() or 12
    headers = [nvidia_header("cuda.h"), FOLDER / "driver" / "services.h"]
    linked = [_driver(), machine_library()]
    cublas_lt = build_library(
        f"libcublasLt.so.{major}",
        [FOLDER / "cublas" / name for name in ("lt_calls.c", "product.c")],
        headers=[*headers, ptx.HEADER_FOLDER / "float_formats.h"],
        flags=["-O3", "-fno-trapping-math", *ptx.vector_flags()],
        libraries=linked,
    )
    cublas = build_library(
        f"libcublas.so.{major}",
        [FOLDER / "cublas" / "calls.c"],
        headers=headers,
        flags=[f"-DBUILT_FOR_CUDA={major}"],
        libraries=[cublas_lt, *linked],
    )
    nccl_sources = sorted((FOLDER / "nccl").glob("*.c"))
    nccl = build_library("libnccl.so.2", nccl_sources, headers=headers, libraries=linked)
    return [cublas_lt, cublas, nccl]
