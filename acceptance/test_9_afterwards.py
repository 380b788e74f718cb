"""Is the machine as healthy after its load as before?

The quick health checks with which the run began (the gate tier) are made again.
"""

import pytest

pytestmark = pytest.mark.parametrize(
    "tier", [pytest.param(tier, marks=pytest.mark.gpu_tier(tier)) for tier in ("standard", "soak")]
)


def test_driver_still_answers(machine, tier):
    machine.check("driver.loaded")
    machine.check("kernel.xid")
    machine.check("host.errors")


def test_network_ports_stayed_up_and_clean(machine, tier):
    machine.check("network.link")
    machine.check("network.errors")


def test_card_still_answers(gpu, tier):
    gpu.check("gpu.reachable")
    gpu.check("gpu.responsive")
    gpu.check("gpu.recovery")
    gpu.check("gpu.inforom")
    gpu.check("gpu.licence")
    gpu.check("kernel.xid")


def test_links_are_still_up_and_clean(gpu, tier):
    gpu.check("fabric.ready")
    gpu.check("nvlink.active")
    gpu.check("pcie.width")
    gpu.check("pcie.replays")
    gpu.check("pcie.aer")


def test_memory_is_still_healthy(gpu, tier):
    gpu.check("ecc.uncorrected")
    gpu.check("ecc.sram")
    gpu.check("memory.remap")
    gpu.check("memory.retired")


def test_card_is_still_powered_and_cool(gpu, tier):
    gpu.check("power.limit")
    gpu.check("throttle.hardware")
    gpu.check("thermal.core")
    gpu.check("thermal.memory")
    gpu.check("throttle.thermal")
