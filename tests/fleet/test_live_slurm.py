"""A fleet through a real Slurm, on simulated cards."""

import shlex

import pytest
from support import engines
from support.fleets import AWKWARD, read_survey, remarks, verdicts

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]


@pytest.fixture(scope="module")
def site():
    with engines.slurm(["gpu1", "gpu2", "gpu3"], running=["gpu1", "gpu2"]) as cluster:
        cluster.run("scontrol", "update", "nodename=gpu3", "state=down", "reason=switched off")
        yield cluster


def run(site, *words):
    return site.fleet("run", "--engine=slurm", "--gpu-tier=gate", "--poll-seconds=1", *words)


def test_list_gives_each_node_s_cards(site):
    rows = [line.split() for line in site.fleet("list", "--engine=slurm").stdout.splitlines()]
    assert rows[1] == ["gpu1", "2", "simulated", "idle"]
    assert rows[3][0] == "gpu3"
    assert rows[3][3].startswith("down")


def test_a_healthy_a_faulty_and_a_dead_node_are_shown_truly(site):
    out = site.folder / f"fleet {AWKWARD}"
    simulated = site.simulated(gpu2="fault=--fault=uncorrectable-ecc:1")
    done = run(site, f"--out={out}", "--max-wait-minutes=0.4", *simulated)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(out) == {"gpu1": "pass", "gpu2": "fail", "gpu3": "no-report"}
    assert "fail ecc.uncorrected: GPU 1" in remarks(out, "gpu2")
    assert "Never started in 24 s: Slurm says PENDING" in remarks(out, "gpu3")
    assert site.run("squeue", "--noheader").stdout == ""
    assert not list(site.folder.rglob("pwned"))

    state = ("sinfo", "--noheader", "--nodes=gpu2", "--format=%T")
    assert site.run(*state).stdout.strip() == "idle", "a drain is only suggested"
    site.run(*shlex.split(read_survey(out)["nodes"]["gpu2"]["suggestion"]))
    assert site.run(*state).stdout.strip() == "drained"


def test_a_job_that_is_cancelled_leaves_the_queue_and_frees_its_busy_node(site):
    first, second = site.folder / "first", site.folder / "second"
    waits = ("--gpu-wait=600", *site.simulated(gpu1="fault=--fault=busy"))
    run(site, "--nodes=gpu1", f"--out={first}", *waits, "--detach")
    journal = first / "nodes/gpu1/1/output/run/journal.jsonl"
    engines.wait_for(lambda: journal.exists() and '"check"' in journal.read_text(), "the run")

    run(site, "--nodes=gpu1", f"--out={second}", "--detach")
    engines.wait_for(lambda: "reservation" in site.fleet("collect", second).stdout, "a reason")
    site.run(*shlex.split(read_survey(second)["nodes"]["gpu1"]["suggestion"]))

    assert site.fleet("cancel", second).returncode == 0
    assert site.fleet_command("cancel", first).returncode == 0
    assert site.run("squeue", "--noheader").stdout == ""
    assert site.fleet_command("collect", first).returncode == 10
    assert verdicts(first) == {"gpu1": "incomplete"}
    assert "Cancelled" in remarks(first, "gpu1")
