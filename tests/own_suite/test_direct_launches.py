"""CUDA code that a test runs in pytest's own process lands on the test's card, or fails."""

import pytest
from support.own_suite import outcomes, run_suite

from pytest_gpuaccept.record.card import Process, State
from pytest_gpuaccept.rules import occupancy

LAUNCHES = """
import subprocess, sys, threading
import numpy as np
import pytest
from numba import cuda

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

def launch():
    values = cuda.to_device(np.arange(32))
    double[1, 32](values)
    assert values.copy_to_host().sum() == 992
    return cuda.get_current_device().uuid
"""
MIXED = (
    LAUNCHES
    + """
def test_direct(gpu):
    assert launch() == gpu.card.uuid

def test_in_worker(gpu):
    assert gpu.run(launch) == gpu.card.uuid

def test_both(any_gpu):
    assert any_gpu.run(launch) == launch() == any_gpu.card.uuid
"""
)
STRAYS = (
    LAUNCHES
    + """
def test_first(gpu):
    assert launch() == gpu.card.uuid

def test_selects_0(gpu):
    cuda.select_device(0)
    launch()

def test_visits_0(gpu):
    with cuda.gpus[0]:
        kept = cuda.to_device(np.arange(3))

def test_thread(gpu):
    found = []
    thread = threading.Thread(target=lambda: found.append(launch()))
    thread.start()
    thread.join()
    assert found == [gpu.card.uuid]

def test_program(gpu):
    code = "from pytest_gpuaccept.probes.cuda_devices import *; print(visible_uuids()[0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == gpu.card.uuid

def test_all_cards(gpu, machine):
    for card in cuda.gpus:
        with card:
            launch()

def test_only_0_of_all(gpu, machine):
    with cuda.gpus[0]:
        for _ in range(11):  # numba frees its memory at every tenth
            cuda.to_device(np.arange(3))

def test_no_fixture():
    assert cuda.get_current_device().id == 0

def test_array_goes_to_the_worker_and_back(gpu):
    def twice(values):
        double[1, 32](values)
        return values
    values = cuda.to_device(np.arange(32))
    back = gpu.run(twice, values)
    assert type(back) is np.ndarray
    gpu.check("unchanged", values, close_to=back // 2)
    gpu.check("one element", values[3:4], equals=3)

def test_pytest_is_no_stranger_to_a_load(gpu):
    assert gpu.check("compute.kernels")
    import time; time.sleep(2.5)
    assert gpu.run(launch) == gpu.card.uuid
"""
)


def test_code_that_names_another_card_fails_and_says_why(tmp_path):
    done = run_suite(tmp_path, STRAYS, machine=["--gpus=2", "--oddity=host-pids"])
    not_passed = {name: x for name, x in outcomes(done).items() if x != "PASSED"}
    assert not_passed == {
        f"{x}[gpu1]": "FAILED" for x in ("selects_0", "visits_0", "only_0_of_all")
    }
    assert "This test is for GPU 1, but it used GPU 0. Its code" in done.output


def test_first_launch_lands_on_a_later_card(tmp_path):
    done = run_suite(tmp_path, MIXED, "-k", "direct and not gpu0", machine=["--gpus=3"])
    assert outcomes(done) == {"direct[gpu1]": "PASSED", "direct[gpu2]": "PASSED"}


def test_card_that_cuda_was_started_without_passes_only_through_the_worker(tmp_path):
    hiding = """
import os
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
cuda.current_context()
del os.environ["CUDA_VISIBLE_DEVICES"]
def test_unchecked(gpu):
    launch()
"""
    done = run_suite(tmp_path, MIXED + hiding, "-k", "gpu1 and not direct")
    assert outcomes(done) == {"in_worker[gpu1]": "PASSED", "unchecked[gpu1]": "FAILED"}
    assert "started in pytest's process without that card" in done.output


@pytest.mark.parametrize(
    ("oddity", "options"), [("host-pids", []), ("host-pids", ["-n2"]), ("no-pids", [])]
)
def test_mixed_suite_runs_every_test_in_a_container(tmp_path, oddity, options):
    done = run_suite(tmp_path, MIXED, *options, machine=["--gpus=2", f"--oddity={oddity}"])
    assert list(outcomes(done).values()) == ["PASSED"] * 5


def test_stranger_is_still_seen_beside_pytests_own_process(tmp_path):
    machine = ["--gpus=2", "--oddity=host-pids", "--fault=busy:0"]
    found = outcomes(run_suite(tmp_path, MIXED, machine=machine))
    not_passed = {name: x for name, x in found.items() if x != "PASSED"}
    assert not_passed == {"direct[gpu0]": "SKIPPED", "in_worker[gpu0]": "SKIPPED"}


def test_busy_card_can_be_read_but_passes_no_launch(tmp_path):
    tests = """
def test_reads(gpu):
    assert gpu.state.temperature_c > 0

def test_shipped_load(gpu):
    gpu.check("memory.bandwidth")

def test_imports_late(gpu):
    from numba import cuda
    cuda.to_device([1])

def test_needs_no_card():
    from numba import cuda

def test_never_begins(gpu):
    print('it', 'began')
"""
    done = run_suite(tmp_path, tests, "--gpu-required", machine=["--gpus=1", "--fault=busy:0"])
    assert list(outcomes(done).values()) == ["PASSED", "FAILED", "FAILED", "PASSED", "FAILED"]
    assert "it began" not in done.output


EXCLUSIVE = ["--gpus=2", "--oddity=exclusive-process"]


def test_refusal_in_exclusive_mode_is_explained(tmp_path):
    done = run_suite(tmp_path, MIXED, "-k", "gpu1", machine=EXCLUSIVE)
    assert outcomes(done) == {"direct[gpu1]": "PASSED", "in_worker[gpu1]": "FAILED"}
    assert "GPU 1 is in exclusive mode, which admits one process, and pytest's own" in done.output


def test_exclusive_card_is_left_to_the_worker_where_pytest_has_only_started_cuda(tmp_path):
    tests = MIXED + "assert len(cuda.gpus)\ntest_again = test_in_worker"
    done = run_suite(tmp_path, tests, "-k", "in_worker or again", machine=EXCLUSIVE)
    assert list(outcomes(done).values()) == ["PASSED"] * 4


@pytest.mark.parametrize(
    ("listed", "outcome"),
    [((1,), "pass"), ((1, 7), "warn"), ((901,), "pass"), ((901, 907), "warn")],
)
def test_pytests_own_process_is_known_by_its_id_or_else_by_the_count(listed, outcome):
    state = State(processes=tuple(Process(pid, "C") for pid in listed))
    assert occupancy.idle(state, our_pids={1}).outcome == outcome
