"""A rank's workers, with real Gloo on loopback. They are forked from one new process."""

import json
import subprocess
import sys

import pytest
from support.namespaces import need_torch

SCRIPT = """
import gc, os, signal, sys, threading
gc.disable()  # it would add a third to the import
import msgspec, torch, torch.distributed as dist
from pytest_gpuaccept.fleet.network import collectives, workers
from pytest_gpuaccept.fleet.network.coordinator import combine
from pytest_gpuaccept.fleet.network.settings import Work
from pytest_gpuaccept.selfcheck.network import two_ranks
gc.freeze()

def pair(name, second=lambda: None, timeout_s=60):
    def store(first):
        first()
        return dist.FileStore(f"{sys.argv[1]}/{name}", 2)

    tasks = [
        workers.Task(collectives.Seat(rank, 2, "cpu"), lambda x=first: store(x), {})
        for rank, first in enumerate((lambda: None, second))
    ]
    work = Work(seconds=0.05, message_bytes=4096, timeout_s=timeout_s, seed=0)
    a, b = workers.run_tasks(tasks, work)
    return combine(("a", "b"), {"a": [a], "b": [b]})

def around(name, before=lambda: None, after=lambda *_: None):
    real = getattr(dist, name)
    setattr(dist, name, lambda *x: (before(), real(*x), after(*x)))

def flip(out, *_):
    if out.numel() > 1:
        out.view(-1).view(torch.int32)[5] ^= 1

gather = "all_gather_single" if hasattr(dist, "all_gather_single") else "all_gather_into_tensor"
die = lambda: os.kill(os.getpid(), signal.SIGKILL)
found = {
    "healthy": pair("healthy"),
    "all_reduce": pair("sum", lambda: around("all_reduce", after=flip)),
    "all_gather": pair("gather", lambda: around(gather, after=flip)),
    "all_to_all": pair("each", lambda: around("all_to_all_single", after=flip)),
    "killed": pair("killed", lambda: around("all_to_all_single", before=die)),
    "hung": pair("hung", lambda: around("all_reduce", before=threading.Event().wait), 4),
    "unready": pair("unready", lambda: 1 / 0, 4),
    "step": two_ranks("cpu", 0.05),
}
print(msgspec.json.encode(found).decode())
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    need_torch()
    folder = tmp_path_factory.mktemp("ranks")
    command = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-c", SCRIPT, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


pytestmark = pytest.mark.xdist_group("network-ranks")


def test_a_healthy_pair_has_three_speeds_and_nothing_else(measured):
    speeds = {"gbps", "all_gather_gbps", "all_to_all_gbps"}
    assert measured["healthy"].keys() == {"nodes", "transports", *speeds}
    assert all(measured["healthy"][name] > 0 for name in speeds)


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "all_to_all"])
def test_the_lowest_bit_of_one_value_is_noticed_where_it_arrives(measured, collective):
    assert measured[collective]["wrong"].keys() == {"b"}


@pytest.mark.parametrize(("case", "said"), [("killed", "died"), ("unready", "could not start")])
def test_a_worker_s_own_failure_is_told_from_the_network_s(measured, case, said):
    assert measured[case]["lost"].keys() == {"b"}
    assert said in measured[case]["lost"]["b"]
    assert "gbps" not in measured[case]


def test_a_hang_ends_by_its_deadline(measured):
    assert "gbps" not in measured["hung"]
    assert measured["hung"]["error"]


def test_the_hardware_check_s_step_passes_with_gloo(measured):
    assert measured["step"]["outcome"] == "pass"
