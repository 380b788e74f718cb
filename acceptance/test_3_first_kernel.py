"""Does each card compute at all, and is it the card that it claims to be?"""

import pytest

pytestmark = pytest.mark.gpu_tier("gate")


def test_card_runs_a_kernel(gpu):
    """The card must run a CUDA kernel in time, and get its result right.

    CUDA may fail to start on a card that NVML lists as healthy.
    """
    gpu.check("gpu.responsive")
    gpu.check("compute.kernels")


def test_card_is_what_it_claims(gpu):
    """The card's PCI id, compute capability and SM count must match its model name.

    This comes after the first kernel, because only CUDA can count the SMs.
    """
    gpu.check("gpu.identity")
