"""No test launches from pytest's own process while someone else uses a card that it may use."""

import importlib
import importlib.util
import sys
import warnings

import pytest
from support.own_suite import outcomes, run_suite

from pytest_gpuaccept.running.own_code.import_watch import before_cuda_import

TESTS = """
import importlib.util, threading
import pytest

def launch(name):
    from numba import cuda
    cuda.to_device([1])
    print("launched", "in", name)

def test_reads(machine):
    assert importlib.util.find_spec("numba.cuda")
    assert len(machine.gpus) == 2

def test_machine_imports_late(machine):
    launch("machine")

def test_hides_the_refusal(machine):
    try:
        launch("hiding")
    except BaseException:
        pass

@pytest.fixture(scope="session")
def shared():
    from numba import cuda

def test_imports_late(gpu, shared):
    launch(f"gpu{gpu.index}")

def test_machine(machine):
    launch("machine")

def test_both(gpu, machine):
    launch("both")

@pytest.mark.gpu_needs(count=2)
def test_only_marked():
    launch("marked")

@pytest.mark.gpu_needs(idle=False)
def test_still_reads(gpu, machine):
    assert gpu.state.temperature_c > 0

@pytest.mark.gpu_needs(idle=False)
def test_loads_all_the_same(machine):
    machine.run(print)
"""


def test_only_a_test_of_the_free_card_launches(tmp_path):
    done = run_suite(tmp_path, TESTS, machine=["--gpus=2", "--fault=busy:0"])
    found = outcomes(done)
    passed = {name for name, outcome in found.items() if outcome == "PASSED"}
    assert passed == {"reads", "imports_late[gpu1]", "still_reads[gpu0]", "still_reads[gpu1]"}
    assert (done.code, list(found.values()).count("SKIPPED")) == (0, 8)
    launches = {line for line in done.output.splitlines() if line.startswith("launched in")}
    assert launches == {"launched in gpu1"}
    assert "gpu_needs(idle=False)" in done.output


def test_a_test_of_the_machine_launches_on_a_selected_card(tmp_path):
    tests = """
def test_machine(machine):
    from numba import cuda
    assert [x.uuid for x in cuda.gpus] == [machine.gpus[0].card.uuid]
"""
    done = run_suite(tmp_path, tests, "--gpu-select=1", machine=["--gpus=2", "--fault=busy:0"])
    assert outcomes(done) == {"machine": "PASSED"}


STARTS_A_JOB = '''
import subprocess, sys
import cuda.bindings

JOB = """
import time
from cuda.bindings import driver
driver.cuInit(0)
assert driver.cuDevicePrimaryCtxRetain(0)[0] == 0
time.sleep(4.5)  # long enough for a stranger to be noticed
"""

def test_starts_a_job(machine):
    subprocess.run([sys.executable, "-c", JOB], check=True)

def test_follows(gpu):
    pass
'''


def test_a_process_that_a_test_of_the_machine_starts_is_no_stranger(tmp_path):
    done = run_suite(tmp_path, STARTS_A_JOB, "--gpu-required", machine=["--gpus=1"])
    assert outcomes(done) == {"starts_a_job": "PASSED", "follows[gpu0]": "PASSED"}


@pytest.fixture
def library(tmp_path, monkeypatch):
    """An empty module under the name of a CUDA library."""
    (tmp_path / "pycuda.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    yield "pycuda"
    sys.modules.pop("pycuda", None)


def test_a_library_that_is_allowed_is_imported_as_ever(library):
    calls, finders = [], list(sys.meta_path)
    with before_cuda_import(lambda: calls.append(library in sys.modules)):
        assert importlib.util.find_spec(library)
        assert not calls
        module = importlib.import_module(library)
    assert (calls, sys.meta_path) == ([False], finders)
    assert isinstance(module.__loader__, importlib.machinery.SourceFileLoader)


def test_a_missing_library_is_missing_beside_a_finder_of_the_old_kind(monkeypatch):
    class OldFinder:  # as in an old copy of `six`
        def find_module(self, name, path=None):
            return None

    monkeypatch.setattr(sys, "meta_path", [OldFinder()])
    with before_cuda_import(pytest.fail), warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("pycuda")
