"""Logs with reboots, gaps and few columns, and tools that stopped for a reason of their own."""

import subprocess
import sys

import pytest
from support.saved_logs import (
    RTX_4090,
    as_csv,
    csv_rows,
    dcgm_table,
    dmon,
    findings,
    judged,
    last,
    nccl_tests,
)

CLOCK, FLAGS, POWER = "clocks.current.sm [MHz]", "clocks_event_reasons.active", "power.draw [W]"
CORE, LOAD = "temperature.gpu", "utilization.gpu [%]"


def on_card_1(readings, from_s=0, until_s=10**6):
    return lambda second, gpu: readings if gpu == 1 and from_s <= second < until_s else {}


def test_cards_that_a_reboot_numbers_anew_are_still_themselves():
    header, *rows = csv_rows(60, 4, on_card_1(None, 30))
    before, after = rows[:120], rows[120:]
    for row in after:
        row[1] = str(max(int(row[1]) - 1, 0))
    log = judged(as_csv([header, *before, header, *after]))
    assert (len(log.capture.cards), findings(log)) == (4, {("gpu.reachable", 1): "warn"})


OVERHEATED = {("thermal.core", 1): "fail", ("thermal.peers", 1): "warn"}


@pytest.mark.parametrize("cut_at", [5, 25, 50, 90, 150])
@pytest.mark.parametrize(("core_c", "found"), [(66, {}), (104, OVERHEATED)])
def test_a_logger_restarted_after_a_crash_may_have_other_columns(cut_at, core_c, found):
    *whole, cut_off = as_csv(csv_rows()).splitlines(keepends=True)
    rows = csv_rows(change=on_card_1({CORE: core_c}))
    gen, width = (rows[0].index(f"pcie.link.{name}.current") for name in ("gen", "width"))
    for row in rows:
        row[gen], row[width] = row[width], row[gen]
    text = "".join(whole) + cut_off[:-1][:cut_at] + as_csv(rows)
    assert findings(judged(text)) == found


def test_dmon_restarted_after_a_crash_is_read_under_its_new_header():
    later = "# gpu gtemp  pwr\n" + "    0    60  140\n    1    60  140\n" * 9
    text = "# gpu  pwr gtemp\n" + "    0  300    60\n    1  300    60\n" * 5 + "    0  3" + later
    assert findings(judged(text)) == {}


def test_a_card_that_goes_missing_and_comes_back_is_named():
    rows = csv_rows(100, change=on_card_1(None, 20, 80))
    assert findings(judged(as_csv(rows))) == {("gpu.reachable", 1): "warn"}


def test_a_gap_in_every_card_s_rows_is_no_finding():
    rows = csv_rows(400, change=lambda second, gpu: None if 20 < second < 380 else {})
    assert findings(judged(as_csv(rows))) == {}


@pytest.mark.parametrize(("core_c", "found"), [(88, {("throttle.thermal", 1): "fail"}), (60, {})])
def test_one_row_of_a_sparse_log_shows_hardware_slowdown_on_a_hot_card(core_c, found):
    rows = csv_rows(change=on_card_1({CORE: core_c, FLAGS: "0x48"}, 3000, 3300), step_s=300)
    assert findings(judged(as_csv(rows))) == found


def test_a_card_has_two_minutes_to_cool_however_sparse_the_rows():
    resting = {CORE: 84, LOAD: 0, POWER: "40.00", CLOCK: 210, FLAGS: "0x1"}
    hot = judged(as_csv(csv_rows(change=on_card_1(resting, 120), step_s=60)))
    assert findings(hot) == {("thermal.core", 1): "warn"}
    assert findings(judged(as_csv(csv_rows(60, change=on_card_1(resting, 10))))) == {}


@pytest.mark.parametrize(
    ("until_s", "found"), [(1.35, {}), (3, {("throttle.hardware", 1): "fail"})]
)
def test_a_flicker_is_one_in_the_shortest_log_too(until_s, found):
    rows = csv_rows(25, change=on_card_1({FLAGS: "0x8"}, 1, until_s), step_s=0.1)
    assert findings(judged(as_csv(rows))) == found


def test_a_slow_link_at_a_low_clock_is_not_blamed_on_the_slot():
    stuck = {CLOCK: 210, POWER: "60.00", "pcie.link.gen.current": 1}
    log = judged(as_csv(csv_rows(change=on_card_1(stuck))))
    assert findings(log) == {("throttle.clocks", 1): "fail"}


@pytest.mark.parametrize(
    ("readings", "found"),
    [
        ({"pclk": 210, "pwr": 60}, {("throttle.clocks", 1): "warn"}),
        ({"pclk": 450, "pwr": 150, "gtemp": 89, "tviol": 1}, {("throttle.thermal", 1): "fail"}),
        ({"pclk": 585, "pwr": 70, "pviol": 100}, {}),
    ],
    ids=["stuck", "held by heat", "a T4 at its power cap"],
)
def test_dmon_alone_shows_a_card_that_is_slow_for_any_model(readings, found):
    assert findings(judged(dmon(change=on_card_1(readings)))) == found


@pytest.mark.parametrize(("mhz", "found"), [(1500, {("throttle.thermal", 1): "warn"}), (2400, {})])
def test_a_hot_slow_card_is_named_without_flags_power_or_model(mhz, found):
    rows = csv_rows(change=on_card_1({CORE: 88, CLOCK: mhz}, 10))
    without = [FLAGS, "name", "clocks.max.sm", "power.draw", "power.limit", "power.default_limit"]
    assert findings(judged(as_csv(rows, without))) == found


@pytest.mark.parametrize(
    "message",
    [
        "GPU 0 cuCtxCreate: 'CUDA-capable device(s) is/are busy or unavailable'",
        "Unable to find a corresponding CUDA device for GPU 0: 'invalid device ordinal'",
        "GPU 0 Error using CUDA API cuInit: 'no CUDA-capable device is detected'",
        "ECC memory for GPU 0 is in a pending state.",
        "Could not query field ecc_dbe_volatile_total for GPU 0",
        "Page Retirement/Row Remap: Could not query field row_remap_failure for GPU 0",
        "Error using DCGM API dcgmWatchFields",
    ],
)
def test_dcgm_s_own_trouble_condemns_no_card_of_the_test(message):
    log = judged(dcgm_table(("GPU Memory", "Fail - All"), ("Warning", message)))
    assert (findings(log), log.outcomes("memory.pattern")) == ({}, {"not-run"})


def test_a_fault_beside_dcgm_s_own_trouble_counts():
    message = "Could not query field gpu_temp for GPU 0, GPU 0 has fallen off the bus"
    log = judged(dcgm_table(("Diagnostic", "Fail - GPU: 0"), ("Warning", message)))
    assert findings(log) == {("gpu.reachable", 0): "fail"}


def test_one_card_s_fault_that_stops_dcgm_s_test_fails_that_card_alone():
    message = "Found 12 faulty memory elements on GPU 0"
    log = judged(dcgm_table(("Diagnostic", "Fail - All"), ("Warning", message)))
    assert findings(log) == {("compute.gemm", 0): "fail", ("compute.gemm", 1): "warn"}


@pytest.mark.parametrize(
    ("error", "name"),
    [
        ("system not yet initialized", "fabric.ready"),
        ("uncorrectable ECC error encountered", "ecc.uncorrected"),
        ("uncorrectable NVLink error detected during the execution", "nvlink.errors"),
    ],
)
def test_a_cuda_error_that_names_a_fault_fails_whichever_tool_printed_it(error, name):
    for text in (
        nccl_tests(ended=False) + f"node0: Test CUDA failure common.cu:941 '{error}'\n",
        f"Couldn't init CUDA: Error (gpu_burn-drv.cpp:305): {error}\n",
        dcgm_table(("GPU Memory", "Fail - GPU: 0"), ("Warning", f"GPU 0 cuInit: '{error}'")),
    ):
        assert judged(text).findings == {name: "fail"}


def test_dcgm_4_s_retired_pages_are_not_taken_for_remapped_rows():
    message = "Page Retirement/Row Remap: A pending retired page has been detected in GPU 1."
    log = judged(dcgm_table(("software", "Fail"), ("", "GPU1: Fail"), ("Warning: GPU1", message)))
    assert last(log, "memory.retired", 1).outcome == "fail"


def test_a_live_run_imports_no_reader_of_captures():
    code = "import sys, pytest_gpuaccept.running.run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pytest_gpuaccept.running.checker" in modules
    readers = ("capture.gather", "capture.series", "capture.tools", "running.captured")
    assert [name for name in modules if name.endswith(readers)] == []


@pytest.mark.parametrize(
    ("more", "without", "outcome"),
    [({}, [FLAGS], "warn"), ({"memory.used [MiB]": 20000}, [FLAGS], "fail"), ({}, [], "fail")],
)
def test_idle_clock_fails_only_where_more_than_utilisation_shows_work(more, without, outcome):
    rows = csv_rows(change=on_card_1({CLOCK: 210, POWER: "25.00"}), fields=RTX_4090 | more)
    assert findings(judged(as_csv(rows, without))) == {("throttle.clocks", 1): outcome}


def test_heavier_load_is_not_the_cost_of_a_flag_in_a_log_without_power():
    def change(second, gpu):
        return {CLOCK: 2800} if second < 20 else {CLOCK: 2350, CORE: 83, FLAGS: "0x24"}

    log = judged(as_csv(csv_rows(200, 1, change), ["power.draw"]))
    assert findings(log) == {("throttle.thermal", 0): "warn"}


def test_failed_reads_of_a_sensor_are_no_temperatures():
    assert findings(judged(as_csv(csv_rows(change=on_card_1({CORE: 511}, 10, 14))))) == {}
