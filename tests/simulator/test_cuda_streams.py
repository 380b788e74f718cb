"""The stand-in driver puts work off, so that a missing synchronisation shows."""

import numpy as np
import pytest
from support.ptx_kernels import kernel
from support.simulated_cuda import (
    MIB,
    allocate,
    call,
    download,
    launch,
    modelled_seconds,
    pinned,
    result,
    simulated,
    use_card,
)

BLOCKING, NON_BLOCKING = 0, 1


@simulated()
def test_a_copy_to_pinned_memory_arrives_only_when_waited_for():
    use_card()
    on_card, on_host = allocate(8), pinned(8)
    launch(kernel("store"), on_card, 7)
    call("cuMemcpyDtoHAsync", on_host.ctypes.data, on_card, 8, 0)
    assert on_host[0] != 7
    call("cuStreamSynchronize", 0)
    assert on_host[0] == 7


@pytest.mark.parametrize("size", [8, MIB])
@simulated()
def test_pageable_memory_may_be_reused_at_once_and_pinned_memory_may_not(size):
    use_card()
    for source, arriving in ((np.empty(size, np.uint8), 1), (pinned(size), 2)):
        source[:] = 1
        on_card = allocate(size)
        call("cuMemcpyHtoDAsync", on_card, source.ctypes.data, size, 0)
        source[:] = 2
        assert set(download(on_card, size)) == {arriving}


@pytest.mark.parametrize(("flags", "seen"), [(BLOCKING, True), (NON_BLOCKING, False)])
@simulated()
def test_the_default_stream_waits_only_for_blocking_streams(flags, seen):
    use_card()
    cell = allocate(8)
    launch(kernel("store"), cell, 7, stream=call("cuStreamCreate", flags))
    assert (download(cell, 1)[0] == 7) == seen


@pytest.mark.parametrize("waits", [True, False])
@simulated()
def test_one_stream_sees_anothers_work_only_through_an_event(waits):
    use_card()
    cell, on_host, written = allocate(8), pinned(8), call("cuEventCreate", 0)
    writer, reader = call("cuStreamCreate", BLOCKING), call("cuStreamCreate", BLOCKING)
    launch(kernel("store"), cell, 7, stream=writer)
    call("cuEventRecord", written, writer)
    if waits:
        call("cuStreamWaitEvent", reader, written, 0)
    call("cuMemcpyDtoHAsync", on_host.ctypes.data, cell, 8, reader)
    call("cuStreamSynchronize", reader)
    assert (on_host[0] == 7) == waits


@simulated()
def test_an_event_has_no_time_until_it_is_waited_or_polled_for():
    use_card()
    start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
    assert result("cuEventElapsedTime", start, end) == 400
    call("cuEventRecord", start, 0)
    launch(kernel("sleep"), 250)
    call("cuEventRecord", end, 0)
    assert result("cuEventElapsedTime", start, end) == 600
    assert [result("cuEventQuery", end), result("cuEventQuery", end)] == [600, 0]
    assert call("cuEventElapsedTime", start, end) == pytest.approx(250, rel=1e-3)


@simulated()
def test_an_event_keeps_only_its_latest_record():
    use_card()
    start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
    busy, idle = call("cuStreamCreate", NON_BLOCKING), call("cuStreamCreate", NON_BLOCKING)
    launch(kernel("sleep"), 250, stream=busy)
    for event, stream in ((end, busy), (start, idle), (end, idle)):
        call("cuEventRecord", event, stream)
    for stream in (idle, busy):
        call("cuStreamSynchronize", stream)
    assert call("cuEventElapsedTime", start, end) == 0


@simulated()
def test_a_full_queue_runs_its_oldest_work():
    use_card()
    store, on_host = kernel("store"), pinned(8)
    for _ in range(1100):
        launch(store, on_host.ctypes.data, 7)
    assert on_host[0] == 7


@pytest.mark.parametrize(
    ("name", "offset", "error"),
    [("store", 56, 0), ("store", 64, 700), ("store", -8, 700), ("store", 4, 716)],
)
@simulated()
def test_a_bad_access_is_reported_late_and_for_ever(name, offset, error):
    use_card()
    assert launch(kernel(name), allocate(64) + offset, 7) == 0
    assert result("cuCtxSynchronize") == error
    assert result("cuMemAlloc", 8) == error
    use_card(1)
    assert result("cuMemAlloc", 8) == 0


@pytest.mark.parametrize(("offset", "error"), [(56, 0), (64, 700), (4, 716)])
@simulated()
def test_shared_memory_has_bounds_too(offset, error):
    use_card()
    launch(kernel("store_shared"), offset)
    assert result("cuCtxSynchronize") == error


@pytest.mark.parametrize(("blocks", "threads"), [(0, 1), (1, 0), (1, 1025), (2**31, 1)])
@simulated()
def test_an_impossible_launch_is_refused(blocks, threads):
    use_card()
    assert launch(kernel("store"), allocate(8), 7, blocks=blocks, threads=threads) == 1


@pytest.mark.parametrize(("enabled", "error"), [(True, 0), (False, 700)])
@simulated()
def test_a_kernel_reaches_another_card_only_with_peer_access(enabled, error):
    peer = use_card(1)
    remote = allocate(8)
    use_card(0)
    if enabled:
        call("cuCtxEnablePeerAccess", peer, 0)
        assert result("cuCtxEnablePeerAccess", peer, 0) == 704
    launch(kernel("store"), remote, 7)
    assert result("cuCtxSynchronize") == error


@pytest.mark.parametrize(("function", "ordered"), [("cuMemcpyPeer", 1), ("cuMemcpyPeerAsync", 0)])
@simulated()
def test_an_asynchronous_peer_copy_does_not_wait_for_the_other_card(function, ordered):
    there = use_card(1)
    source = allocate(8)
    launch(kernel("store"), source, 7)
    here = use_card(0)
    target, stream = allocate(8), [] if ordered else [0]
    call(function, target, here, source, there, 8, *stream)
    assert (download(target, 1)[0] == 7) == ordered


@pytest.mark.parametrize(("card", "memory_share", "link_share"), [(0, 0.3, 0.1), (1, 1, 1)])
@simulated("--fault=slow-memory:0", "--fault=slow-host-copy:0")
def test_speeds_follow_from_the_bus_and_the_link(card, memory_share, link_share):
    use_card(card)
    size = 4 * MIB
    first, second, on_host = allocate(size), allocate(size), pinned(size).ctypes.data
    on_card_s = modelled_seconds(lambda: call("cuMemcpyDtoD", first, second, size))
    to_card_s = modelled_seconds(lambda: call("cuMemcpyHtoDAsync", first, on_host, size, 0))
    memory_gbps, link_gbps = 7000 * 384 / 4000, 16 * 1.969
    assert 0.85 < 2 * size / on_card_s / 1e9 / memory_gbps / memory_share < 0.9
    assert 0.85 < size / to_card_s / 1e9 / link_gbps / link_share < 0.9


@simulated()
def test_a_tiny_kernel_costs_only_its_traffic():
    use_card()
    store, cell = kernel("store"), allocate(8)
    assert 0 < modelled_seconds(lambda: launch(store, cell, 7)) < 1e-10
