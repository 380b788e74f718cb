"""Whatever will keep a run from passing is said before its loads start, and by the doctor."""

import sys
import time

import pytest
from support.clones import SCRIPTS, call
from support.runs import NO_FRAMEWORK, Run, run, write

ONE_CARD = ["--gpus=1"]
SPEC = 'network_loopback = true\ndisk_folders = ["/proc"]\n'
OF_THE_SPEC = ("an all-reduce through the adapters", "/proc cannot be tested")
WAKE_SLOWLY = """
import os, struct, sys
from pytest_gpuaccept.simulator.layout import STRUCTS

with open(os.environ["GPUACCEPT_SIMULATION"] + "/machine", "r+b") as machine:
    driver = STRUCTS["machine"].stages.offset + STRUCTS["stage"].driver.offset
    machine.seek(driver + STRUCTS["driver"].start_up_s.offset)
    machine.write(struct.pack("d", 10))
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_long_run_says_its_obstacles_before_the_first_load(tmp_path):
    write(tmp_path, "spec.toml", SPEC)
    arguments = ("--gpu-hours=2", "--gpu-spec=spec.toml", *NO_FRAMEWORK, "-k", "not test_9")
    job = {"SLURM_JOB_END_TIME": str(int(time.time()) + 3600)}
    going = Run(tmp_path, *arguments, machine=ONE_CARD, env=job)
    going.wait_for(lambda: any(step["tier"] == "standard" for step in going.entries("step")))
    said = [x["text"] for x in going.entries("event") if "cannot pass" in x.get("text", "")]
    going.process.terminate()
    shown = going.wait().output
    for words in (*OF_THE_SPEC, "is not installed", "Slurm will end this job", "are deselected"):
        [note] = [text for text in said if words in text]
        assert f"NOTE: {note}" in shown


def test_doctor_says_the_same_and_what_the_readings_show(tmp_path):
    spec = write(tmp_path, "spec.toml", SPEC)
    machine = ["--gpus=3", "--fault=remap-failed:1", "--fault=busy:2"]
    done = call(SCRIPTS / "gpuaccept", "doctor", f"--gpu-spec={spec}", machine=machine)
    said = [line for line in done.stdout.splitlines() if line.startswith("PROBLEM")]
    assert (done.returncode, len(said)) == (1, 4)
    for words in (*OF_THE_SPEC, "memory.remap on GPU 1", "GPU 2 is busy"):
        assert any(words in line for line in said)


def test_doctor_finds_no_obstacle_on_a_healthy_machine():
    doctor = (SCRIPTS / "gpuaccept", "doctor", "--gpu-select=0")
    done = call(*doctor, machine=ONE_CARD, GPUACCEPT_RUN_SCRIPT="/clone/run")
    assert (done.returncode, "PROBLEM" in done.stdout) == (0, False)
    assert done.stdout.endswith(": /clone/run pytest --gpu-hours=2 --gpu-select=0\n")


@pytest.mark.slow
def test_doctor_waits_as_long_as_the_run_for_cards_that_wake_slowly():
    doctor = (SCRIPTS / "gpuaccept", "doctor", "--burn")
    done = call(sys.executable, "-c", WAKE_SLOWLY, *doctor, machine=["--gpus=2"])
    assert (done.returncode, "PROBLEM" in done.stdout) == (0, False)


@pytest.mark.slow
def test_soak_is_stretched_to_a_minimum_that_the_budget_nearly_holds(tmp_path):
    write(tmp_path, "spec.toml", "minimum_soak_minutes = 0.49")
    arguments = ("--gpu-minutes=0.5", "--gpu-spec=spec.toml", *NO_FRAMEWORK, "-k", "test_8")
    done = run(tmp_path, *arguments, machine=ONE_CARD)
    assert done.check("run.soak")["outcome"] == "pass"
