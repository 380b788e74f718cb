"""Turns the PTX that NVIDIA's compiler made into C, so that real kernels run on the CPU."""

from pathlib import Path

HEADER_FOLDER = Path(__file__).parent


def compiler_flags() -> list[str]:
    """For translated kernels: integers wrap, memory has no type, and no two sums are fused."""
    exact = ["-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"]
    return ["-std=gnu11", "-O2", "-fPIC", "-shared", *exact, *vector_flags(), "-lm"]


def vector_flags() -> list[str]:
    """x86 has fused multiply-add only as an option. Flags are part of each cache's key."""
    features = set(Path("/proc/cpuinfo").read_text().split())
    return ["-mavx2", "-mfma"] if {"avx2", "fma"} <= features else []
