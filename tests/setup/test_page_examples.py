"""The manual's shorter examples, as a reader would copy them."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from support.clones import REPOSITORY, call, offline_clone
from support.journals import MadeUpRun
from support.pages import block, commands
from support.runs import write

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.orders import read_packing_list
from pytest_gpuaccept.probes import capture


@pytest.fixture
def clone(tmp_path):
    return offline_clone(tmp_path / "clone")


def result_of(script, clone, **options):
    code = call("sh", "-ec", script, cwd=clone, **options).returncode
    [path] = clone.glob("gpuaccept-results/*/result.json")
    return code, json.loads(path.read_text())


def test_the_example_capture_has_a_narrow_link(clone):
    _, result = result_of(block("captures.md", "An example"), clone)
    widths = [x["value"] for x in result["checks"] if x["name"] == "pcie.width"]
    assert (result["source"], widths) == ("capture", [16, 1])


def test_saved_output_is_judged(clone, tmp_path):
    dump = Path(capture.__file__).with_name("example.xml")
    xid = "[ 9.0] NVRM: Xid (PCI:0000:99:00): 79, GPU has fallen off the bus."
    for name, does in {"nvidia-smi": f"cat '{dump}'", "sudo": f"echo '{xid}'"}.items():
        write(tmp_path, f"bin/{name}", f"#!/bin/sh\n{does}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    script = block("captures.md", "Your own machine")
    code, result = result_of(script, clone, PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    assert (code, len(result["gpus"])) == (1, 3)
    assert "kernel.xid" in result["reason"]


@pytest.mark.slow
def test_a_repair_is_retested(clone):
    first = "--gpu-out=gpuaccept-results/HOST-TIME"
    faulty = ["--gpus=1", "--fault=needs-reset"]
    gate = call("./run", "pytest", "--gpu-tier=gate", first, cwd=clone, machine=faulty)
    assert gate.returncode == 1
    [retest] = commands("retest.md", None)
    assert call("sh", "-c", retest, cwd=clone, machine=["--gpus=1"]).returncode == 0
    [earlier] = clone.glob("gpuaccept-results/*/earlier")
    assert "new riser on GPU 3" in earlier.with_name("certificate.html").read_text()


def test_the_runners_timer_is_installed_with_what_it_starts(tmp_path):
    script = block("ci.md", "A bad runner takes no job", "")
    for folder in ("/usr/local/sbin", "/etc/systemd/system"):
        Path(f"{tmp_path}{folder}").mkdir(parents=True)
        script = script.replace(folder, f"{tmp_path}{folder}")
    units = tmp_path / "etc/systemd/system"
    stand_in = f'systemctl() {{ test -f "{units}/$3"; }}\n'
    assert call("sh", "-ec", stand_in + script, cwd=REPOSITORY).returncode == 0
    service = (units / "gpuaccept-runner.service").read_text()
    [started] = re.findall(r"^ExecStart=(\S+)", service, re.MULTILINE)
    assert os.access(f"{tmp_path}{started}", os.X_OK)


@pytest.mark.slow
def test_the_example_spec_misses_seven_cards(clone):
    write(clone, "order.toml", block("spec.md", "An example", "toml"))
    [command] = commands("spec.md", "An example")
    code, result = result_of(f"{command} -x", clone, machine=["--gpus=1"])
    assert (code, "gpu.count" in result["reason"]) == (1, True)


def test_the_simplest_packing_list_is_read(tmp_path):
    write(tmp_path, "list.csv", block("delivery.md", "Packing lists", "csv"))
    assert [card.node for card in read_packing_list(tmp_path / "list.csv").cards] == ["node01"] * 2


def test_a_baseline_is_learnt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("node01", "node02"):
        MadeUpRun(hostname=name).measure().finish().write(tmp_path / "good" / name)
    [command] = commands("results.md", "`gpuaccept baseline RUN...`")
    assert main(shlex.split(command)[1:]) == 0
    assert load_spec(["ours.toml"]).order.count == 2
