"""Turns the PTX that NVIDIA's compiler made into C, so that real kernels run on the CPU.

A library that is preloaded in front of NVIDIA's linker keeps each kernel's optimised PTX. Its C is
compiled once and cached. An unknown instruction is named on stderr, and the kernel fails to load
with error 218. Threads take turns only at barriers and warp instructions.
"""

from pathlib import Path

HEADER_FOLDER = Path(__file__).parent


def compiler_flags() -> list[str]:
    """Return the kernels' flags: integers wrap, pointers may alias, and no sums are fused."""
    exact = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"]
    return ["-std=gnu11", "-O2", "-fPIC", "-shared", *exact, *vector_flags(), "-lm"]


def vector_flags() -> list[str]:
    """Return the flags for AVX2 and FMA, if this CPU has them. They are part of a cache's key."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    if {"avx2", "fma"} <= features:
        return ["-mavx2", "-mfma"]
    return []
