"""The commands of docs/own-checks.md, on that page's own tests."""

import os

import pytest
from support.clones import SCRIPTS, call
from support.pages import block, blocks, commands
from support.runs import RunFolder, write

pytestmark = pytest.mark.slow


def shell(command, folder, machine=None):
    path = f"{SCRIPTS}:{os.environ['PATH']}"
    return call("sh", "-c", command, cwd=folder, machine=machine, PATH=path)


def test_the_first_tests_skip_on_a_laptop_fail_on_a_runner_and_are_rehearsed(tmp_path):
    tests = block("own-checks.md", "A first test", "python")
    write(tmp_path, "test_gpu.py", tests.replace("seconds=60", "seconds=1"))
    # Training is slow on the CPU, and tests/own_suite/test_example_project.py has it.
    quicker = [("simulate -- pytest", "simulate --gpus=1 -- pytest -k cool")]
    plain, required, rehearsal = commands("own-checks.md", "A first test", quicker)
    no_driver = ["--fault=no-driver"]
    assert "2 skipped" in shell(plain, tmp_path, no_driver).stdout
    assert "2 failed" in shell(required, tmp_path, no_driver).stdout
    assert "1 passed" in shell(rehearsal, tmp_path).stdout


def test_a_figure_that_got_worse_fails_against_the_saved_run(tmp_path):
    test = 'def test_speed(gpu): gpu.check("ours.speed", {}, at_least=1)'
    save, compare = commands("own-checks.md", "Regressions")
    write(tmp_path, "test_gpu.py", test.format(100))
    assert shell(save, tmp_path, ["--gpus=1"]).returncode == 0
    write(tmp_path, "test_gpu.py", test.format(85))
    slower = shell(compare, tmp_path, ["--gpus=1"])
    assert (slower.returncode, "baseline.ours.speed" in slower.stdout) == (1, True)


def test_a_bound_is_added_to_a_shipped_check(tmp_path):
    _, example = blocks("own-checks.md", "Shipped checks in your test", "python")
    write(tmp_path, "test_gpu.py", example.replace("800", "1e9"))
    assert shell("pytest --gpu-out=run", tmp_path, ["--gpus=1"]).returncode == 1
    assert RunFolder(tmp_path / "run").with_outcome("fail") == {("memory.bandwidth", 0)}
