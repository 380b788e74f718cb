"""Does each card report itself healthy? These checks are also repeated all through a soak."""

import pytest

pytestmark = pytest.mark.gpu_tier("gate")


def test_card_needs_no_reset(gpu):
    gpu.check(
        "gpu.recovery",
        gpu.state.recovery_action,
        equals="None",
        origin="the driver's recovery action",
    )


def test_inforom_is_intact(gpu):
    gpu.check("gpu.inforom", gpu.state.inforom_valid, equals=True, origin="the driver's validation")


def test_vgpu_is_licensed(gpu):
    """A virtual GPU must hold a licence.

    Without one it slows down after about 20 minutes, which a short run would miss.
    """
    gpu.check("gpu.licence", gpu.state.licensed, equals=True, origin="the driver")


def test_fabric_is_ready(gpu):
    gpu.check("fabric.ready")


def test_pcie_link_has_all_its_lanes(gpu):
    gpu.check("pcie.width")


def test_pcie_link_has_not_been_replaying(gpu):
    gpu.check("pcie.replays")


def test_nvlinks_are_up(gpu):
    gpu.check("nvlink.active")


def test_ecc_is_on_where_it_should_be(gpu):
    gpu.check("ecc.enabled")


def test_memory_has_no_uncorrected_errors(gpu):
    gpu.check("ecc.uncorrected")
    gpu.check("ecc.sram")


def test_memory_can_still_mend_itself(gpu):
    gpu.check("memory.remap")
    gpu.check("memory.retired")


def test_card_gets_its_power(gpu):
    gpu.check("power.limit")
    gpu.check("throttle.hardware")


def test_a_captured_card_keeps_its_clocks(gpu):
    """Judge the clocks of a card that is known only from saved output, such as nvidia-smi's.

    The clocks of a card in this machine are judged under load instead, in the soak.
    """
    gpu.check("throttle.clocks")


def test_a_captured_card_can_read_its_fan(gpu):
    """Judge the fan of a card that is known only from saved output, such as nvidia-smi's.

    The fan of a card in this machine is judged when the card is hot instead, in the soak.
    """
    gpu.check("thermal.fan")


def test_card_is_not_hot_already(gpu):
    gpu.check("thermal.core")
    gpu.check("thermal.memory")
    gpu.check("throttle.thermal")


def test_card_has_logged_no_fatal_xid(gpu):
    gpu.check("kernel.xid")


def test_machine_has_logged_no_fault(machine):
    """The host's logs and counters must show no fault, apart from those of the listed cards.

    This covers the host's memory and CPUs, NVSwitches, and cards that are no longer listed.
    """
    machine.check("kernel.xid")
    machine.check("host.errors")


def test_network_ports_are_sound(machine):
    """InfiniBand and RoCE ports must pass the checks of their link, errors and firmware.

    Management ports, and those with no cable, are left out.
    """
    machine.check("network.link")
    machine.check("network.errors")
    machine.check("network.firmware")
