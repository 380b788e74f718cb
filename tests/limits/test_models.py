"""The card table, and model names as people write them."""

import csv

import pytest

from pytest_gpuaccept.limits.models import all_models, find_model, model_of, models_with_pci_id
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.errors import InputError

SPELLINGS = {
    "GeForce RTX 2070 SUPER": ["RTX 2070S", "2070 super", "rtx2070super", "Nvidia RTX-2070 Super"],
    "GeForce RTX 2070": ["2070"],
    "GeForce RTX 4090": ["4090", "rtx4090", "NVIDIA® GeForce RTX™ 4090 24GB GDDR6X", "RTX_4090"],
    "GeForce RTX 4090 D": ["4090D"],
    "GeForce RTX 4070 Ti SUPER": ["4070TiS", "4070 ti super 16G"],
    "GeForce GTX 1060 6GB": ["1060 6 GB"],
    "H100 80GB HBM3": ["h100 sxm", "H100-SXM5-80GB", "H100 SXM 80 GB"],
    "H100 PCIe": ["h100 pci-e", "H100 PCIe 80GB"],
    "H200": ["h200", "H200 141GB", "h200 sxm"],
    "H200 NVL": ["H200 PCIe"],
    "A100-SXM4-80GB": ["a100 80gb sxm", "Tesla A100 SXM4 80GiB"],
    "A100-PCIE-40GB": ["A100 40GB PCIe Tensor Core GPU"],
    "A10G": ["a10g"],
    "A10": ["a10 24gb"],
    "Tesla T4": ["t4"],
    "Tesla V100S-PCIE-32GB": ["v100s"],
    "RTX A6000": ["a6000", "rtxa6000"],
    "RTX A2000 12GB": ["a2000 12gb"],
    "RTX 6000 Ada Generation": ["6000ada"],
    "RTX PRO 6000 Blackwell Max-Q Workstation Edition": ["pro 6000 maxq"],
    "RTX PRO 6000 Blackwell Workstation Edition": ["RTX PRO 6000 WS"],
    "B300 SXM6 AC": ["b300"],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_names_as_people_write_them(name):
    assert {find_model(words).name for words in SPELLINGS[name]} == {name}


def test_every_model_is_found_by_the_drivers_name():
    assert len(all_models()) == 124
    for model in all_models():
        assert find_model(f"NVIDIA {model.name}") == model
        assert model_of(Card(index=0, name=model.name)) == model


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a100 80gb", "could be A100 80GB PCIe or A100-SXM4-80GB"),
        ("H100", "could be H100 80GB HBM3, H100 NVL or H100 PCIe"),
        ("RTX 6000", "could be Quadro RTX 6000, RTX 6000 Ada Generation"),
        ("RTX 4009", "not in the card table. Did you mean .*RTX 4090"),
        ("RTX 4090 48GB", "not in the card table"),
        ("RTX 4090 Laptop GPU", "not in the card table"),
        ("GTX Titan", "not in the card table"),
        ("titan", "not in the card table"),
        ("", "not in the card table"),
    ],
)
def test_an_ambiguous_or_unknown_name_is_never_guessed(words, message):
    with pytest.raises(InputError, match=message):
        find_model(words)


@pytest.mark.parametrize(
    "card",
    [
        Card(index=0),
        Card(index=0, name="NVIDIA GeForce RTX 4070 Laptop GPU"),
        Card(index=0, name="GeForce RTX 2070", pci_device_id=0x1F10),
        Card(index=0, name="NVIDIA A10-24Q", pci_device_id=0x2236),
        Card(index=0, name="NVIDIA A10", vgpu=True),
        Card(index=0, name="Graphics Device", pci_device_id=0x2184),
    ],
)
def test_no_desktop_row_for_a_laptop_a_vgpu_or_an_unknown_name(card):
    assert model_of(card) is None


def test_the_cards_own_readings_choose_among_boards_of_one_name():
    assert model_of(Card(index=0, name="GeForce RTX 3060", vram_mib=8192)).mem_gbps == 240
    assert model_of(Card(index=0, name="GeForce RTX 3080", sm_count=70)).vram_gib == 12
    for mhz, gddr6x in ((7001, False), (9501, True)):
        card = Card(index=0, name="GeForce RTX 3060 Ti", max_memory_mhz=mhz, bus_bits=256)
        assert model_of(card).gddr6x is gddr6x


def test_shared_pci_ids():
    assert [model.name for model in models_with_pci_id(0x25B6)] == ["A16", "A2"]


def test_the_table_agrees_with_the_published_figures(reference):
    for row in csv.DictReader((reference / "gpus.csv").read_text().splitlines()):
        model = model_of(Card(index=0, name=row["name"]))
        assert " ".join(f"{x:04X}" for x in model.pci_device_ids) == row["pci_device_ids"]
        assert "{}.{}".format(*model.capability) == row["compute_capability"]
        assert len(model.variants) == 1 + bool(row["variants"])
        for column in ("sm_count", "boost_mhz", "vram_gib", "mem_gbps", "tdp_w", "pcie_lanes"):
            assert (getattr(model, column) or 0) == float(row[column] or 0), (model.name, column)


def test_a_board_has_about_its_own_memory_and_no_other_size():
    t4 = find_model("t4")
    assert [t4.has_vram(mib) for mib in (12288, 15079, 16384, 20480)] == [False, True, True, False]
