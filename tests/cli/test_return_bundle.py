"""A return bundle for a missing card, its enclosures, and its commands run as they are written."""

import json
import os
import shlex
import shutil
import time
import zipfile

import pytest
from support import runs
from support.journals import MadeUpRun

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.evidence.kept_inputs import keep_inputs
from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.running.machine.driver_dump import save_driver_dump


def unpacked(run, card, folder):
    assert main(["report", str(run), f"--return={card}", f"--out={folder}"]) == 0
    with zipfile.ZipFile(next(folder.glob("return-*.zip"))) as bundle:
        bundle.extractall(folder)
    return (folder / "finding.txt").read_text()


def command(finding, label):
    return shlex.split(finding.partition(f"{label}: ")[2].partition("\n")[0])


def with_nvidia_smi(folder, script):
    runs.write(folder, "bin/nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{folder / 'bin'}:{os.environ['PATH']}"


def test_bundles_hold_the_evidence_and_their_commands_fail_the_same_way(tmp_path):
    buyer, supplier, bench = tmp_path / "buyer", tmp_path / "supplier", tmp_path / "bench"
    order = '[order]\ncount = 2\n[limits."pcie.width"]\nat_least = 16\n'
    runs.write(buyer, "our order.toml", order)
    runs.write(buyer, "list.csv", "Node,GPU serial\nn1,1650000000001\nn1,1650000000002\n")
    narrow = "--fault=narrow-link:0"
    machine, path = ["--fault=missing-gpu:1", narrow], with_nvidia_smi(tmp_path, 'echo "dump $1"')
    given = ("--gpu-tier=gate", "--gpu-spec", "our order.toml", "--gpu-packing-list=list.csv")
    first = runs.run(buyer, *given, *runs.NO_KERNEL, machine=machine, env={"PATH": path})
    failed = first.with_outcome("fail")
    assert failed == {("gpu.count", None), ("order.serials", None), ("pcie.width", 0)}
    listed = (buyer / "list.csv").read_bytes()
    (buyer / "list.csv").write_text("corrected since")
    finding = unpacked(first.folder, "1650000000002", supplier)
    bus = json.loads((supplier / "machine.json").read_text())["host"]["pci_gpus"]
    for number, card in enumerate(("missing", bus[1]["pci"])):
        assert "FAIL gpu.count" in unpacked(first.folder, card, tmp_path / str(number))
    of_card = unpacked(first.folder, 0, bench)
    shutil.rmtree(buyer)
    assert "Missing card: 1650000000002" in finding
    assert (supplier / "logs/nvidia-smi.txt").read_text() == "dump -q\n"
    assert (supplier / "inputs/packing-list-1/list.csv").read_bytes() == listed
    program, *options = command(finding, "In the same machine")
    again = runs.run(supplier, *options, *runs.NO_KERNEL, machine=machine, out=None)
    [again.folder] = supplier.glob("gpuaccept-results/*")
    assert (program, again.code, again.with_outcome("fail")) == ("pytest", 1, failed)

    options = command(of_card, "in any machine")[1:]  # a smaller machine, under the same spec
    alone = runs.run(bench, *options, *runs.NO_KERNEL, machine=["--gpus=1", narrow])
    assert alone.with_outcome("fail") == {("pcie.width", 0)}


def test_a_spec_s_own_tests_go_with_it_wherever_they_lay(tmp_path):
    runs.write(tmp_path, "shared/test_mine.py", "def test_it(): ...\n")
    runs.write(tmp_path, "shared/weights.bin", "large")
    spec = runs.write(tmp_path, "specs/a.toml", 'Tests = ["../shared"]\n')
    run = MadeUpRun(specs=(str(spec),)).fail("kernel.xid", 1).finish().write(tmp_path / "run")
    (run / "logs").mkdir()
    keep_inputs(run, [str(spec)], [])
    assert "--gpu-spec=inputs/spec-1/a.toml" in unpacked(run, 1, tmp_path / "there")
    [tests] = load_spec([str(tmp_path / "there/inputs/spec-1/a.toml")]).tests
    assert tests.is_relative_to(tmp_path / "there")
    assert [path.name for path in tests.iterdir()] == ["test_mine.py"]


def test_a_run_that_kept_no_inputs_gets_a_command_without_them(tmp_path):
    typed = ("pytest", "--gpu-hours=2", "--gpu-min-images-per-sec=9", "--gpu-max-temp", "80")
    run = MadeUpRun(specs=("delivery", "order.toml"), command=(*typed, "--gpu-out=run"))
    folder = run.fail("kernel.xid", 1, tier="gate").finish().write(tmp_path / "run")
    finding = unpacked(folder, 1, tmp_path / "there")
    options = ["--gpu-tier=gate", "--gpu-spec=delivery", "--gpu-max-temp=80"]
    assert command(finding, "In the same machine") == ["pytest", *options]
    assert "also used order.toml, but kept no copy" in finding


@pytest.mark.parametrize("card", ["missing", "1650000000009"])
def test_no_card_is_returned_as_missing_from_a_full_machine(tmp_path, card):
    folder = MadeUpRun().fail("kernel.xid", 1).finish().write(tmp_path)
    assert main(["report", str(folder), f"--return={card}", f"--out={tmp_path}"]) == 4


def test_a_dump_that_hangs_keeps_what_it_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_nvidia_smi(tmp_path, "echo GPU 0; exec sleep 600"))
    (tmp_path / "logs").mkdir()
    began = time.monotonic()
    save_driver_dump(tmp_path, 1)
    assert time.monotonic() - began < 60
    assert (tmp_path / "logs/nvidia-smi.txt").read_text().endswith("stopped after 1 s.\n")
