"""Does each card compute at all, and is it the card that it claims to be?"""

import pytest

from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import NOT_CAPTURED
from pytest_gpuaccept.rules import loads
from pytest_gpuaccept.rules.identity import judge_identity
from pytest_gpuaccept.workloads.results import KernelResult

pytestmark = pytest.mark.gpu_tier("gate")


def test_card_runs_a_kernel(gpu, machine):
    """NVML can list a card as healthy on which CUDA will not start."""
    if machine.rig.survey.is_capture:
        gpu.record(*(unmeasured(x, NOT_CAPTURED) for x in ("gpu.responsive", "compute.kernels")))
    elif launch := machine.loads.launches.get(gpu.index):
        result = KernelResult("first", launch.sm_count, launch.wrong, launch.faulty_sms)
        gpu.record(Check(name="gpu.responsive", outcome="pass"), loads.kernel(result))


def test_card_is_what_it_claims(gpu):
    """This follows the kernel, since only CUDA counts the multiprocessors."""
    gpu.record(judge_identity(gpu.card))
