"""Turns a job's error into a check, and decides which card it counts against."""

from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.loads.errors import CudaError, SoftwareError
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.machine.reader import why_no_answer
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.worker import WorkerError, WorkerTimeout
from pytest_gpuaccept.running.recorder import Recorder

SUSPENDED = Check(
    name="",
    outcome="not-run",
    seen="The machine was suspended, which can erase a card's memory",
    advice="Turn sleep off, and run again.",
    cause="set-up",
)
# After one of these, a CUDA error on the same card is no news.
_EXPLAINS_AN_ERROR = {"fabric.ready", "gpu.licence", "gpu.recovery"}
# CUresult values that speak of the machine's set-up, not of the work that met them.
_NO_DEVICE, _OUT_OF_MEMORY, _UNAVAILABLE = 100, 2, 46
_TOO_MANY_PEERS, _NOT_PERMITTED, _NOT_SUPPORTED = 711, 800, 801
_FABRIC_NOT_READY, _DRIVER_MISMATCH, _NO_FORWARD_COMPATIBILITY = 802, 803, 804
MACHINE_ERRORS = (_FABRIC_NOT_READY, _DRIVER_MISMATCH, _NO_FORWARD_COMPATIBILITY)


def record_error(
    rig: Rig, recorder: Recorder, duts: list[Dut], job: Job[Any], check: Check
) -> None:
    """Record a failed job's check, unless the run is ending or one of its cards is out of use.

    A card that is lost or set aside has its own finding, which explains the failure.
    """
    if rig.closing.is_set():
        return
    for dut in duts:
        rig.refresh(dut, max_age_s=0)
    if all(dut.is_loadable for dut in duts):  # else that is the cause
        _record(rig, recorder, duts, job, check)


def record_all(rig: Rig, duts: list[Dut], check: Check) -> None:
    """Record a check for each of these cards, or only once if it is a check of the machine."""
    if CATALOGUE[check.name].per != "gpu":
        rig.record(check, None)
        return
    for dut in duts:
        rig.record(check, dut)


def cuda_error(error: CudaError, name: str) -> Check:
    """Turn a CUDA error into a check called `name`, which fails or is not-run by the error's code.

    A fabric that is not ready fails `fabric.ready` instead, and a driver mismatch `driver.loaded`.
    """
    if error.code == _FABRIC_NOT_READY:
        return Check(name="fabric.ready", outcome="fail", seen=f"CUDA error 802: {error}")
    if error.code in (_DRIVER_MISMATCH, _NO_FORWARD_COMPATIBILITY):
        advice = "Reboot after a driver upgrade. In a container, remove its cuda-compat libraries."
        seen = f"CUDA error {error.code}: the CUDA library does not match the kernel's driver"
        return Check(name="driver.loaded", outcome="fail", seen=seen, advice=advice)
    if error.code in (_NO_DEVICE, _OUT_OF_MEMORY, _UNAVAILABLE):
        advice = "Look for another process that holds the card, and at its compute mode."
        return Check(name=name, outcome="not-run", seen=str(error), advice=advice)
    if error.code in (_TOO_MANY_PEERS, _NOT_PERMITTED, _NOT_SUPPORTED):
        return Check(name=name, outcome="not-run", seen=str(error), cause="set-up")
    return Check(name=name, outcome="fail", seen=str(error))


def check_for(job: Job[Any], error: Exception | None, cards: int, *, begun: bool) -> Check:
    """Turn a failed job's error into a check that either fails or did not run.

    `error` is None if the machine was suspended during the job. `cards` is how many cards the job
    used, and `begun` says whether it had yielded a result.
    """
    name = job.checks[0]
    if error is None:
        return replace(SUSPENDED, name=name)
    if isinstance(error, CudaError):
        return cuda_error(error, name)
    if isinstance(error, WorkerError):
        why = why_no_answer(error, job.name)
        slow = isinstance(error, WorkerTimeout) and error.waited_s < job.may_start_in_s
        if why.why == "stuck" and job.hang_advice:
            advice = job.hang_advice
            return Check(name=name, outcome="not-run", seen=str(why), advice=advice, cause="set-up")
        if why.why == "stuck" and (begun or not slow):
            if cards <= 1:
                name = "gpu.responsive"
            return Check(name=name, outcome="fail", seen=str(why))
        return Check(name=name, outcome="not-run", seen=str(why), cause="software")
    seen = f"{job.name} raised {error!r}"
    if isinstance(error, SoftwareError):
        seen = str(error)
    return Check(name=name, outcome="not-run", seen=seen, cause="software")


def _record(rig: Rig, recorder: Recorder, duts: list[Dut], job: Job[Any], check: Check) -> None:
    causes = _EXPLAINS_AN_ERROR & {x for card in duts for x in recorder.failed(card.index)}
    if check.name == "driver.loaded":
        rig.set_all_aside(check)
    elif causes and len(duts) == 1:
        rig.set_aside(duts[0], f"It failed {min(causes)}, and then: {check.seen}")
    elif check.name not in job.checks:
        for dut in duts:
            rig.record(check, dut)
            rig.set_aside(dut, check.seen)
    else:
        if check.outcome == "fail":
            subject = duts[0] if len(duts) == 1 else None
            rig.record(check, subject)
        for name in job.checks:
            record_all(rig, duts, replace(check, name=name, outcome="not-run"))
