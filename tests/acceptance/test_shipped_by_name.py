"""A user's own test asks for shipped checks by name."""

import re
import shlex
from pathlib import Path

import pytest
from support.pages import block
from support.runs import LATE, NO_FRAMEWORK, run, write

WITH_SUPPORT = ("-o", f"pythonpath={shlex.quote(str(Path(__file__).parents[1]))}")
TESTS = f"""
import os

import pytest
from support.runs import begin_late_faults

{block("own-checks.md", "Shipped checks in your test", "python")}

def test_typo(gpu):
    gpu.check("memory.patern")

def test_limit_without_a_value(gpu):
    gpu.check("gpu.idle", at_most=1)

def test_wrong_subject(machine):
    machine.check("ecc.uncorrected")

def test_not_soaked(gpu):
    gpu.check("resnet.sustained")
    gpu.check("throttle.clocks")

def test_not_ordered(gpu):
    gpu.check("order.model")

def test_memory_again(gpu):
    gpu.check("memory.pattern")

def test_error_since_the_last_reading(gpu):
    begin_late_faults(os.getpid())
    gpu.check("ecc.uncorrected")
"""
MACHINE = ["--gpus=2", "--fault=stuck-bit:1", f"--fault=uncorrectable-ecc:0{LATE}"]


@pytest.mark.parametrize("certified", [False, True], ids=["own suite", "certified"])
def test_only_a_check_that_was_made_and_met_passes(tmp_path, certified):
    write(tmp_path, "test_site.py", TESTS)
    options = ["--gpu-tier=standard"] * certified
    done = run(
        tmp_path,
        *("test_site.py", "-v", *options, *WITH_SUPPORT, *NO_FRAMEWORK),
        machine=MACHINE,
        out="out" if certified else None,
    )
    found = dict(re.findall(r"^test_site.py::test_(\S+) ([A-Z]+)", done.output, re.M))
    on_both = {
        "memory_is_fit": ("PASSED", "FAILED"),
        "memory_again": ("PASSED", "FAILED"),
        "typo": ("FAILED", "FAILED"),
        "limit_without_a_value": ("FAILED", "FAILED"),
        "not_soaked": ("SKIPPED", "SKIPPED"),
        "not_ordered": ("SKIPPED", "SKIPPED"),
        "error_since_the_last_reading": ("FAILED", "PASSED"),
    }
    expected = {f"{x}[gpu{gpu}]": both[gpu] for x, both in on_both.items() for gpu in (0, 1)}
    assert found == expected | {"wrong_subject": "SKIPPED"}
    assert "memory.patern: give a value, or only the name of a shipped check" in done.output
    assert "did you mean memory.pattern?" in done.output


def test_specs_floor_is_for_the_fastest_precision(tmp_path):
    write(tmp_path, "test_site.py", 'def test_flops(gpu):\n    gpu.check("compute.flops")')
    write(tmp_path, "spec.toml", '[limits."compute.flops"]\nat_least = 1e6')
    arguments = ("test_site.py", "--gpu-tier=standard", "--gpu-spec=spec.toml", *NO_FRAMEWORK)
    done = run(tmp_path, *arguments, machine=["--gpus=1"])
    *slower, fastest = done.judged("compute.flops", 0)
    assert ({x["outcome"] for x in slower}, fastest["outcome"]) == ({"pass"}, "fail")
    assert fastest["value"] >= max(x["value"] for x in slower)  # fp16 and bf16 can tie
    assert "measured twice, and unchecked cuBLAS gave" in fastest["seen"]


DRIVER_GOES = """
import os

from support.runs import begin_late_faults

def test_driver(machine):
    machine.check("driver.loaded")
    begin_late_faults(os.getpid())
    machine.check("driver.loaded")
"""


def test_driver_is_asked_again_after_the_gate(tmp_path):
    write(tmp_path, "test_site.py", DRIVER_GOES)
    machine = ["--gpus=1", f"--fault=driver-mismatch{LATE}"]
    done = run(tmp_path, "test_site.py", "--gpu-tier=standard", *WITH_SUPPORT, machine=machine)
    outcomes = [check["outcome"] for check in done.judged("driver.loaded", None)]
    assert outcomes[-2:] == ["pass", "fail"]
