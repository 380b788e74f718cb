"""The network test with real Gloo traffic, between namespaces, through real ssh and Slurm."""

import os
import signal
from itertools import chain

import psutil
import pytest
from support import engines
from support.fleets import AWKWARD, read_page, read_survey, verdicts
from support.namespaces import ON_DATA_NETWORK, namespaces, need_torch
from support.pages import arguments

from pytest_gpuaccept.fleet.network.journal import NetworkStart, read_journal, steps_of

pytestmark = pytest.mark.slow

# So slow that the links set the pace, however busy the CPUs are.
MBIT, SLOW_MBIT = 16, 6
# Each rank costs an import of PyTorch, so CI gives each engine one of the two tests.
EVERY_CASE = os.environ.get("GPUACCEPT_EVERY_NETWORK_CASE")


def through(engine, *, nodes):
    sites = [(x, nodes) for x in ("ssh", "slurm") if x == engine or EVERY_CASE]
    return pytest.mark.parametrize("site", sites, indirect=True, ids=lambda site: site[0])


@pytest.fixture
def site(request):
    need_torch()
    engine, count = request.param
    names = [f"gpu{number + 1}" for number in range(count)]
    with namespaces(names, mbit=MBIT) as network:
        is_ssh = engine == "ssh"
        daemons = (
            engines.sshd(network)
            if is_ssh
            else engines.slurm(names, running=names, network=network)
        )
        with daemons as cluster:
            cluster.network = network
            ours = [("slurm", engine), ("node[01-64]", f"gpu[1-{count}]"), ("400", MBIT / 1000)]
            _, _, *cluster.options = arguments(
                "network.md", "gpuaccept fleet network --engine", ours
            )
            if is_ssh:
                cluster.options.append(f"--ssh-config={cluster.ssh_config}")
            yield cluster


def run(site, *words):
    out = site.folder / f"fleet {AWKWARD}"
    quick = ("--network-device=cpu", "--network-mib=1", "--network-seconds=1")
    limits = ("--network-minutes=0.02", "--network-timeout-seconds=12", "--poll-seconds=4")
    where = (f"--out={out}", f"--environment={site.venv}", ON_DATA_NETWORK)
    return out, site.fleet("network", *site.options, *where, *quick, *limits, *words)


def findings(out):
    [network] = read_survey(out)["networks"]
    return [(x["outcome"], x["kind"], *x["nodes"]) for x in network["findings"]]


@through("slurm", nodes=5)
def test_a_coordinator_s_cut_link_a_throttled_link_and_a_slow_path_are_each_named(site):
    site.network.cut("gpu1")
    site.network.throttle("gpu5", SLOW_MBIT)
    site.network.slow_path("gpu2", "gpu4", SLOW_MBIT)
    spec = site.write("strict.toml", '[limits."network.bandwidth"]\nseverity = "fail"\n')
    out, done = run(site, f"--gpu-spec={spec}")
    assert done.returncode == 1, done.stdout + done.stderr
    assert findings(out) == [
        ("fail", "node", "gpu1"),
        ("fail", "node", "gpu5"),
        ("fail", "path", "gpu2", "gpu4"),
    ]
    healthy = ["gpu2", "gpu3", "gpu4"]  # a path blames neither of its nodes
    assert verdicts(out) == dict.fromkeys(healthy, "pass") | {"gpu1": "fail", "gpu5": "fail"}
    assert "gpu1: no traffic got through, with each of gpu2, gpu3, gpu4" in done.stdout
    [report] = read_survey(out)["networks"]
    assert report["slowest_port_gbps"]["gpu5"] == pytest.approx(SLOW_MBIT / 1000, rel=0.2)
    assert report["together"]["nodes"] == healthy
    assert "FLEET [NETWORK ONLY] [CPU NETWORK] FAIL" in done.stdout
    assert "Gloo on CPUs, over sockets" in done.stdout
    assert "Culprit: a node" in read_page(out).text
    assert not list(site.folder.rglob("pwned"))


@through("ssh", nodes=3)
def test_a_killed_coordinator_is_named_the_others_go_on_and_resume_tests_the_rest(site):
    nodes = site.network.names
    site.options.remove(f"--network-gbps={MBIT / 1000}")  # no speed is judged here
    out, _ = run(site, "--detach", "--network-arrival-seconds=25")

    def after_first_round():
        journals = site.folder.glob(".gpuaccept/*-0/output"), out.glob("network/1/0/output")
        return any(steps_of(read_journal(output)) for output in chain(*journals))

    engines.wait_for(after_first_round, "the first round", 180)
    ranks(site)["gpu1"].send_signal(signal.SIGKILL)
    done = site.fleet("network", f"--resume={out}", "--poll-seconds=4")
    assert done.returncode == 10, done.stdout + done.stderr
    assert findings(out) == [("not-run", "untested", "gpu1")]
    assert verdicts(out) == dict.fromkeys(nodes, "pass") | {"gpu1": "incomplete"}
    before = read_journal(out / "network/1/1/output")
    assert [len(x.arrivals) for x in before if isinstance(x, NetworkStart)] == [3, 2]

    done = site.fleet("network", f"--resume={out}", "--poll-seconds=4")
    assert done.returncode == 0, done.stdout + done.stderr
    after = read_journal(out / "network/2/0/output")
    assert after[: len(before)] == before
    added = [x.nodes for step in steps_of(after[len(before) :]) for x in step.measurements]
    assert all("gpu1" in group for group in added)
    assert added[-1] == tuple(nodes)
    assert not ranks(site)
    assert not list(site.folder.rglob("pwned"))


def ranks(site):
    """This cluster's rank processes by node, without the workers that they fork."""
    found = {}
    for process in psutil.process_iter(["cmdline", "cwd", "name"]):
        words, folder = process.info["cmdline"] or [], process.info["cwd"] or ""
        if "rank" in words and folder.startswith(f"{site.folder}/"):
            found.setdefault(words[-1].removeprefix("--node="), []).append(process)
    return {node: min(each, key=psutil.Process.create_time) for node, each in found.items()}
