"""What the stand-in driver shows of a machine, and what it refuses."""

import os
import signal
import subprocess
import threading
import uuid
from pathlib import Path

import pynvml
import pytest
from support.ptx_kernels import kernel
from support.simulated_cuda import allocate, call, launch, result, simulated, use_card
from support.simulated_loads import in_child

# Card 2 has fallen off the bus, so CUDA's own order is 3, 1, 0.
REORDERED = ("--gpus=4", "--oddity=reordered", "--fault=off-the-bus:2")
GUARDED = ("--oddity=exclusive-process:0", "--oddity=display-watchdog:0", "--oddity=mig:1")


def nvml_uuid(index):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index))


def cuda_uuid(ordinal, function="cuDeviceGetUuid"):
    return str(uuid.UUID(bytes=bytes(call(function, ordinal).bytes)))


@pytest.mark.parametrize(
    ("choice", "order", "shown"),
    [
        (None, "FASTEST_FIRST", [3, 1, 0]),
        (None, "PCI_BUS_ID", [0, 1, 3]),
        ("2,0", "FASTEST_FIRST", [0, 3]),
        ("2,0", "PCI_BUS_ID", [3, 0]),
        ("{1},{0}", "FASTEST_FIRST", [1, 0]),
        ("{3:.12}", "PCI_BUS_ID", [3]),
        ("1,-1,0", "PCI_BUS_ID", [1]),
        ("1,GPU-nothing,0", "PCI_BUS_ID", [1]),
    ],
)
@simulated(*REORDERED)
def test_the_environment_chooses_and_orders_the_cards(choice, order, shown):
    uuids = [nvml_uuid(index) if index != 2 else "" for index in range(4)]
    os.environ["CUDA_DEVICE_ORDER"] = order
    if choice:
        os.environ["CUDA_VISIBLE_DEVICES"] = choice.format(*uuids)
    call("cuInit", 0)
    found = [f"GPU-{cuda_uuid(each)}" for each in range(call("cuDeviceGetCount"))]
    assert found == [uuids[index] for index in shown]


@pytest.mark.parametrize(
    ("choice", "error"), [("", 100), ("-1", 100), ("3", 100), ("GPU-", 100), ("0,0", 101)]
)
@simulated(*REORDERED)
def test_a_choice_of_no_card_stops_cuda_for_good(choice, error):
    os.environ["CUDA_VISIBLE_DEVICES"] = choice
    assert result("cuInit", 0) == error
    del os.environ["CUDA_VISIBLE_DEVICES"]
    assert result("cuInit", 0) == error
    assert result("cuDeviceGetCount") == 3


@simulated(*GUARDED)
def test_a_mig_instance_is_seen_alone_and_has_two_uuids():
    parent = nvml_uuid(1)
    handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(pynvml.nvmlDeviceGetHandleByIndex(1), 0)
    instance = pynvml.nvmlDeviceGetUUID(handle)
    os.environ["CUDA_VISIBLE_DEVICES"] = f"{nvml_uuid(0)},{instance}"
    call("cuInit", 0)
    assert call("cuDeviceGetCount") == 1
    assert f"GPU-{cuda_uuid(0)}" == parent
    assert f"MIG-{cuda_uuid(0, 'cuDeviceGetUuid_v2')}" == instance


@simulated()
def test_memory_needs_a_started_driver_and_this_threads_context():
    assert result("cuMemAlloc", 8) == 3
    use_card()
    results = []
    other = threading.Thread(target=lambda: results.append(result("cuMemAlloc", 8)))
    other.start()
    other.join()
    assert results == [201]
    assert result("cuMemAlloc", 8) == 0
    call("cuDevicePrimaryCtxRelease", 0)
    assert result("cuMemAlloc", 8) == 709


@simulated()
def test_a_forked_child_cannot_use_cuda():
    use_card()
    status, output = in_child(lambda: call("cuInit", 0))
    assert status == 1
    assert "NOT_INITIALIZED" in output


@simulated()
def test_a_call_that_is_not_simulated_says_so():
    use_card()
    assert result("cuGraphCreate", 0) == 801


@simulated("--driver=535.104.05", "--capability=8.6")
def test_an_old_driver_lacks_newer_entry_points():
    use_card()
    assert call("cuDriverGetVersion") == 12020
    with pytest.raises(RuntimeError, match="not found"):
        call("cuKernelGetName", kernel("store"))


@pytest.mark.parametrize(
    ("built_for", "error"), [(80, 0), (86, 0), (89, 209), (75, 209), (120, 209)]
)
@simulated("--driver=535.104.05", "--capability=8.6")
def test_machine_code_runs_only_on_its_own_architecture(built_for, error):
    use_card()
    assert launch(kernel("store", built_for), allocate(8), 1) == error


@simulated(*GUARDED, CUDA_VISIBLE_DEVICES="0")
def test_an_exclusive_card_takes_one_process_at_a_time():
    second = ["python", "-c", "from support.simulated_cuda import *; use_card()"]
    os.chdir(Path(__file__).parents[1])
    use_card()
    assert b"DEVICE_UNAVAILABLE" in subprocess.run(second, capture_output=True).stderr
    call("cuDevicePrimaryCtxRelease", 0)
    assert subprocess.run(second).returncode == 0


@pytest.mark.parametrize(("milliseconds", "error"), [(4000, 0), (6000, 702), (0, 702)])
@simulated(*GUARDED, CUDA_VISIBLE_DEVICES="0")
def test_a_displays_watchdog_ends_long_and_endless_kernels(milliseconds, error):
    use_card()
    launch(kernel("sleep"), milliseconds)
    assert result("cuCtxSynchronize") == error


@simulated("--fault=fabric-not-ready")
def test_a_fabric_that_is_not_ready_stops_cuda():
    assert result("cuInit", 0) == 802


@pytest.mark.parametrize("card", [0, 1])
@simulated("--fault=hang:0", "--fault=kernel-hang:1")
def test_a_hung_card_never_answers(card):
    def wait_for_a_fill():
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        use_card()
        call("cuMemsetD8", allocate(8), 0, 8)
        call("cuCtxSynchronize")

    status, output = in_child(wait_for_a_fill, {"CUDA_VISIBLE_DEVICES": str(card)})
    assert status == -signal.SIGALRM, output


@simulated()
def test_the_link_tap_is_silent_in_other_programs():
    done = subprocess.run(["sh", "-c", "echo $LD_PRELOAD | cat"], capture_output=True, text=True)
    assert "link-tap" in done.stdout
    assert (done.returncode, done.stderr) == (0, "")
