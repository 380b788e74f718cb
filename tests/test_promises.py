"""The README's promises: no root, no setting changed, and a certificate with every pass."""

import ctypes
import os
import re
import resource
import subprocess
from pathlib import Path

import pytest
from support.runs import Run, run, write

CLONE_NEWUSER = 0x10000000
PACKAGE = Path(__file__).parents[1] / "src/pytest_gpuaccept"
# The functions that only read, or that subscribe to events.
READING_NVML = re.compile(r"nvml((Device|System)Get|DeviceValidate|DeviceRegister)")
NVML_FUNCTION = re.compile(r"nvml(?:Device|System|Unit|Vgpu|GpuInstance|ComputeInstance)\w+")


def test_the_source_names_no_nvml_function_that_changes_anything():
    """The simulator cannot show this: it lacks these functions, like a driver that is too old."""
    names = set()
    for path in PACKAGE.rglob("*.py"):
        names.update(NVML_FUNCTION.findall(path.read_text(encoding="utf-8")))
    functions = {name for name in names if not name.endswith("_t")}
    assert "nvmlDeviceGetName" in functions
    assert [name for name in functions if not READING_NVML.match(name)] == []


def test_a_run_only_queries_nvidia_smi_even_when_a_card_fails(tmp_path):
    calls = tmp_path / "calls"
    write(tmp_path, "bin/nvidia-smi", f'#!/bin/sh\necho "$@" >> "{calls}"\n').chmod(0o755)
    path = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    machine = ["--gpus=1", "--fault=remap-failed"]
    assert run(tmp_path, "--gpu-tier=gate", machine=machine, env=path).code == 1
    assert set(calls.read_text().split()) <= {"-q", "-x"}


def give_up_root():
    """Become `nobody` in a user namespace: with no privilege, but still able to read this clone."""
    if os.geteuid() == 0 and ctypes.CDLL(None).unshare(CLONE_NEWUSER):
        raise OSError("no user namespace")


@pytest.mark.cold_start
def test_a_healthy_machine_passes_the_gate_without_root(tmp_path):
    try:
        user = subprocess.check_output(["id", "-u"], preexec_fn=give_up_root)
    except subprocess.SubprocessError:
        pytest.skip("the tests run as root, and cannot make a user namespace here")
    assert int(user) != 0
    done = run(tmp_path, "--gpu-tier=gate", machine=["--gpus=1"], preexec_fn=give_up_root)
    assert (done.code, done.result["verdict"]) == (0, "pass")


def test_a_pass_whose_certificate_cannot_be_written_exits_as_incomplete(tmp_path):
    env = {"PYTHONDONTWRITEBYTECODE": "1"}  # under the limit, Python would save broken bytecode
    going = Run(tmp_path, "--gpu-tier=gate", machine=["--gpus=1"], env=env)
    going.wait_for(lambda: going.entries("start"))
    resource.prlimit(going.process.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
    done = going.wait()
    assert "SIMULATED PASS" in done.output
    assert "are incomplete" in done.output
    assert done.code == 10


def test_a_card_too_old_for_the_loads_is_neither_passed_nor_condemned(tmp_path):
    done = run(tmp_path, "--gpu-tier=gate", machine=["--gpus=1", "--capability=3.7"])
    assert (done.code, done.with_outcome("fail")) == (10, set())
    assert "3.7 is not supported" in done.check("compute.kernels", 0)["seen"]
