"""Runs a first kernel on each card before any other load, and checks kernels against the CPU."""

from __future__ import annotations

import itertools

from pytest_gpuaccept.loads.base import Load
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.speeds import no_work
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import NOT_CAPTURED

from . import KernelResult, check_kernels, first_kernel

_CHECKS = ("compute.kernels",)
FIRST_KERNEL = Job("The first kernel", first_kernel, _CHECKS, start_s=0)
_KERNELS = Job[KernelResult]("Kernels against the CPU", check_kernels, _CHECKS, timeout_s=180)


class FirstKernel(Load):
    """Runs one kernel on each card: NVML can list a card as healthy on which CUDA won't start."""

    checks = ("gpu.responsive", *_CHECKS)
    tier = "gate"

    def measure(self) -> None:
        if self.machine.is_capture:
            for dut, name in itertools.product(self.machine.answering, self.checks):
                self.runner.record(unmeasured(name, NOT_CAPTURED), dut)
        else:
            self.runner.admit_cards()


class Kernels(Load):
    """Runs our own CUDA kernels on each card, and compares their results with the CPU's."""

    checks = _CHECKS

    def measure(self) -> None:
        for dut, results in self.runner.each(_KERNELS).items():
            for result in results:
                self.runner.record(judge_kernel(result), dut)


def judge_kernel(result: KernelResult) -> Check:
    """Return the `compute.kernels` check for one kernel's result."""
    name = "compute.kernels"
    if not result.elements and not result.wrong:
        return no_work(name)
    if result.missed_sms and not result.wrong:
        seen = f"{result.missed_sms} multiprocessors could not be reached, so were not tested"
        advice = "Stop whatever partitions the card, such as an MPS server, and run again."
        return Check(name=name, outcome="not-run", seen=seen, advice=advice, cause="set-up")
    seen = f"The {result.kernel} kernel computed wrongly"
    if result.faulty_sms:
        seen += f" on multiprocessor {', '.join(map(str, result.faulty_sms))}"
    seen += f". {result.detail}"
    return none_wrong(name, result.wrong, seen)


def none_wrong(name: str, wrong: int, if_wrong: str) -> Check:
    """Return a check that passes only if no result differed from the CPU's."""
    limit = Limit(at_most=0, origin="CPU reference")
    seen = if_wrong.strip() if wrong else ""
    return judge(name, wrong, limit, unit="wrong results", seen=seen)
