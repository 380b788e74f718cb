"""Checks the results of our own CUDA kernels against the CPU's.

The kernels that fill and verify buffers for the other loads must also detect one bit that is
flipped on purpose. The project's tests compile every kernel for sm_60 to sm_121 and, from sm_75 on,
check that its machine code holds the instructions that it is meant to exercise.
"""

from collections.abc import Generator

from msgspec import Struct

from pytest_gpuaccept.loads.job import CudaTask


class Launch(Struct, frozen=True):
    """A card's properties as CUDA reports them, and the result of the first kernel run on it."""

    uuid: str
    capability: tuple[int, int]
    sm_count: int
    total_mib: int
    free_mib: int
    integrated: bool  # its memory is the host's
    wrong: int
    versions: dict[str, str]
    faulty_sms: tuple[int, ...] = ()


class CompiledKernel(Struct, frozen=True):
    """The first kernel's machine code, which is passed between workers and never saved."""

    capability: tuple[int, int]
    name: str
    cubin: bytes
    expected: bytes  # the CPU's result for each thread of a block, in 64-bit words
    versions: dict[str, str]


class KernelResult(Struct, frozen=True):
    """How many of one kernel's results were compared with the CPU's, and how many were wrong."""

    kernel: str
    elements: int
    wrong: int
    faulty_sms: tuple[int, ...] = ()
    detail: str = ""
    missed_sms: int = 0  # multiprocessors that the test for them could not reach


import_compiler = CudaTask[None]("compute.compiling:warm_up")
compile_first_kernel = CudaTask[CompiledKernel]("compute.compiling:compile_scramble")
open_card = CudaTask[tuple[int, int]]("compute.multiprocessors:open_card")
first_kernel = CudaTask[Launch]("compute.multiprocessors:first_kernel")
check_kernels = CudaTask[Generator[KernelResult, None, None]]("compute.arithmetic:check_kernels")
