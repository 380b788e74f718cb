"""A fleet through a real sshd, on simulated cards."""

import pytest
from support import engines
from support.fleets import AWKWARD, read_page, read_survey, remarks, replayed_gate, verdicts

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ssh")]


@pytest.fixture(scope="module")
def site():
    with engines.sshd() as cluster:
        yield cluster


def run(site, *words):
    where = ("--engine=ssh", f"--ssh-config={site.ssh_config}", f"--remote-dir=~/{AWKWARD}")
    return site.fleet("run", *where, "--gpu-tier=gate", "--poll-seconds=2", *words)


def test_a_healthy_a_faulty_and_a_dead_node_are_shown_truly(site):
    out = site.folder / f"fleet {AWKWARD}"
    simulated = site.simulated(
        node01="fault=--gpus=1", node02=replayed_gate(site.folder, fails=True)
    )
    done = run(site, "--nodes=node[01-02],dead", f"--out={out}", *simulated)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(out) == {"node01": "pass", "node02": "fail", "dead": "no-report"}
    assert "fail ecc.uncorrected: GPU 1" in remarks(out, "node02")
    assert "Connection refused" in remarks(out, "dead")
    assert "FLEET [SIMULATED] [GATE ONLY] FAIL" in done.stdout
    certificates = {link for link in read_page(out).links if not link.startswith("#")}
    assert [(out / link).is_file() for link in certificates] == [True, True]
    times = read_survey(out)["nodes"]["node01"]["readiness"]
    assert 0 < times["first_kernel_s"] <= times["paid_s"]
    assert not list(site.folder.rglob("pwned"))
    assert len(list((site.folder / AWKWARD).iterdir())) == 2, "the jobs ran in the login's home"

    site.simulated(node02=replayed_gate(site.folder, fails=False))  # the card has been replaced
    site.fleet("run", f"--again={out}", "--poll-seconds=0.5")
    nodes = read_survey(out)["nodes"]
    assert (nodes["node02"]["verdict"], nodes["node02"]["earlier"]) == ("pass", ["fail"])
    assert nodes["node01"]["earlier"] == []


def test_list_gives_each_node_s_cards(site):
    site.write("bin/nvidia-smi", "#!/bin/sh\necho NVIDIA L4; echo NVIDIA L4\n", 0o755)
    listed = site.fleet("list", "--engine=ssh", f"--ssh-config={site.ssh_config}", "--nodes=a,dead")
    _, alive, dead = listed.stdout.splitlines()
    assert alive.split() == ["a", "2", "NVIDIA", "L4", "answers"]
    assert "Connection refused" in dead
