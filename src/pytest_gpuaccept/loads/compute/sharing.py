"""Compiles the first kernel once for each compute capability, and shares it among those cards."""

from __future__ import annotations

import threading
from dataclasses import replace

from pytest_gpuaccept.loads.job import KERNELS, WITHOUT_COMPILER, Job, Role
from pytest_gpuaccept.loads.protocols import DutView, RunView
from pytest_gpuaccept.record.check import Check, Tier
from pytest_gpuaccept.record.reading import known

from . import CompiledKernel, compile_first_kernel, import_compiler, open_card

_CHECKS = ("compute.kernels",)
_IMPORT = Job("Starting CUDA", import_compiler, _CHECKS, start_s=0, may_start_in_s=60)
_OPEN = Job("Starting CUDA", open_card, _CHECKS, timeout_s=120, start_s=0, may_start_in_s=60)
_COMPILE = Job(
    _OPEN.name, compile_first_kernel, _CHECKS, timeout_s=120, start_s=0, may_start_in_s=60
)
_LONGEST_WAIT_S = 6.0  # for CUDA to start on another card; the gate has time to compile after it


class _CompileStages:
    """Threading events for one card's progress: numba imported, CUDA started, kernel compiled.

    A failure sets them all, so that no other card waits for this one.
    """

    def __init__(self) -> None:
        self.imported = threading.Event()
        self.opened = threading.Event()
        self.finished = threading.Event()

    def wait(self) -> None:
        """Block another card's thread until this card has compiled the kernel that they share.

        Return early if CUDA is slow to start on this card, so that the other can compile for
        itself. Importing and compiling have no timeout here: they would be no quicker for the
        other.
        """
        self.imported.wait()
        if self.opened.wait(_LONGEST_WAIT_S):
            self.finished.wait()


class SharedKernel:
    """Starts CUDA on several cards, and gives each the compiled first kernel.

    Call `start` for all of them in parallel. A failure on one card does not hold up the others.
    """

    def __init__(self, runner: RunView, duts: list[DutView], last_tier: Tier) -> None:
        self._runner, self._last_tier = runner, last_tier
        self._compilers = {known(x.card.capability): x for x in reversed(duts)}
        self._progress = {dut: _CompileStages() for dut in duts}
        self._compiled: dict[tuple[int, int], CompiledKernel] = {}

    def start(self, dut: DutView) -> tuple[CompiledKernel, Role] | Check:
        """Start CUDA on the card, and get the first kernel compiled for its compute capability.

        Return that kernel and the kind of worker in which CUDA was started, or a check that says
        what went wrong.
        """
        compiler = self._compilers[known(dut.card.capability)]
        if compiler is dut:
            return self._compile(dut)
        role = KERNELS  # later loads need numba anyway
        if self._last_tier == "gate":
            role = WITHOUT_COMPILER
        capabilities: list[tuple[int, int]] = []
        trouble = self._runner.run([dut], replace(_OPEN, role=role), (), capabilities.append)
        if trouble:
            return trouble
        self._progress[compiler].wait()
        if capabilities[0] in self._compiled:  # by CUDA's word, since NVML's may be absent
            return self._compiled[capabilities[0]], role
        return self._compile(dut)

    def _compile(self, dut: DutView) -> tuple[CompiledKernel, Role] | Check:
        results: list[CompiledKernel] = []
        run, progress = self._runner.run, self._progress[dut]
        try:
            trouble = run([dut], _IMPORT)
            progress.imported.set()
            trouble = trouble or run([dut], _OPEN)
            progress.opened.set()
            trouble = trouble or run([dut], _COMPILE, (), results.append)
            if trouble:
                return trouble
            self._compiled[results[0].capability] = results[0]
            return results[0], KERNELS
        finally:
            for stage in (progress.imported, progress.opened, progress.finished):
                stage.set()
