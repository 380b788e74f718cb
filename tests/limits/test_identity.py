"""A card is what its name says, a counterfeit, or one that the table cannot vouch for."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent
from pytest_gpuaccept.rules.identity import judge_identity

RTX_3080 = Card(
    index=3,
    name="NVIDIA GeForce RTX 3080",
    pci_device_id=0x2206,
    capability=(8, 6),
    sm_count=68,
    vram_mib=10240,
)
UNREAD = dict.fromkeys(("pci_device_id", "capability", "sm_count"), NOT_CAPTURED)
LAPTOP = {"name": "GeForce GTX 1070", "pci_device_id": 0x1BE1, "sm_count": 16}
GH200 = {"name": "GH200 480GB", "pci_device_id": 0x2342, "capability": (9, 0), "vram_mib": 97871}


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({}, "pass", "by its PCI id, compute capability, SM count"),
        ({"sm_count": 70, "vram_mib": 12288}, "pass", "RTX 3080"),
        ({"pci_device_id": UNSUPPORTED}, "pass", "by its compute capability"),
        ({"pci_device_id": 0}, "pass", "by its compute capability"),
        ({"pci_device_id": 0xFFFF}, "pass", "by its compute capability"),
        ({"mig_enabled": True, "sm_count": 14, "vram_mib": 4864}, "pass", "PCI id"),
        ({"pci_device_id": 0x2484}, "fail", "PCI id 2484 is that of the GeForce RTX 3070"),
        ({"capability": (6, 1)}, "fail", "compute capability is 6.1, not 8.6"),
        ({"sm_count": 46}, "fail", "46 SMs, not 68 or 70"),
        ({"sm_count": 46, "pci_device_id": 0x22FF}, "fail", "46 SMs"),
        ({"pci_device_id": 0x22FF}, "warn", "does not know its PCI id 22FF"),
        ({"vram_mib": 20480}, "warn", "20.0 GiB of memory, not 10 or 12"),
        ({"vram_mib": 8192}, "warn", "8.0 GiB"),
        (GH200, "warn", "68 SMs"),
        (UNREAD, "not-available", "gave no readings"),
        ({"name": "Graphics Device"}, "not-available", "not in the card table"),
        ({"vgpu": True, "sm_count": 8}, "not-available", "vGPU"),
        (LAPTOP | {"capability": (6, 1)}, "not-available", "laptop"),
        (LAPTOP | {"capability": (5, 2)}, "fail", "5.2, not 6.1"),
        ({"name": Absent("error")}, "not-available", "No name"),
        ({"name": Absent("not-run")}, "not-run", "not measured"),
        ({"name": Absent("lost")}, "not-run", "unreachable"),
    ],
)
def test_identity(changes, outcome, words):
    check = judge_identity(replace(RTX_3080, **changes))
    assert (check.name, check.gpu, check.outcome) == ("gpu.identity", 3, outcome)
    assert words in check.seen


def test_no_real_card_is_called_a_counterfeit(captures):
    files = sorted((captures / "smi").iterdir())
    outcomes = [judge_identity(card).outcome for x in files for card in read_captures([x]).cards]
    assert "fail" not in outcomes
    assert outcomes.count("pass") > len(outcomes) / 2
