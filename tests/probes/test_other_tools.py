"""The saved output of tools that test the cards: gpu-burn, dcgmi diag and nccl-tests."""

import re

import pytest
from support.saved_logs import (
    dcgm_table,
    findings,
    gpu_burn,
    judged,
    last,
    nccl_tests,
)
from support.tool_outputs import (
    DCGM_WORDS,
    H100,
    RTX_3090,
    dcgm_3_json,
    dcgm_3_table,
    dcgm_4_json,
    dcgm_4_table,
)

from pytest_gpuaccept.record.errors import InputError


def on_card_1(figures, start=50, end=101):
    return lambda percent, gpu: figures if gpu == 1 and start <= percent < end else {}


BURNS = {
    "healthy": (on_card_1({}), {}, "pass"),
    "errors that a summary cleared": (
        on_card_1({"errors": 7}, 50, 54),
        {"compute.gemm": "fail"},
        "fail",
    ),
    "a death": (on_card_1({"products": -1, "errors": -1}), {"compute.kernels": "fail"}, "not-run"),
    "a hang, called OK": (on_card_1({"products": 4000}), {"gpu.responsive": "fail"}, "not-run"),
    "no work, called OK": (on_card_1({"products": 0, "gflops": 0}, 0), {}, "not-run"),
    "it never started": (on_card_1({"products": -1, "errors": 1278531568}, 0), {}, "not-run"),
    "slower than its like": (on_card_1({"gflops": 20000}, 0), {"peers.spread": "warn"}, "pass"),
    "too hot": (on_card_1({"temp": 101}, 90, 96), {"thermal.core": "fail"}, "pass"),
}


@pytest.mark.parametrize(("change", "found", "products"), BURNS.values(), ids=BURNS)
def test_gpu_burn_is_judged_by_its_evidence(change, found, products):
    log = judged(gpu_burn(change))
    assert findings(log) == {(name, 1): outcome for name, outcome in found.items()}
    assert [last(log, "compute.gemm", gpu).outcome for gpu in (0, 1)] == ["pass", products]
    assert all("gpu-burn" in check.seen for check in log.checks if check.is_finding)


@pytest.mark.parametrize(
    "text",
    [
        gpu_burn(until=40),
        "Tested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: OK\n",
        gpu_burn(lambda percent, gpu: {"products": -1} if percent == 40 else {}, until=40),
        "Couldn't init CUDA: Error (gpu_burn-drv.cpp:305): unknown error\n",
    ],
    ids=["cut off", "only its verdict", "killed", "no CUDA"],
)
def test_a_burn_that_proves_nothing_neither_passes_nor_fails(text):
    log = judged(text)
    assert (log.outcomes("compute.gemm"), findings(log)) == ({"not-run"}, {})


def test_a_slow_burn_fails_where_the_capture_shows_that_the_card_has_its_power():
    limits = "index, power.limit [W], power.default_limit [W]\n0, 350 W, 350 W\n1, 350 W, 350 W\n"
    log = judged(gpu_burn(lambda percent, gpu: {"gflops": 9000}), limits)
    assert findings(log) == {("compute.flops", 0): "fail", ("compute.flops", 1): "fail"}


@pytest.mark.parametrize(
    ("run", "subject"),
    [
        ({"names": [RTX_3090] * 4, "workers": 1, "devices": [2]}, 2),
        ({"names": [RTX_3090] * 4, "workers": 1, "devices": [0]}, "gpu-burn's device 0"),
        ({"names": ["NVIDIA T400", RTX_3090]}, "gpu-burn's device 0"),
    ],
    ids=["-i 2", "one card shown to CUDA", "unlike cards"],
)
def test_a_burn_s_errors_go_to_a_card_only_if_the_log_shows_which(run, subject):
    log = judged(gpu_burn(lambda percent, gpu: {"errors": int(gpu == 0)}, **run))
    assert findings(log) == {("compute.gemm", subject): "fail"}


def test_a_later_clean_burn_does_not_clear_an_earlier_one():
    log = judged(gpu_burn(on_card_1({"errors": 3})) + gpu_burn())
    assert (findings(log), len(log.capture.cards)) == ({("compute.gemm", 1): "fail"}, 2)


DCGM_FORMS = [dcgm_3_table, dcgm_4_table, dcgm_3_json, dcgm_4_json]


@pytest.mark.parametrize("form", DCGM_FORMS)
def test_each_of_dcgm_s_faults_goes_to_its_check_and_card(form):
    for test, message, name in DCGM_WORDS:
        log = judged(form(test, message))
        assert findings(log) == {(name, 1): "fail"}
        assert last(log, name, 1).seen == f"dcgmi diag's {test} test failed: {message}"
        assert log.capture.notes == ()


@pytest.mark.parametrize("form", DCGM_FORMS)
def test_a_test_that_dcgm_could_not_run_condemns_no_card(form):
    log = judged(form("memory", "GPU 1: 'CUDA-capable device(s) is/are busy or unavailable'"))
    assert [last(log, "memory.pattern", gpu).outcome for gpu in (0, 1)] == ["pass", "not-run"]
    assert findings(judged(form("software", "Persistence mode for GPU 1 is disabled."))) == {}


def test_a_flicker_of_heat_that_dcgm_fails_only_warns():
    log = judged(dcgm_4_table("diagnostic", "Thermal violations totaling 0.0 seconds started"))
    assert findings(log) == {("throttle.thermal", 1): "warn"}


def test_the_only_card_s_death_at_work_fails():
    log = judged(
        gpu_burn(lambda percent, gpu: {"products": -1} if percent == 40 else {}, [H100], until=40)
    )
    assert findings(log) == {("compute.kernels", 0): "fail"}


def test_dcgm_s_pass_counts_only_for_a_test_that_did_its_work():
    rows = (
        ("GPU Memory", "Pass - All"),
        ("Warning", "Couldn't allocate 75% of GPU memory on GPU 1"),
    )
    log = judged(dcgm_table(*rows, ("Diagnostic", "Skip - All")))
    assert [last(log, "memory.pattern", gpu).outcome for gpu in (0, 1)] == ["pass", "not-run"]
    assert log.outcomes("compute.gemm") == set()


def test_dcgm_s_failure_of_no_named_card_is_not_held_against_all():
    log = judged(dcgm_table(("Page Retirement/Row Remap", "Fail")))
    assert findings(log) == {("memory.remap", "a card that dcgmi diag does not name"): "fail"}
    assert set(findings(judged(dcgm_table(("PCIe", "Fail - All"))))) == {
        ("pcie.bandwidth", 0),
        ("pcie.bandwidth", 1),
    }


def test_dcgm_s_json_is_refused_if_it_is_cut_off():
    with pytest.raises(InputError, match="JSON is not whole"):
        judged(dcgm_3_json("memory", "")[:-30])


OLD_NCCL = nccl_tests(wrong="2e-07", ended=False).replace("#wrong", "error")
COLLECTIVES = {
    "right": (nccl_tests(), "pass"),
    "wrong": (nccl_tests("1.3e+06"), "fail"),
    "wrong, and cut off": (nccl_tests("3", ended=False), "fail"),
    "wrong, under mpirun": (re.sub("(?m)^", "[1,0]<stdout>:", nccl_tests("3", hosts=2)), "fail"),
    "unchecked, called OK": (nccl_tests("N/A"), "not-run"),
    "of one card": (nccl_tests(ranks=1), "not-run"),
    "cut off": (nccl_tests(ended=False), "not-run"),
    "failed": (nccl_tests() + "node: Test NCCL failure common.cu:9 'system error'\n", "not-run"),
    "an old one's rounding": (OLD_NCCL + "# Out of bounds values : 0 OK\n", "pass"),
    "an old one's failure": (OLD_NCCL + "# Out of bounds values : 2 FAILED\n", "fail"),
    "with no operation": (nccl_tests("3", ended=False).replace("sum", "   "), "fail"),
}


@pytest.mark.parametrize(("text", "outcome"), COLLECTIVES.values(), ids=COLLECTIVES)
def test_nccl_tests_is_judged_by_its_evidence(text, outcome):
    check = last(judged(text), "collective.integrity")
    assert check.outcome == outcome
    assert "nccl-tests" in check.seen


def test_a_whole_board_s_all_reduce_has_a_floor():
    assert judged(nccl_tests(ranks=8, bus_gbps=470)).outcomes("collective.allreduce") == {"pass"}
    assert judged(nccl_tests(ranks=8, bus_gbps=120)).findings == {"collective.allreduce": "warn"}
    assert judged(nccl_tests(ranks=8, bus_gbps=40, hosts=2)).findings == {}
