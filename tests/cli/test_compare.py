import pytest
from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.record.reading import Absent


@pytest.fixture
def compare(tmp_path, capsys):
    def sections(before, after):
        a, b = before.finish().write(tmp_path / "a"), after.finish().write(tmp_path / "b")
        assert main(["compare", str(a), str(b)]) == 0
        blocks = [block.splitlines() for block in capsys.readouterr().out.split("\n\n")[1:]]
        return {head.split(" (")[0]: [line.strip() for line in rest] for head, *rest in blocks}

    return sections


def test_noise_is_no_change(compare):
    changes = compare(MadeUpRun().measure(), MadeUpRun().measure(0.99))
    assert changes == {name: ["no change"] for name in ("The machine", "GPU 0", "GPU 1")}


def test_outcomes_figures_firmware_and_driver(compare):
    after = MadeUpRun([made_up_card(0, vbios="93")], driver="580.1").measure(0.8)
    changes = compare(MadeUpRun(1).measure(), after.fail("pcie.width", 0, seen="x1"))
    assert changes["The machine"] == ["driver: 570.86.15 -> 580.1"]
    assert changes["GPU 0"][:3] == [
        "VBIOS: 92.00.36.00.02 -> 93",
        "check pcie.width: pass -> fail: x1",
        "figure compute.flops fp16: 250 -> 200 TFLOPS (-20%)",
    ]


def test_a_fault_that_follows_a_card_to_another_slot_is_not_new(compare):
    swapped = [made_up_card(1, index=0), made_up_card(0, index=1)]
    changes = compare(MadeUpRun().fail("ecc.sram", 0), MadeUpRun(swapped).fail("ecc.sram", 1))
    assert (changes["GPU 0"], changes["GPU 1"]) == (["index: 1 -> 0"], ["index: 0 -> 1"])


def test_replaced_and_missing_cards(compare):
    after = MadeUpRun([made_up_card(0, uuid="GPU-new", serial="new")])
    changes = compare(MadeUpRun(), after)
    assert changes["GPU 0"][1].startswith("replaces GPU 0 (PCI 0000:41:00.0, slot 1, serial 165")
    assert changes["GPU 1"] == ["gone: only in A"]


def test_a_lost_card_is_known_by_its_address(compare):
    lost = made_up_card(0, uuid=Absent("lost"), serial=Absent("lost"))
    changes = compare(MadeUpRun(1), MadeUpRun([lost]).fail("gpu.reachable", 0))
    assert "check gpu.reachable: pass -> fail" in changes["GPU 0"]
