"""Prepares cards for the loads: claims each one, and runs a first kernel on it."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

from pytest_gpuaccept.installing.packages import installed_cuda_major
from pytest_gpuaccept.loads.compute import KernelResult, Launch
from pytest_gpuaccept.loads.compute.load import FIRST_KERNEL, judge_kernel
from pytest_gpuaccept.loads.compute.sharing import SharedKernel
from pytest_gpuaccept.loads.protocols import RunView
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.check import Check, Tier
from pytest_gpuaccept.record.entries import Event, Software
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.rules import driver
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.recorder import Recorder

if TYPE_CHECKING:
    from .runner import Runner


class Admission:
    """Prepares cards for loads: claims each, and tests it with a small first kernel."""

    def __init__(
        self,
        runner: Runner,
        view: RunView,
        rig: Rig,
        recorder: Recorder,
        deadlines: Deadlines,
        last_tier: Tier,
    ) -> None:
        self._runner, self._view, self._rig = runner, view, rig
        self._recorder, self._deadlines = recorder, deadlines
        self._last_tier = last_tier

    def admit(self, duts: list[Dut], *, for_test: bool) -> None:
        """Claim these cards, and run the first test kernel on those that no one else is using.

        A card that cannot run it is set aside. With `for_test`, that happens only if its check
        fails: where our own software is what cannot run, a user's code may still use the card.
        """
        if not duts:
            return
        rig = self._rig
        version = driver.serves_libraries(rig.driver, installed_cuda_major())
        if self._recorder.spec.apply(version).outcome == "fail":
            rig.set_all_aside(version)
        rig.before_claim(duts)
        in_parallel(rig.claim, [x for x in duts if x.is_loadable])
        free = [x for x in duts if x.is_loadable]
        kernel = SharedKernel(self._view, list(free), self._last_tier)
        self._runner.at_once(FIRST_KERNEL.name, partial(self._launch, kernel, for_test), free)
        rig.write_inventory()

    def _launch(self, kernel: SharedKernel, for_test: bool, dut: Dut) -> None:
        """Start CUDA on the card, run the first test kernel, and record the result.

        Each step has its own timeout. The card is then ready for loads, or is set aside if it could
        not run the kernel. See `admit` for `for_test`.
        """
        launches: list[Launch] = []
        started = kernel.start(dut)
        trouble: Check | None
        if isinstance(started, Check):
            trouble = started
        else:
            compiled, role = started
            job = dataclasses.replace(
                FIRST_KERNEL, role=role, timeout_s=self._deadlines.first_kernel_s
            )
            trouble = self._runner.run([dut], job, (compiled,), launches.append)
        if trouble:
            if not for_test or trouble.outcome == "fail":
                self._rig.set_aside(dut, trouble.seen)
            return
        launch, card = launches[0], dut.card
        if launch.uuid not in (dut.cuda_id, card.uuid) and not known(card.mig_enabled):
            self._rig.set_aside(dut, f"CUDA opened {launch.uuid} in its place")
        else:
            dut.admit(launch)
            self._recorder.write_once(Event(what="first-kernel"))
            self._recorder.write(Software(versions=launch.versions))
        result = KernelResult("first", launch.sm_count, launch.wrong, launch.faulty_sms)
        self._rig.record(Check(name="gpu.responsive", outcome="pass"), dut)
        self._rig.record(judge_kernel(result), dut)
