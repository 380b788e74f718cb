"""Made-up output of dcgmi diag, nvidia-smi nvlink, lspci and ibstat."""

import json

from support.saved_logs import (
    card_list,
    dcgm_table,
)

H100, RTX_3090 = "NVIDIA H100 80GB HBM3", "NVIDIA GeForce RTX 3090"


DCGM_WORDS = [
    ("diagnostic", "Found 12 faulty memory elements on GPU 1", "compute.gemm"),
    (
        "memory",
        "A memory mismatch was detected on GPU 1, but no error was reported",
        "memory.pattern",
    ),
    ("pcie", "Detected 214 pcie_replay_counter for GPU 1 which is above", "pcie.replays"),
    ("pcie", "GPU 1 is running at PCI link width 8X, which is below the minimum", "pcie.width"),
    ("pcie", "Bandwidth of GPU 1 in direction h2d of 3.10 did not exceed", "pcie.bandwidth"),
    ("software", "GPU 1 had memory errors and row remappings are pending", "memory.remap"),
    ("targeted_power", "There were thermal violations totaling 9 s for GPU 1", "throttle.thermal"),
    ("diagnostic", "Temperature 96 of HBM Memory on GPU 1 exceeded", "thermal.memory"),
    ("memtest", "Detected XID 79 for GPU 1", "kernel.xid"),
    ("a_new_test", "GPU 1 did something new", "compute.kernels"),
]


def dcgm_3_table(test, message):
    return dcgm_table((test, "Pass - GPU: 0"), ("", "Fail - GPU: 1"), ("Warning", message))


def dcgm_4_table(test, message):
    rows = ((test, "Fail"), ("", "GPU0: Pass"), ("", "GPU1: Fail"), ("Warning: GPU1", message))
    return dcgm_table(*rows, ("Info: GPU1", "GPU 1 thermal reading was taken"))


def dcgm_3_json(test, message):
    failed = {"gpu_id": "1", "status": "Fail", "warnings": [{"error_id": 1, "warning": message}]}
    tests = [None, {"name": test, "results": [{"gpu_id": "0", "status": "Pass"}, failed]}]
    body = {"test_categories": [{"category": "Hardware", "tests": tests}]}
    document = {"DCGM GPU Diagnostic": body, "GPU Device IDs": ["2330"] * 2, "version": "3.3.9"}
    return json.dumps({"GPU Device Serials": {"0": "165", "1": "166"}} | document, indent="\t")


def dcgm_4_json(test, message):
    failed = {"status": "Fail", "warnings": [{"warning": message}]}
    results = [
        {"entity_group": "GPU", "entity_id": 0, "status": "Pass"},
        {"entity_id": 1, **failed},
    ]
    body = {
        "test_categories": [{"tests": [{"name": test, "results": results, "test_summary": failed}]}]
    }
    cards = [{"entity_id": gpu, "device_id": "2330"} for gpu in (0, 1)]
    run = {"DCGM Diagnostic": body, "entity_groups": [{"entity_group": "GPU", "entities": cards}]}
    return "$ dcgmi diag -r 3 -j\n" + json.dumps({"Overall Result": "Fail", "iterations": [run]})


def nvlink_status(name, ups, links=18):
    lines = []
    for card, up in zip(card_list([name] * len(ups)), ups, strict=True):
        speeds = ["26.562 GB/s"] * up + ["<inactive>"] * (links - up)
        said = [f"\t Link {link}: {speed}" for link, speed in enumerate(speeds)]
        none = ["NVML: Unable to retrieve Nvlink information as all links are inActive"]
        lines += [card, *(said if up else none)]
    return "\n".join(lines) + "\n"


def lspci(width=16, bus="01", title="AD102 [GeForce RTX 4090] (rev a1)", driver="nvidia", port=16):
    def links(best, now):
        offered = f"\t\tLnkCap:\tPort #0, Speed 16GT/s, Width x{best}, ASPM L1\n"
        return f"{offered}\t\tLnkSta:\tSpeed 2.5GT/s (downgraded), Width x{now}\n"

    return (
        f"00:{bus}.1 PCI bridge: Advanced Micro Devices, Inc. [AMD] GPP Bridge\n"
        f"\tBus: primary=00, secondary={bus}, subordinate={bus}\n{links(port, width)}\n"
        f"{bus}:00.0 VGA compatible controller: NVIDIA Corporation {title}\n{links(16, width)}"
        + f"\tKernel driver in use: {driver}\n" * bool(driver)
        + f"\n{bus}:00.1 Audio device: NVIDIA Corporation Device 22ba\n{links(16, 1)}\n"
    )


def ibstat(*ports):
    usual = {"State": "Active", "Physical state": "LinkUp", "Rate": 400, "Base lid": 7}
    return "".join(
        f"CA 'mlx5_{at}'\n\tCA type: MT4129\n\tFirmware version: 28.41.1000\n\tPort 1:\n"
        + "".join(f"\t\t{name}: {value}\n" for name, value in (usual | port).items())
        + "\t\tLink layer: InfiniBand\n"
        for at, port in enumerate(ports)
    )
