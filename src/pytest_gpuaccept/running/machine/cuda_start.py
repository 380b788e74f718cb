"""Checks that CUDA initialises, which NVML cannot show, without making a context on any card."""

from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.probes import cuda_devices
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.running.jobs.blame import MACHINE_ERRORS, cuda_error, record_all
from pytest_gpuaccept.running.processes.worker import Worker, WorkerError
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

from .rig import Rig

# With an empty path, CUDA neither starts an MPS server nor joins one that a job is using.
_WITHOUT_MPS = {"CUDA_MPS_PIPE_DIRECTORY": ""}


def start_worker(workers: Workers) -> Worker:
    """Start the worker process in which `judge_cuda_start` will initialise CUDA.

    Call this early, so that the worker's Python starts while other checks run.
    """
    return workers.start("cuda-start", _WITHOUT_MPS)


def judge_cuda_start(rig: Rig, recorder: Recorder, worker: Worker, timeout_s: float) -> None:
    """Initialise CUDA in the worker, and record nothing if that succeeds.

    An error in the machine's set-up, such as a driver mismatch, or a worker that gives no answer,
    is recorded as a check. Any other error is only a note.
    """
    cuda_ids = [dut.cuda_id for dut in rig.answering if dut.cuda_id]
    if not cuda_ids:
        return
    try:
        code = worker.call(cuda_devices.start_result, cuda_ids, timeout_s=timeout_s)
    except WorkerError as error:  # a hung driver and a slow host look alike
        seen = f"Starting CUDA's driver gave {error}"
        rig.record(Check(name="driver.loaded", outcome="not-run", seen=seen), None)
        return
    if code in MACHINE_ERRORS:
        # These words are shown only for the fabric's error. The others have their own.
        refusal = CudaError("CUDA cannot start until the NVSwitch fabric is ready", code)
        check = cuda_error(refusal, "driver.loaded")
        record_all(rig, rig.answering, check)
    elif code:  # it may come from this user's rights, or from a job that holds the cards
        recorder.note(f"CUDA did not start (error {code}). --gpu-tier=gate can tell why")
