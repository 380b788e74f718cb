"""`gpuaccept hardware-check`: tests that a user's arrays land on the test's card.

The step `direct-launch` runs them.
"""

from importlib import import_module
from typing import Any

import pytest

from pytest_gpuaccept import Gpu
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.running.own_code.allocations import AllocationWatch
from pytest_gpuaccept.running.own_code.driver import StartedCuda
from pytest_gpuaccept.selfcheck.torch_peers import lack_of_peer


@pytest.fixture(params=["numba.cuda", "torch", "cupy"])
def library(request: pytest.FixtureRequest) -> Any:
    if request.param != "numba.cuda" and is_simulation():
        pytest.skip("it cannot use a simulated card")
    if request.param == "torch" and lack_of_peer("torch", "cuda"):
        pytest.skip("PyTorch cannot use this card")
    return pytest.importorskip(request.param, exc_type=ImportError)


def _device_of_new_array(library: Any) -> int:
    """Make an array without naming a device, and return the CUDA ordinal of its card."""
    if library.__name__ == "torch":
        return int((library.ones(8, device="cuda") + 1).device.index)
    if library.__name__ == "cupy":
        return int(library.empty(8).device.id)
    library.to_device(import_module("numpy").ones(8))
    return int(library.get_current_device().id)


def test_lands_on_its_card(library: Any, gpu: Gpu) -> None:
    with AllocationWatch() as watch:
        device = _device_of_new_array(library)
        assert watch.devices() == {device}, "AllocationWatch did not report just the array's card"
    cuda = StartedCuda.find()
    assert cuda is not None
    assert cuda.uuids()[device] in str(gpu.dut.cuda_id)
