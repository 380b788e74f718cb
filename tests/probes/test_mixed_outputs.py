"""Several tools' saved outputs together: in any order, in a bug report, too large or damaged."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judged import certify
from support.saved_logs import (
    card_list,
    dcgm_table,
    findings,
    gpu_burn,
    judged,
    nccl_tests,
)
from support.tool_outputs import (
    DCGM_WORDS,
    H100,
    dcgm_4_json,
    dcgm_4_table,
    ibstat,
    lspci,
    nvlink_status,
)

from pytest_gpuaccept.record.errors import InputError

MIXED = {
    ("compute.gemm", 1): gpu_burn(
        lambda percent, gpu: {"errors": gpu, "gflops": 50000}, [H100] * 2
    ),
    ("memory.remap", 1): dcgm_4_table(*DCGM_WORDS[5][:2]),
    ("memory.pattern", 1): dcgm_4_json(*DCGM_WORDS[1][:2]),
    ("collective.integrity", None): nccl_tests("3"),
    ("nvlink.active", 1): nvlink_status(H100, [18, 17]),
    ("pcie.width", 1): lspci(title="Device 2330") + lspci(1, "02", "Device 2330"),
    ("network.link", "mlx5_1:1"): ibstat({}, {"Rate": 10}),
    ("fabric.ready", 1): "index, fabric.status\n0, Success\n1, Timeout\n",
}


@settings(max_examples=15)
@given(st.permutations(list(MIXED.values())), st.booleans())
def test_outputs_in_any_order_and_any_files_make_one_machine(texts, in_one_file):
    log = judged("$ next\n".join(texts)) if in_one_file else judged(*texts)
    assert findings(log) == dict.fromkeys(MIXED, "fail")
    assert len(log.capture.cards) == 2
    assert log.capture.notes == ()


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("\n".join(card_list([H100] * 129)), "over 128 cards"),
        (dcgm_table(*[("memory", "Pass")] * 2001), "2,000 test results"),
        ("Tested 1 GPUs:\n\tGPU 0: OK\n" * 5000, "4,096 runs"),
    ],
    ids=["cards", "results", "runs"],
)
def test_what_is_over_a_limit_is_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        judged(text)


def test_a_bug_report_s_links_and_ports_are_read(tmp_path):
    rule = "_" * 44 + "\n\n"
    sections = (
        "Start of NVIDIA bug report log file.\n",
        "/usr/bin/lspci -nnDvvvxxxx\n\n" + MIXED["pcie.width", 1],
        "/usr/sbin/ibstat\n\n" + MIXED["network.link", "mlx5_1:1"],
        "/usr/bin/nvidia-smi nvlink --status\n\n" + MIXED["nvlink.active", 1],
        "End of NVIDIA bug report log file.\n",
    )
    (path := tmp_path / "report.log").write_text("".join(rule + x for x in sections))
    done = certify(tmp_path, path)
    failed = {(x["name"], x["gpu"]) for x in done.result["checks"] if x["outcome"] == "fail"}
    assert failed == {("pcie.width", 1), ("nvlink.active", 1), ("network.link", None)}
    assert done.result["cards_present"] == 2
    assert "Not read" not in done.certificate
    assert "By ibstat: It runs at 10 Gb/s" in done.certificate


@pytest.mark.parametrize("text", MIXED.values(), ids=[name for name, _ in MIXED])
@settings(max_examples=20)
@given(data=st.data())
def test_damaged_output_is_judged_or_refused(text, data):
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 60))
    junk = data.draw(st.text('0123456789 ,.:-|"[]()\nGPUe', max_size=6))
    with suppress(InputError):
        assert judged(text[:at] + junk + text[at + length :]).checks
