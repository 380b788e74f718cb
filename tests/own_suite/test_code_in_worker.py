"""A function that `gpu.run` calls behaves as it would in pytest's own process."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.own_suite import outcomes, run_suite
from support.runs import Run, write

from pytest_gpuaccept.running.own_code.packing import pack_call
from pytest_gpuaccept.running.processes.worker import Worker

ONE = ["--gpus=1"]
TESTS = """
import functools, os, threading
import numpy as np
import pytest
from numba import cuda
import kernels

NOISE = np.random.rand(20_000)
LOCK = threading.Lock()

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

@functools.cache
def model():
    return []

def test_data_is_the_tests_own(gpu):
    assert gpu.run(lambda: NOISE.sum()) == NOISE.sum()

def test_kernel_is_compiled_once(gpu):
    gpu.run(lambda: double[1, 4](cuda.to_device(np.zeros(4))))
    assert gpu.run(lambda: len(double.signatures)) == 1

def test_cached_function_keeps_state(gpu):
    gpu.run(lambda: model().append(1))
    assert gpu.run(lambda: len(model())) == 1

def test_global_that_cannot_be_pickled(gpu):
    assert gpu.run(lambda: (LOCK.locked(), NOISE[0])) == (False, NOISE[0])

def test_function_cannot_change_its_card(gpu):
    def elsewhere():
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        cuda.current_context()
    with pytest.raises(ZeroDivisionError):  # which ends the worker
        gpu.run(lambda: 1 / 0)
    with pytest.raises(RuntimeError, match="CUDA started on another card"):
        gpu.run(elsewhere)

def test_local_that_cannot_be_pickled(gpu):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="Create that object inside the function"):
        gpu.run(lambda: lock.locked())

def test_setenv(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_MODE", "fast")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    assert gpu.run(lambda: (os.getenv("MY_MODE"), os.getcwd())) == ("fast", str(tmp_path))
    assert gpu.run(os.getenv, "CUDA_VISIBLE_DEVICES") == gpu.card.uuid

def test_setenv_is_undone(gpu):
    assert gpu.run(os.getenv, "MY_MODE") is None

def test_covered(gpu):
    assert gpu.run(kernels.on_the_card) == 2

def test_traceback(gpu):
    def divide(by):
        return 1 / by  # the line to show
    gpu.run(divide, 0)
"""
KERNELS = "def on_the_card():\n    return 2\n\ndef never_called():\n    return 3\n"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("in_worker")
    write(folder, "kernels.py", KERNELS)
    options = ("--import-mode=importlib", "--cov=kernels", "--cov-report=term-missing")
    return run_suite(folder, TESTS, *options, "--gpu-select=0")


@pytest.mark.xdist_group("in_worker")
def test_function_has_the_tests_data_kernels_and_variables(suite):
    found = outcomes(suite)
    assert found.pop("traceback[gpu0]") == "FAILED"
    assert list(found.values()) == ["PASSED"] * 9


@pytest.mark.xdist_group("in_worker")
def test_traceback_shows_the_users_line_and_none_of_ours(suite):
    assert re.search(r'test_mine.py", line \d+, in divide\nE? +return 1 / by  # the', suite.output)
    assert "pytest_gpuaccept/running" not in suite.output


@pytest.mark.xdist_group("in_worker")
def test_coverage_counts_it(suite):
    [row] = [line.split() for line in suite.output.splitlines() if line.startswith("kernels.py")]
    assert row == ["kernels.py", "4", "1", "75%", "5"]


def test_breakpoint_opens_a_debugger_and_stops_the_deadlines(tmp_path):
    test = """
def stop(secret):
    breakpoint()
    return secret
def test_it(gpu):
    gpu.run(int)
    assert gpu.run(stop, 21, timeout_s=2) == 42
"""
    write(tmp_path, "test_mine.py", test)
    running = Run(tmp_path, out=None, machine=ONE, stdin=subprocess.PIPE)
    while not running.process.stdout.readline().startswith("-> "):
        assert running.process.poll() is None
    with pytest.raises(subprocess.TimeoutExpired):
        running.process.wait(2.5)
    running.process.stdin.write("secret *= 2\ncontinue\n")
    assert running.wait().code == 0


def test_torchscript_in_the_tests_module(tmp_path):
    pytest.importorskip("torch")
    tests = """
import torch

@torch.jit.script
def scripted(x: torch.Tensor):
    return x * 2

def plain(x: torch.Tensor):
    return x * 3

def test_both(gpu):
    x = torch.ones(200, 200, dtype=torch.bfloat16)
    gpu.check("both", gpu.run(lambda: torch.jit.script(plain)(scripted(x))), close_to=6 * x)
"""
    assert outcomes(run_suite(tmp_path, tests, machine=ONE)) == {"both[gpu0]": "PASSED"}


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2, 1:]], ids=["whole", "strided"])
def test_large_array_travels_beside_the_pickle_and_stays_writable(view):
    def negate(packet):
        array = packet.unpack()
        array *= -1
        return array

    array = np.arange(1 << 20, dtype=np.float32).reshape(1024, -1)[view]
    packet, worker = pack_call(array), Worker("arrays")
    try:
        assert len(packet.data) < 1000
        assert (worker.call(negate, packet, timeout_s=60) == -array).all()
    finally:
        worker.close()


@pytest.mark.slow
def test_comparing_what_the_fixtures_give_passes_mypy(tmp_path):
    test = """
from pytest_gpuaccept import Gpu, Soak

def test_typed(gpu: Gpu, soak: Soak) -> None:
    assert soak.peak_temperature_c(gpu) < 83 and soak.peak_power_w(gpu) > 100
    assert max(soak.series(gpu).temperature_c) < 83
    assert gpu.check("memory.bandwidth", at_least=800).value > gpu.time(print).median_ms
    assert gpu.burn(seconds=60).peak_temperature_c < 83 < gpu.train_resnet().images_per_s
    gpu.run(len, "text").upper()
"""
    config = Path(__file__).parents[2] / "pyproject.toml"
    command = ["-m", "mypy", f"--config-file={config}", write(tmp_path, "typed.py", test)]
    done = subprocess.run([sys.executable, *command], cwd=config.parent, capture_output=True)
    [error] = [line for line in done.stdout.decode().splitlines() if "typed.py" in line]
    assert '"int" has no attribute "upper"' in error
