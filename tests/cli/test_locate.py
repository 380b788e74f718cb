"""`gpuaccept locate` on simulated cards."""

import re
import subprocess
import sys

import pytest
from support.pages import arguments

from pytest_gpuaccept.cli import main

GPUACCEPT = [sys.executable, "-m", "pytest_gpuaccept"]


def locate(machine, *words, through=()):
    command = [*GPUACCEPT, "simulate", *machine.split(), "--", *through]
    command += [*GPUACCEPT, "locate", *words]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_named_card_warms_up_and_is_described():
    _, *manual = arguments("bench.md", "./run gpuaccept locate", [("3", "1"), ("60", "7")])
    done = locate("--gpus=2", *manual)
    assert done.returncode == 0, done.stderr
    assert re.match(r"SIMULATED: Loading GPU 1 \(.*PCI .*serial .*\), GPU-", done.stdout)
    temperatures = [int(x) for x in re.findall(r" s  (\d+) C, \d+ W, fans \d+%", done.stdout)]
    assert max(temperatures) > 45  # a simulated card idles at 32 C


@pytest.mark.parametrize(
    ("machine", "gpu"), [("--gpus=2 --fault=off-the-bus:0", "0"), ("--fault=missing-gpu", "lost")]
)
def test_a_lost_card_is_found_by_loading_all_the_others(machine, gpu):
    done = locate(machine, gpu, "--seconds=0.5")
    assert done.returncode == 0, done.stderr
    assert re.match(r"SIMULATED: Loading every card that answers \(GPU \d\)", done.stdout)
    assert re.search(r" s  \d+ C", done.stdout)


def test_a_healthy_card_that_cannot_be_loaded_is_not_passed_off_as_the_lost_one():
    done = locate("--gpus=2", "lost", "--seconds=0.5", through=["env", "CUDA_VISIBLE_DEVICES=0"])
    assert (done.returncode, done.stdout) == (4, "")
    assert "GPU 1 would get no load" in done.stderr


@pytest.mark.slow
def test_a_card_that_nears_shutdown_is_let_go():
    done = locate("--gpus=1 --fault=poor-cooling", "0", "--seconds=300")
    assert done.returncode == 1
    assert "shutdown temperature" in done.stderr


@pytest.mark.parametrize(("machine", "gpu"), [("--fault=busy:1", "1"), ("--gpus=2", "7")])
def test_a_busy_or_absent_card_gets_no_load(machine, gpu):
    done = locate(machine, gpu)
    assert (done.returncode, done.stdout) == (4, "")
    assert gpu in done.stderr


@pytest.mark.parametrize("words", [["0,1"], [""], ["0", "--seconds=0"], ["0", "--seconds=nan"]])
def test_wrong_arguments_are_refused_before_any_card_is_touched(words, capsys):
    assert main(["locate", *words]) == 4
    assert re.search("name one card|--seconds", capsys.readouterr().err)
