"""Real machines' output, judged by the real suite, against labels that a model read from it."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from support.in_process import run_here
from support.judged import Judged, certify
from support.runs import NO_KERNEL, run
from support.simulated_machine import blueprint_of, on_machine

from pytest_gpuaccept.simulator.drivers import nvml_library

CAPTURES = Path(__file__).parents[3] / "shared" / "captures"
WEIGHTS = {
    "busy": ("gpu.idle", "warn"),
    "low-power-limit": ("power.limit", "warn"),
    "narrow-link": ("pcie.width", "fail"),
    "pcie-replays": ("pcie.replays", "warn"),
    "power-brake": ("throttle.hardware", "fail"),
    "remap-pending": ("memory.remap", "fail"),
    "retired-pages": ("memory.retired", "fail"),
    "retirement-pending": ("memory.retired", "fail"),
    "thermal-slowdown": ("throttle.thermal", "warn"),
    "uncorrectable-ecc": ("ecc.uncorrected", "fail"),
}
FACTS = ("mig-enabled", "ecc-off")  # every card labelled ecc-off is a workstation card
# The labels do not cover these: some rigs do mix VBIOS versions, and one file was edited.
UNLABELLED_WARNINGS = {"gpu.firmware", "gpu.identity"}
NOT_FROM_NVML = ("driver.", "gpu.count", "gpu.responsive", "compute.", "kernel.", "run.")
AS_TYPED = "v100-sxm3_410.xml"  # judged and served by new processes, as a user starts them
QUICK = ("h100-x8_580.xml", "rtx2080ti-x4_545.txt", "v100-sxm3_410.xml", "dmesg_xid79")


def labelled(table, suffix=""):
    if not CAPTURES.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip("../shared/captures is absent"))]
    with (CAPTURES / table).open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["file"].endswith(suffix)]
    return [
        pytest.param(
            row,
            id=row["file"],
            marks=() if any(x in row["file"] for x in QUICK) else pytest.mark.slow,
        )
        for row in rows
    ]


def judge(folder, row):
    capture = CAPTURES / row["file"]
    if AS_TYPED in row["file"]:
        done = run(folder, f"--gpu-capture={capture}", machine=None)
    elif any(x in row["file"] for x in QUICK):
        done = run_here(folder, f"--gpu-capture={capture}")
    else:
        done = certify(folder, capture)
    assert done.result["source"] == "capture"
    assert done.code == (1 if done.with_outcome("fail") else 10)
    assert "The suite itself failed" not in json.dumps(done.result)
    return done


def findings(done):
    checks = done.result["checks"]
    return {(x["name"], x["gpu"], x["outcome"]) for x in checks if x["outcome"] in ("warn", "fail")}


@pytest.mark.parametrize("row", labelled("EXPECTED.tsv"))
def test_labelled_faults_are_found_and_nothing_else_fails(tmp_path, row):
    done = judge(tmp_path, row)
    expected = {
        (WEIGHTS[fault][0], int(gpu), WEIGHTS[fault][1])
        for fault, gpus in re.findall(r"([\w-]+)=([\d,]+)", row["fault_gpus"])
        for gpu in gpus.split(",")
        if fault not in FACTS
    }
    open_questions = {WEIGHTS[x][0] for x in row["either_way"].split(",") if x in WEIGHTS}
    open_questions |= UNLABELLED_WARNINGS
    unlabelled = findings(done) - expected
    assert expected <= findings(done)
    assert {x for x in unlabelled if x[2] == "fail" or x[0] not in open_questions} == set()
    assert len(done.result["gpus"]) == int(row["gpu_count"])
    if row["file"].endswith(".xml"):
        assert_simulator_agrees(tmp_path, row, done)


def assert_simulator_agrees(folder, row, from_file):
    machine = [f"--capture={CAPTURES / row['file']}"]
    if AS_TYPED in row["file"]:
        served = findings(run(folder, "--gpu-tier=gate", *NO_KERNEL, machine=machine, out="served"))
    else:
        libraries = nvml_library(blueprint_of(machine).branch).parent
        served = on_machine(machine, lambda _: live_findings(libraries))
    both = [
        {x for x in found if not x[0].startswith(NOT_FROM_NVML)}
        for found in (served, findings(from_file))
    ]
    assert both[0] == both[1]


def live_findings(libraries):
    """Make the gate's checks of readings as a live run does, through its workers."""
    os.environ["LD_LIBRARY_PATH"] = str(libraries)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    judged = Judged()
    for gpu in judged.machine.gpus:
        gpu.check("gpu.identity")
    judged.rig.close()
    assert judged.outcomes("gpu.reachable") == {"pass"}
    worst = {(x.name, x.gpu, judged.recorder.outcome(x.name, x.gpu)) for x in judged.checks}
    return {x for x in worst if x[2] in ("warn", "fail")}


@pytest.mark.parametrize("row", labelled("EXPECTED-kernel.tsv"))
def test_fatal_lines_fail_their_card_and_no_others_do(tmp_path, row):
    done = judge(tmp_path, row)
    fatal = row["hardware_fatal"].split(",")
    places = {x.partition("@")[2] for x in fatal if "@" in x}
    for kind, code, place in re.findall(r"(S?Xid) (\d+)@(\S+)", row["xids"]):
        if (f"SXid {code}" if kind == "SXid" else code) in fatal:
            places.add(None if kind == "SXid" else f"{place}.0")
    pci = {gpu["index"]: gpu["pci"] for gpu in done.result["gpus"]}
    assert {(name, pci.get(gpu)) for name, gpu in done.with_outcome("fail")} == {
        ("kernel.xid", x) for x in places
    }
    assert bool(findings(done)) == (bool(places) or row["other"] != "-")


def test_real_machines_eight_cards_have_their_temperatures_judged(tmp_path, captures):
    done = certify(tmp_path, captures / "smi/h100-x8_580.xml")
    checks = [done.check("thermal.core", gpu) for gpu in range(8)]
    assert {check["outcome"] for check in checks} == {"pass"}
    assert all(20 < check["value"] < check["limit"]["at_most"] < 95 for check in checks)
