"""Floors leave published results alone, and catch a card at 40% of them.

    kind                     results   medians that fail, and that warn, at 40%
    ResNet-50                  175       62, 22
    16-bit products            132       77, 1
    fp32 products               61       40, 1
    memory                      96       65, 0
    host copies                 61       40, 8
    peer copies, all-reduce     23       11, 6

Four of the five host copies that warn are from Google Cloud A100s, at 12 to 13 GB/s on Gen 4 x16.
The results with no floor are 30 in TF32, five in fp16 without tensor cores, and two with no link.
"""

import csv
import re
from collections import defaultdict
from statistics import median

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.limits import floors
from pytest_gpuaccept.limits.batches import default_batch
from pytest_gpuaccept.limits.models import all_models, model_of
from pytest_gpuaccept.limits.tensor_cores import has_tensor_cores
from pytest_gpuaccept.loads.host_copies.floor import host_copy_floor
from pytest_gpuaccept.loads.links.floor import link_floor
from pytest_gpuaccept.loads.memory.floor import memory_floor, published_memory_floor
from pytest_gpuaccept.loads.products.floor import flops_floor, published_flops_floor
from pytest_gpuaccept.loads.training.floor import resnet_floor
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import UNSUPPORTED

# 40 SMs at two thirds of 3000 MHz are 20.48 TFLOPS in fp32; the memory's peak is 640 GB/s.
UNKNOWN = Card(
    index=0,
    name="NVIDIA GeForce RTX 9999",
    capability=(12, 0),
    sm_count=40,
    max_sm_mhz=3000,
    max_memory_mhz=10000,
    bus_bits=256,
    default_power_limit_w=250.0,
)


def card(name):
    return Card(index=0, name=name)


def bounds(limit):
    return limit.at_least, limit.warn_below


def ok_rows(path):
    return [row for row in csv.DictReader(path.read_text().splitlines()) if row["status"] == "ok"]


def floor_of(row):
    gpu, metric = card(row["gpu"]), row["metric"]
    if metric == "mem_bw":
        return published_memory_floor(gpu)
    if metric.startswith("gemm_"):
        return published_flops_floor(gpu, metric.removeprefix("gemm_"))
    if metric in ("h2d", "d2h"):
        link = re.fullmatch(r"pcie(\d)x(\d+)", row["link"])
        gen, width = map(int, link.groups()) if link else (0, 0)
        return host_copy_floor(gpu, gen, width)
    return link_floor(
        float(row["link_gbps"]),
        nvlink=row["link"] == "nvlink",
        switched=row["gpu_count"] == "8",
        collective=metric == "allreduce_busbw",
    )


def published_results(reference):
    """For each card and kind of result that has a floor: the floor, and the published values."""
    groups = defaultdict(list)
    for row in ok_rows(reference / "measured.csv"):
        groups[row["gpu"], row["metric"], floor_of(row)].append(float(row["value"]))
    for row in ok_rows(reference / "resnet50.csv"):
        framework = "torch" if row["framework"] == "pytorch" else "tensorflow"
        if row["gpu_count"] == "1":
            floor = resnet_floor(card(row["gpu"]), framework, row["precision"])
            groups[row["gpu"], "resnet", floor].append(float(row["images_per_sec"]))
    return {key: values for key, values in groups.items() if str(key[2])}


@pytest.fixture(scope="module")
def published(reference):
    return published_results(reference)


def test_no_published_result_fails(published):
    outcomes = [(key[1], key[2].outcome(x)) for key, values in published.items() for x in values]
    assert len(outcomes) == 548  # as docs/floors.md and the README say
    assert {(kind, outcome) for kind, outcome in outcomes if outcome != "pass"} == {
        ("h2d", "warn"),
        ("d2h", "warn"),
    }


def test_40_percent_of_a_cards_median_warns_or_fails(published):
    unnoticed = [key for key, x in published.items() if key[2].outcome(0.4 * median(x)) == "pass"]
    assert unnoticed == []


def test_every_published_resnet_result_fails_at_a_quarter_of_its_speed(published):
    resnet = [(key, x) for key, values in published.items() if key[1] == "resnet" for x in values]
    assert len(resnet) == 175
    assert [(key, x) for key, x in resnet if key[2].outcome(x / 4) != "fail"] == []


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_every_board_has_a_resnet_minimum_at_its_default_batch(framework, precision):
    for board in (board for model in all_models() for board in model.variants):
        gpu = replace(card(board.name), sm_count=board.sm_count, vram_mib=board.vram_gib * 1024)
        floor = resnet_floor(gpu, framework, precision, default_batch(gpu, precision))
        assert floor.at_least, board.name
        assert floor.origin.startswith("0.30" if board.tdp_w <= 75 else "0.45"), board.name


def test_a_jetsons_resnet_speed_only_warns():
    assert bounds(resnet_floor(replace(UNKNOWN, name="Thor"), "torch", "fp16"))[0] is None


def test_the_peaks_are_the_published_ones(reference):
    for row in csv.DictReader((reference / "gpus.csv").read_text().splitlines()):
        peaks = floors.peaks_of(card(row["name"]))
        assert peaks.fp32_tflops == pytest.approx(float(row["fp32_tflops"]), rel=0.005)
        tensor = float(row["fp16_tensor_tflops"] or 0)
        assert (peaks.tensor_tflops or 0) == pytest.approx(tensor, rel=0.005), row["name"]


@pytest.mark.parametrize(
    ("name", "framework", "precision", "expected"),
    [
        ("GeForce RTX 2070 SUPER", "tensorflow", "fp16", (186, 289)),
        ("GeForce RTX 2070 SUPER", "tensorflow", "fp32", (91.0, 141)),
        ("GeForce GTX 1080 Ti", "torch", "fp16", (116, 181)),  # no tensor cores
        ("B200", "torch", "fp16", (1542, 2398)),  # its memory counts as 3400 GB/s
        ("B200", "torch", "fp32", (813, 1265)),
        ("GeForce RTX 4090", "tensorflow", "fp16", (483, 751)),
        ("GeForce RTX 4090", "tensorflow", "fp32", (269, 419)),
        ("RTX 6000 Ada Generation", "tensorflow", "fp16", (502, 781)),
        ("H200", "tensorflow", "fp16", (1754, 2729)),
        ("GeForce RTX 4080", "torch", "fp16", (288, 449)),
        ("Tesla T4", "torch", "fp16", (90.0, 150)),
    ],
)
def test_resnet_floors(name, framework, precision, expected):
    assert bounds(resnet_floor(card(name), framework, precision)) == expected


def test_a_batch_smaller_than_any_published_only_warns():
    def floor(batch):
        return resnet_floor(card("GeForce RTX 2070 SUPER"), "tensorflow", "fp16", batch)

    assert (bounds(floor(39)), bounds(floor(40))) == ((None, 289), (186, 289))


@pytest.mark.parametrize(
    ("name", "precision", "expected"),
    [
        ("GeForce RTX 4090", "bf16", (123, None)),
        ("GeForce RTX 4090", "fp32", (37.1, None)),
        ("GeForce RTX 4090", "tf32", (None, None)),
        ("GeForce RTX 2070", "bf16", (None, None)),
        ("GeForce GTX 1660", "fp16", (None, None)),
        ("H100 80GB HBM3", "fp16", (535, 602)),
        ("RTX A6000", "fp16", (73.1, 85.3)),
        ("H800 PCIe", "fp16", (294, 343)),
        ("H100 NVL", "bf16", (293, 341)),
        ("A100-PCIE-40GB", "bf16", (93.5, 124)),
        ("Tesla T4", "fp16", (18.0, 21.7)),
        ("Tesla P4", "fp32", (1.71, 2.56)),
    ],
)
def test_matrix_floors(name, precision, expected):
    assert bounds(flops_floor(card(name), precision)) == expected


def test_memory_floors():
    assert bounds(memory_floor(card("GeForce RTX 4090"))) == (554, None)
    assert bounds(memory_floor(card("H20"))) == (1200, 2200)


def test_an_unknown_card_is_held_to_its_own_figures():
    assert model_of(UNKNOWN) is None
    assert bounds(memory_floor(UNKNOWN)) == (288, 352)
    assert bounds(flops_floor(UNKNOWN, "fp32")) == (9.21, None)
    assert bounds(flops_floor(UNKNOWN, "fp16")) == (4.09, 12.2)
    assert bounds(resnet_floor(UNKNOWN, "torch", "fp16")) == (222, 346)
    small = replace(UNKNOWN, default_power_limit_w=70.0)
    assert bounds(flops_floor(small, "fp32")) == (6.14, None)
    assert bounds(resnet_floor(small, "torch", "fp16")) == (148, 247)
    pascal = replace(UNKNOWN, name="Tesla P100", capability=(6, 0))
    assert bounds(flops_floor(pascal, "fp32")) == (4.6, None)
    for missing in ({"sm_count": UNSUPPORTED}, {"capability": UNSUPPORTED}):
        assert not str(flops_floor(replace(UNKNOWN, **missing), "fp32"))
    assert not str(memory_floor(replace(UNKNOWN, bus_bits=UNSUPPORTED)))
    assert not str(resnet_floor(replace(UNKNOWN, bus_bits=UNSUPPORTED), "torch", "fp16"))


@pytest.mark.parametrize(
    "exempt",
    [
        replace(UNKNOWN, name="NVIDIA GeForce RTX 4070 Laptop GPU"),
        replace(UNKNOWN, name="GeForce RTX 2070", pci_device_id=0x1F10),
        replace(UNKNOWN, name="NVIDIA H200", mig_enabled=True),
        replace(UNKNOWN, name="GRID A100D-80C", vgpu=True),
    ],
)
def test_no_floor_for_a_laptop_or_a_share_of_a_card(exempt):
    for limit in (
        resnet_floor(exempt, "torch", "fp16"),
        flops_floor(exempt, "fp32"),
        memory_floor(exempt),
        host_copy_floor(exempt, 4, 16),
    ):
        assert limit.origin.startswith("no floor: a ")
        assert limit.outcome(10**6) == limit.outcome(0) == "warn"


def test_host_copies_are_held_to_the_link_as_it_is():
    def floor(gen, width, name="L4"):
        return bounds(host_copy_floor(card(name), gen, width))

    assert (floor(3, 16), floor(4, 16)) == ((5.51, 8.66), (11.0, 17.3))
    assert floors.pcie_gbps(6, 16) == pytest.approx(121, rel=0.001)
    assert (floor(1, 1), floor(2, 1)) == ((0.0875, 0.137), (0.175, 0.275))
    assert floor(6, 16) == floor(5, 16) == (22.0, 34.6)
    assert floor(UNSUPPORTED, 16) == floor(4, UNSUPPORTED) == (None, None)
    assert floor(4, 1, "NVIDIA GH200 480GB") == floor(1, 1, "NVIDIA GB10") == (None, None)


@pytest.mark.parametrize(
    ("gbps", "nvlink", "switched", "collective", "expected"),
    [
        (300, True, True, True, (210, None)),
        (300, True, False, False, (210, None)),
        (300, True, False, True, (165, None)),
        (31.5, False, False, False, (0.63, 17.3)),
        (0, True, True, True, (None, None)),
    ],
)
def test_link_floors(gbps, nvlink, switched, collective, expected):
    limit = link_floor(gbps, nvlink=nvlink, switched=switched, collective=collective)
    assert bounds(limit) == expected


def test_a_card_that_hides_half_its_figures_gets_no_floor_from_the_other_half():
    no_clock = replace(UNKNOWN, max_sm_mhz=UNSUPPORTED)
    assert bounds(resnet_floor(no_clock, "torch", "fp16")) == (None, None)
    assert bounds(flops_floor(no_clock, "fp32")) == (None, None)
    assert bounds(memory_floor(replace(UNKNOWN, max_memory_mhz=UNSUPPORTED))) == (None, None)


def test_a_link_under_one_gigabyte_a_second_has_a_floor():
    assert link_floor(0.985, nvlink=False, switched=False, collective=False).warn_below


def test_only_turings_small_chips_lack_tensor_cores():
    assert not has_tensor_cores((7, 5), "NVIDIA T1000")
    assert has_tensor_cores((11, 0), "NVIDIA Jetson T5000")
