"""A simulated card's memory: how much there is, and what can be wrong with it."""

import numpy as np
import pynvml
import pytest
from support.ptx_kernels import kernel
from support.simulated_cuda import (
    MIB,
    allocate,
    call,
    download,
    launch,
    result,
    simulated,
    upload,
    use_card,
)

GIB = 1 << 30
STUCK, ALIASED, HOT, BAD_SM = range(4)
DEFECTIVE = (
    "--gpus=4",
    f"--fault=stuck-bit:{STUCK}",
    f"--fault=address-alias:{ALIASED}",
    f"--fault=hot-bit:{HOT}",
    f"--fault=bad-sm:{BAD_SM}",
    f"--fault=p2p-corruption:{BAD_SM}",
)


def free_bytes():
    return call("cuMemGetInfo")[0]


def misread_words(share_of_free, pattern):
    """The bits that came back wrong, in each word that did."""
    written = pattern(int(free_bytes() * share_of_free) // 8)
    address = upload(written)
    difference = download(address, len(written), np.uint64) ^ written
    call("cuMemFree", address)
    return difference[difference != 0].tolist()


def zeros(count):
    return np.zeros(count, np.uint64)


def own_address(count):
    return np.arange(count, dtype=np.uint64)


@simulated()
def test_memory_runs_out_and_comes_back():
    use_card()
    everything = allocate(free_bytes())
    assert result("cuMemAlloc", 1) == 2
    assert result("cuMemFree", everything + 8) == 1
    call("cuMemFree", everything)
    assert result("cuMemFree", everything) == 1
    assert download(allocate(MIB), MIB).all()


@simulated()
def test_nvml_sees_what_cuda_holds():
    use_card()
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    before = pynvml.nvmlDeviceGetMemoryInfo(card).used
    allocate(4 * MIB)
    assert pynvml.nvmlDeviceGetMemoryInfo(card).used == before + 4 * MIB


@simulated()
def test_a_copy_past_the_end_is_refused():
    use_card()
    address, values = allocate(100), np.zeros(101, np.uint8)
    assert result("cuMemcpyHtoD", address, values.ctypes.data, 101) == 1
    assert result("cuMemcpyDtoH", values.ctypes.data, address + 1, 100) == 1
    assert result("cuMemsetD8", address, 0, 101) == 1


@simulated("--vram-mib=196608", "--free-mib=196000")
def test_a_192_gb_card_has_its_own_cell_at_every_offset():
    use_card()
    start, store = allocate(190 * GIB), kernel("store")
    offsets = [0, 32 * MIB, 4 * GIB, 8 * GIB, 190 * GIB - 8]
    for offset in offsets:
        launch(store, start + offset, offset)
    assert [download(start + offset, 1, np.uint64)[0] for offset in offsets] == offsets
    assert download(start + 100 * GIB, 64).all()


@simulated("--gpus=1", "--vram-mib=1048576", "--free-mib=1048000")
def test_filling_more_than_the_host_has_is_an_error_and_not_a_crash():
    use_card()
    size = free_bytes()
    call("cuMemsetD8", allocate(size), 0, size)
    assert result("cuCtxSynchronize") == 304


@simulated(*DEFECTIVE)
def test_a_stuck_bit_is_met_only_by_a_test_of_nearly_all_memory():
    use_card(STUCK)
    assert misread_words(0.5, zeros) == []
    (bits,) = misread_words(0.95, zeros)
    assert bits.bit_count() == 1


@simulated(*DEFECTIVE)
def test_an_alias_is_met_only_by_a_pattern_that_differs_by_address():
    use_card(ALIASED)
    assert misread_words(0.95, zeros) == []
    assert len(misread_words(0.95, own_address)) == 8192


@simulated(*DEFECTIVE)
def test_a_hot_bit_fails_once_work_has_heated_the_card():
    use_card(HOT)
    assert misread_words(0.95, zeros) == []
    scratch = allocate(8)
    while not misread_words(0.95, zeros):
        for _ in range(100):
            call("cuMemsetD8", scratch, 0, 8)
            call("cuCtxSynchronize")


@pytest.mark.parametrize(("card", "faulty"), [(BAD_SM, [2]), (STUCK, [])])
@simulated(*DEFECTIVE)
def test_a_bad_multiprocessor_spoils_only_its_own_float_sums(card, faulty):
    use_card(card)
    address = allocate(16 * 12)
    launch(kernel("multiply"), address, blocks=16)
    rows = download(address, 16, [("sm", "u4"), ("real", "f4"), ("whole", "u4")])
    assert set(rows["sm"]) == set(range(8))
    assert set(rows["sm"][rows["real"] != 15]) == set(faulty)
    assert set(rows["whole"]) == {15}


@pytest.mark.parametrize("direct", [True, False])
@simulated(*DEFECTIVE)
def test_only_the_direct_path_corrupts_peer_copies(direct):
    there = use_card(STUCK)
    source = upload(zeros(1024))
    here = use_card(BAD_SM)
    target = allocate(8192)
    if direct:
        call("cuCtxEnablePeerAccess", there, 0)
    call("cuMemcpyPeer", target, here, source, there, 8192)
    assert download(target, 8192).any() == direct
