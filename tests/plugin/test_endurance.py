"""The machines that most need this test are the ones that crash during it."""

import os
import pty
import random
import resource
import signal
import time

import pytest
from support.in_process import run_here
from support.runs import NO_FRAMEWORK, SOAK_ONLY, Run, run, write

from pytest_gpuaccept.cli import main

LONG = ("--gpu-hours=1", *NO_FRAMEWORK, "-k", "test_8 or test_9")
ONE_CARD = ["--gpus=1"]
KILLS = int(os.environ.get("GPUACCEPT_KILLS", "5"))


def report(folder):
    return main(["report", str(folder)])


def under_load(folder, *arguments, **options):
    going = Run(folder, *arguments, **options)
    going.wait_for(lambda: any(x["name"] == "Tensor burn" for x in going.entries("step")))
    return going


def assert_incomplete(done, code):
    assert (done.code, done.result["verdict"]) == (code, "incomplete")
    assert done.with_outcome("fail") == set()
    assert "INCOMPLETE" in done.certificate.upper()


@pytest.mark.cold_start
def test_ctrl_c_ends_the_run_with_an_incomplete_certificate(tmp_path):
    going = under_load(tmp_path, *LONG, machine=ONE_CARD)
    going.process.send_signal(signal.SIGINT)
    assert_incomplete(going.wait(60), 2)
    assert "KeyboardInterrupt" not in going.output


@pytest.mark.cold_start
def test_run_keeps_a_second_off_its_card_until_sigterm_ends_it(tmp_path):
    going = under_load(tmp_path, *LONG, machine=["--oddity=no-pids", *ONE_CARD])
    try:
        environment = going.environment_inside()
        second = run(tmp_path, "--gpu-tier=gate", machine=None, env=environment, out="second")
    finally:
        going.process.terminate()
        going.wait(60)
    assert second.code == 10
    assert "Another gpuaccept run" in second.check("gpu.idle", 0)["seen"]
    assert not second.entries("load")
    assert_incomplete(going, 10)
    assert "KeyboardInterrupt" not in going.output


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(KILLS))
def test_killed_run_leaves_a_journal_that_never_passes(tmp_path, seed):
    going = Run(tmp_path, "--gpu-minutes=0.6", *NO_FRAMEWORK, machine=ONE_CARD)
    going.wait_for((going.folder / "journal.jsonl").exists)
    opened = time.monotonic()
    time.sleep(random.Random(seed).uniform(0, 1) ** 2 * 30)
    going.process.kill()
    lived_s = time.monotonic() - opened
    going.wait()
    assert report(going.folder) == 1
    assert going.with_outcome("fail") == {("run.completed", None)}
    print(f"missing from the journal: {lived_s - going.result['duration_s']:.2f} s")
    if going.entries("sample"):  # before the first, nothing was due
        assert lived_s - going.result["duration_s"] <= 2


@pytest.mark.cold_start
def test_next_run_gives_notice_of_one_that_was_cut_off(tmp_path):
    going = under_load(tmp_path, *LONG, machine=ONE_CARD, out="runs/first")
    going.wait_for((going.folder / "result.json").exists)
    assert (going.result["ending"], going.result["verdict"]) == ("in-progress", "incomplete")
    going.process.kill()
    going.wait()
    later = run_here(tmp_path, "--gpu-capture=example", out="runs/second")
    assert "an earlier run was cut off" in later.output
    assert (going.result["ending"], going.result["verdict"]) == ("process-died", "fail")
    assert "Tensor burn" in going.check("run.completed")["seen"]


@pytest.mark.cold_start
def test_run_outlives_its_terminal(tmp_path):
    ours, theirs = pty.openpty()
    going = Run(tmp_path, "--gpu-tier=gate", machine=ONE_CARD, stdout=theirs, stderr=theirs)
    os.close(theirs)
    going.wait_for(lambda: going.entries("start"))
    os.close(ours)
    going.process.send_signal(signal.SIGHUP)
    assert (going.wait().code, going.result["verdict"]) == (0, "pass")


def test_full_disk_costs_the_files_and_not_the_verdict(tmp_path):
    env = {"PYTHONDONTWRITEBYTECODE": "1"}  # under the limit, Python would save broken bytecode
    going = Run(tmp_path, "--gpu-tier=gate", machine=["--gpus=1", "--fault=remap-failed"], env=env)
    going.wait_for(lambda: going.entries("start"))
    resource.prlimit(going.process.pid, resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
    done = going.wait()
    assert done.code == 1
    assert "FAIL memory.remap" in done.output
    assert "are incomplete" in done.output
    assert report(done.folder) == 1


@pytest.fixture(scope="module")
def soaked(tmp_path_factory):
    """A whole soak of one card of two, whose bus errors rise during the burn."""
    going = under_load(tmp_path_factory.mktemp("soaked"), *SOAK_ONLY, "--gpu-select=0")
    card = going.entries("inventory")[0]["cards"][0]["pci"]
    write(going.machine_root, f"sys/bus/pci/devices/{card}/aer_dev_fatal", "TOTAL_ERR_FATAL 3\n")
    return going.wait()


@pytest.mark.xdist_group("soaked")
def test_bus_errors_fail_and_power_steps_are_left_out_for_a_subset(soaked):
    assert soaked.with_outcome("fail") == {("pcie.aer", 0)}
    assert "Power steps" not in [step["name"] for step in soaked.entries("step")]
    assert any("Power steps" in text for text in soaked.result["not_tested"])


@pytest.mark.xdist_group("soaked")
def test_a_soak_reports_each_peak_of_power_for_what_it_is(soaked):
    watts = {x["name"]: x["value"] for x in soaked.result["measurements"] if x["unit"] == "W"}
    assert (watts["power.peak"], watts["power.sampled_peak"]) == (245, 330.75)
    assert 245 <= watts["power.instant_peak"] <= 330.75
    for words in ("Peak mean power", "means over 1 s", "Peak sampled power", "20 ms apart"):
        assert words in soaked.certificate


@pytest.mark.cold_start
def test_reading_that_is_under_way_as_the_run_ends_is_no_finding(tmp_path):
    freeze_the_readers = """
import time, psutil

def test_last(machine):
    for child in psutil.Process().children():
        child.suspend()
    time.sleep(1.5)
"""
    write(tmp_path, "test_mine.py", freeze_the_readers)
    assert run(tmp_path, "--gpu-tier=standard", "test_mine.py").code == 0
