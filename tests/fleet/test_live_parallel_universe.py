"""The network test through HTCondor, in a pool of its own: no earlier job has claimed its slots."""

import pytest
from support.fleets import AWKWARD, verdicts
from support.htcondor_pool import htcondor
from support.namespaces import need_torch

pytestmark = pytest.mark.slow


def dedicated(cluster):
    """gpu3 is left to ordinary jobs.

    Negotiation is slowed: matched again before its update is in, a slot loses its first claim.
    """
    pauses = "".join(f"NEGOTIATOR_{x} = 10\n" for x in ("INTERVAL", "MIN_INTERVAL", "CYCLE_DELAY"))
    scheduler = 'DedicatedScheduler = "DedicatedScheduler@pool@localhost"'
    named = "SCHEDD_NAME = pool@localhost\nSTARTD_ATTRS = DedicatedScheduler"
    return f"{pauses}{named}\nN1.{scheduler}\nN2.{scheduler}\n"


@pytest.fixture
def pool():
    need_torch()
    with htcondor(["gpu1.test", "gpu2.test", "gpu3.test"], dedicated, with_torch=True) as cluster:
        yield cluster


def test_the_parallel_universe_runs_the_network_test_s_ranks_on_loopback(pool):
    out = pool.folder / f"network, {AWKWARD}"
    quick = ("--network-device=cpu", "--network-seconds=0.2", "--network-minutes=0.005")
    where = ("--engine=htcondor", f"--out={out}", f"--environment={pool.venv}")
    limits = ("--network-mib=1", "--max-wait-minutes=2", "--poll-seconds=2")
    done = pool.fleet("network", *where, *quick, *limits)
    assert done.returncode == 10, done.stdout + done.stderr
    assert verdicts(out) == {"gpu1.test": "pass", "gpu2.test": "pass", "gpu3.test": "incomplete"}
    assert "gpu3.test was not fully tested: HTCondor's parallel universe" in done.stdout
    assert pool.run("condor_q", "-af", "ClusterId").stdout == ""
