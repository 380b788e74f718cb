"""The host's memory, tested for real, and the rules that size and judge that test."""

# ruff: noqa: F811

import ctypes
import os
from functools import partial
from itertools import chain, islice

import pytest
from support.host_files import machine_files  # noqa: F401
from support.runs import run, write

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.host_memory import MemoryPlan, MemoryRound, NodeShare
from pytest_gpuaccept.loads.host_memory.asked_floor import held_to
from pytest_gpuaccept.loads.host_memory.load import judge_node, judge_round, why_untimed
from pytest_gpuaccept.loads.host_memory.plan import plan_memory
from pytest_gpuaccept.loads.host_memory.work import CoreMemory, pattern_rounds
from pytest_gpuaccept.probes.edac import read_memory_errors
from pytest_gpuaccept.probes.numa import NumaNode
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.rules.machine_log import with_counters
from pytest_gpuaccept.running.processes.worker import Worker

MIB, GIB = 2**20, 2**30
CORES = tuple(sorted(os.sched_getaffinity(0)))
PATTERN = bytes(range(251)) * 600
V1, V2 = "/sys/fs/cgroup/memory/job/memory", "/sys/fs/cgroup/job/memory"


def meminfo(prefix="", **sizes):
    return "\n".join(f"{prefix}{name}: {size // 1024} kB" for name, size in sizes.items())


@pytest.fixture
def host(machine_files):
    """A machine with 64 GiB available, and a job in cgroups that have no limit yet."""
    machine_files(
        {
            "/proc/meminfo": meminfo(MemFree=2 * GIB, MemAvailable=64 * GIB, SwapTotal=0),
            "/proc/self/cgroup": "4:memory:/job/step\n0::/job/step",
            "/sys/fs/cgroup/cpu.max": "200000 100000",
            "/sys/devices/system/node/possible": "0",
        }
    )
    return machine_files


@pytest.mark.parametrize("size", [4096, 130_496 + 576, 3 * MIB])
def test_one_changed_bit_is_caught_and_placed_wherever_it_is(size):
    region = CoreMemory(size)
    region.fill(PATTERN)
    for offset in {0, size // 3, min(130_495, size - 1), min(130_496, size - 1), size - 1}:
        assert region.holds(PATTERN)
        region.memory[offset] ^= 0x20
        assert (region.holds(PATTERN), region.first_wrong(PATTERN)) == (False, (offset, 0x20))
        region.memory[offset] ^= 0x20


def test_two_addresses_that_share_a_page_disagree():
    region = CoreMemory(4 * MIB)
    region.fill(PATTERN)
    ctypes.memmove(region.address + MIB, region.address + 3 * MIB, 4096)
    assert region.first_wrong(PATTERN)[0] == MIB


def test_every_core_tests_its_share_and_the_plan_is_passed():
    plan = MemoryPlan((NodeShare(NumaNode(0, CORES), MIB),))
    worker = Worker("host")
    try:
        rounds = filter(None, worker.stream(pattern_rounds, plan, None, 0.0, 0.05, timeout_s=120))
        first = next(rounds)
        for _ in islice(rounds, 20):  # as a round starts, two threads may be swapping cores
            threads = map(int, os.listdir(f"/proc/{worker.pid}/task"))  # noqa: PTH208
            pinned = [os.sched_getaffinity(x) for x in threads if x != worker.pid]
            if sorted(chain(*pinned)) == list(CORES):
                break
    finally:
        worker.close()
    assert sorted(chain(*pinned)) == list(CORES)
    assert (judge_round(plan, first).outcome, first.gbps[0] > 0) == ("pass", True)


@pytest.mark.parametrize(
    ("files", "small", "large"),
    [
        ({}, GIB, 32 * GIB),
        ({f"{V2}.max": 8 * GIB, f"{V2}.current": 4 * GIB}, 256 * MIB, 2 * GIB),
        ({f"{V2}.max": "max", f"{V2}.high": 2 * GIB, f"{V2}.current": GIB}, 64 * MIB, GIB // 2),
        (
            {
                f"{V1}.limit_in_bytes": 4 * GIB,
                f"{V1}.usage_in_bytes": 4 * GIB,
                f"{V1}.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            },
            64 * MIB,
            GIB // 2,
        ),
        (
            {"/proc/meminfo": meminfo(MemFree=GIB, MemAvailable=64 * GIB, SwapTotal=GIB)},
            768 * MIB,
            768 * MIB,
        ),
    ],
    ids=["free", "v2", "v2-high", "v1-with-cache", "swap"],
)
def test_share_keeps_within_what_is_available(host, files, small, large):
    host(files)
    sizes = [plan_memory(large=x).size_bytes for x in (False, True)]
    assert sizes == pytest.approx([small, large], abs=4096 * len(CORES))
    assert sizes[1] <= large


@pytest.mark.skipif(len(CORES) < 2, reason="one core cannot be thinned out")
@pytest.mark.parametrize(("quota", "cores"), [(0.5, CORES[:1]), (0.96 * len(CORES), CORES)])
def test_soak_leaves_a_cpu_quota_to_the_cards(host, quota, cores):
    host({"/sys/fs/cgroup/cpu.max": f"{quota * 100_000:.0f} 100000"})
    [share] = plan_memory(large=True).shares
    assert share.node.cores == cores
    assert share.size_bytes == pytest.approx(32 * GIB, abs=4096 * len(CORES))


def test_tight_limit_is_refused_in_words(host):
    host({f"{V2}.max": 200 * MIB, f"{V2}.current": 180 * MIB})
    with pytest.raises(SoftwareError, match="Only 20 MiB of memory is available"):
        plan_memory(large=False)


def test_memory_is_given_back_when_others_come_to_need_it(host):
    plan = MemoryPlan((NodeShare(NumaNode(0, CORES[:1]), MIB),), reserve_bytes=GIB)
    worker = Worker("host")
    rounds = worker.stream(pattern_rounds, plan, None, 0.0, 0.3, timeout_s=120)
    try:
        next(rounds)
        host({f"{V2}.max": 4 * GIB, f"{V2}.current": 4 * GIB})
        with pytest.raises(SoftwareError, match="given back"):
            list(rounds)
    finally:
        worker.close()


@pytest.mark.skipif(len(CORES) < 2, reason="two nodes need two cores")
def test_no_node_gives_more_than_its_part_and_misplaced_pages_are_not_timed(host):
    for node, free in enumerate((32 * MIB, 16 * MIB, GIB)):
        folder, cores = f"/sys/devices/system/node/node{node}", (*CORES[:2], "")
        sizes = meminfo(f"Node {node} ", MemTotal=GIB, MemFree=free)
        host({f"{folder}/cpulist": cores[node], f"{folder}/meminfo": sizes})
    plan = plan_memory(large=False)
    assert [(x.node.cores, x.size_bytes) for x in plan.shares] == [
        (CORES[:1], 2 * MIB),
        (CORES[1:2], MIB),
    ]
    absent = NodeShare(NumaNode(999, CORES[:1]), MIB)  # so its pages are on another node
    worker = Worker("host")
    try:
        plan = MemoryPlan((plan.shares[1], absent))
        [first] = filter(None, worker.stream(pattern_rounds, plan, 1, 0.0, timeout_s=120))
    finally:
        worker.close()
    assert (999 in first.remote) == os.path.exists("/proc/self/numa_maps")  # noqa: PTH110
    large = NodeShare(absent.node, GIB)
    assert "another NUMA node" in why_untimed(large, MemoryRound({}, remote=(999,)))
    assert "too little" in why_untimed(absent, MemoryRound({}))
    assert why_untimed(large, MemoryRound({})) == ""


def test_a_share_that_many_cores_hold_in_their_caches_is_not_timed():
    node = NumaNode(0, tuple(range(128)))
    assert "too little" in why_untimed(NodeShare(node, 4 * MIB), MemoryRound({}))
    assert why_untimed(NodeShare(node, 64 * MIB), MemoryRound({})) == ""


@pytest.mark.parametrize(
    ("gbps", "core_share", "is_alone", "outcome"),
    [
        (210, 1, True, "pass"),
        (150, 1, True, "fail"),
        (150, 1, False, "not-run"),
        (12, 1 / 56, False, "pass"),
        (3, 1 / 56, False, "not-run"),
        (60, 1 / 2, True, "not-run"),  # the other cores may be another job's
    ],
)
def test_a_spec_s_floor_shrinks_with_the_job_s_cores(gbps, core_share, is_alone, outcome):
    [share] = shares((56, 1024))
    check = judge_node(share, [], {0: gbps})
    asked = Limit(at_least=200, origin="baseline.toml")
    assert held_to(asked, check, core_share, is_alone=is_alone).outcome == outcome


def test_a_one_core_job_is_not_failed_by_the_whole_machine_s_floor(tmp_path):
    write(tmp_path, "root/sys/devices/system/node/node0/cpulist", "0-999")
    write(tmp_path, "root/proc/meminfo", meminfo(MemTotal=8 * GIB, MemAvailable=5 * GIB))
    write(tmp_path, "root/sys/devices/system/node/node0/meminfo", meminfo(MemFree=5 * GIB))
    write(tmp_path, "test_it.py", "def test_it(machine): machine.check('host.memory_bandwidth')")
    write(tmp_path, "spec.toml", '[limits."host.memory_bandwidth"]\nat_least = 200')
    asked = ("test_it.py", "--gpu-tier=standard", "--gpu-spec=spec.toml")
    one_core = partial(os.sched_setaffinity, 0, CORES[:1])
    done = run(tmp_path, *asked, machine=["--gpus=1", "--overlay=root"], preexec_fn=one_core)
    check = done.check("host.memory_bandwidth")
    assert (done.code, check["outcome"], check["limit"]["at_least"]) == (0, "pass", 0.2)


def shares(*nodes):
    return [
        NodeShare(NumaNode(number, tuple(range(cores)), gib * GIB), GIB)
        for number, (cores, gib) in enumerate(nodes)
    ]


@pytest.mark.parametrize(
    ("nodes", "gbps", "outcomes"),
    [
        (shares((56, 1024), (56, 1024)), (230, 221), "pass pass"),
        (shares((56, 1024), (56, 896)), (230, 200), "pass warn"),
        (shares(*[(16, 128)] * 4), (90, 45, 88, 91), "pass warn pass pass"),
        (shares((56, 1024), (8, 1024)), (230, 60), "pass pass"),
        (shares((8, 32)), (30,), "pass"),
        (shares((8, 32)), (1.5,), "warn"),
    ],
)
def test_lopsided_node_warns(nodes, gbps, outcomes):
    checks = [judge_node(share, nodes, dict(enumerate(gbps))) for share in nodes]
    assert [check.outcome for check in checks] == outcomes.split()
    smaller = nodes[-1].node.total_bytes < nodes[0].node.total_bytes
    assert ("896 GiB" in checks[-1].seen) == smaller


@pytest.mark.parametrize(
    ("logged", "before", "after", "outcome"),
    [
        ("pass", (500, 0), (503, 0), "pass"),
        ("pass", (500, 0), (510, 0), "warn"),
        ("pass", (0, 0), (0, 1), "fail"),
        ("not-available", (0, 1), (0, 1), "fail"),
        ("not-available", (0, 0), (0, 0), "pass"),
        ("not-run", (0, 0), (0, 0), "not-run"),
        ("fail", (0, 0), (0, 0), "fail"),
    ],
)
def test_edac_counters_join_the_kernel_log(machine_files, logged, before, after, outcome):
    def read(corrected, uncorrected):
        top = "/sys/devices/system/edac/mc"
        for folder in ("mc1/", "mc1/dimm3/dimm_"):
            machine_files({f"{top}/{folder}ce_count": corrected})
            machine_files({f"{top}/{folder}ue_count": uncorrected})
        machine_files({f"{top}/mc0/ce_count": 0, f"{top}/mc0/ue_count": 0, f"{top}/uevent": ""})
        machine_files({f"{top}/mc1/dimm3/dimm_label": "CPU_SrcID#1_MC#0_Chan#3_DIMM#0"})
        return read_memory_errors()

    check = with_counters(Check(name="host.errors", outcome=logged), read(*before), read(*after))
    assert check.outcome == outcome
    assert ("Chan#3" in "".join(check.evidence)) == (check.is_finding and any(after))


def test_machine_without_edac_keeps_the_logs_answer(machine_files):
    machine_files({"/sys/devices/system/edac/mc/uevent": ""})
    logged = Check(name="host.errors", outcome="not-available")
    assert with_counters(logged, None, read_memory_errors()) is logged
