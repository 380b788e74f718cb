"""`gpuaccept fleet network`, where a stand-in for ssh runs each rank here, on loopback."""

import os
import re
import shlex
import sys
import tarfile
from pathlib import Path

import msgspec
import pytest
from support.engines import wait_for
from support.fleets import node_run, read_page, read_survey, remarks, save, verdicts
from support.made_up_networks import WRONG, Fabric
from support.namespaces import need_torch

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.jobs import control

SSH = """#!/bin/sh
[ "$1" != -G ] || { echo hostname 127.0.0.1; exit; }
while [ "$1" != -- ]; do shift; done
[ ! -e "down/$2" ] || { echo "ssh: connect to host: No route to host" >&2; exit 255; }
cd home && exec sh -c "$3"
"""
OUT = Path("out")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("bin", "home", "down"):
        Path(name).mkdir()
    program("ssh", SSH)
    program("nvidia-smi", "#!/bin/sh\necho A100; echo A100\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{Path(sys.prefix, 'bin')}:{os.environ['PATH']}")


def program(name, text):
    Path("bin", name).write_text(text)
    Path("bin", name).chmod(0o755)


def fleet(*words):
    return main(["fleet", *map(str, words)])


def start(command, *words, nodes="a,b"):
    usual = ("--engine=ssh", f"--nodes={nodes}", f"--out={OUT}", "--poll-seconds=0.2")
    return fleet(command, *usual, *words)


def replaying_nodes(*names):
    """Each of these nodes passes its own test. Any other reports nothing."""
    for number, name in enumerate(names, 1):
        save(node_run(number), Path("runs", name))
    runs = shlex.quote(str(Path("runs").absolute()))
    program("pytest", f'#!/bin/sh\nexec cp -r {runs}/"$GPUACCEPT_NODE" output/run\n')


def replaying_ranks(entries):
    """Each rank hands in this journal. Only the question about PyTorch reaches the product."""
    journal = Path("network.jsonl").absolute()
    journal.write_bytes(msgspec.json.Encoder().encode_lines(entries))
    real = f'[ "$3" != --has-torch ] || exec {Path(sys.prefix, "bin/gpuaccept")} "$@"'
    program("gpuaccept", f"#!/bin/sh\n{real}\ncp {shlex.quote(str(journal))} output/\n")


def network():
    return read_survey(OUT)["networks"][0]


def test_run_pairs_only_the_nodes_that_passed_and_again_takes_in_a_mended_one(capsys):
    need_torch()
    replaying_nodes("n0", "n1")
    brief = ("--network-mib=0.1", "--network-seconds=0.1", "--network-minutes=0.002")
    words = ("--gpu-tier=gate", "--network", "--network-device=cpu", *brief)
    assert start("run", *words, nodes="n[0-2]") == 10
    assert verdicts(OUT) == {"n0": "pass", "n1": "pass", "n2": "no-report"}
    assert "n2 was not fully tested: it did not pass by itself" in remarks(OUT, "n2")
    assert network()["together"]["nodes"] == ["n0", "n1"]
    assert read_survey(OUT)["nodes"]["n0"]["outcomes"]["network.integrity"] == "pass"
    assert "was not tested: each node" not in capsys.readouterr().out

    assert fleet("run", "--resume", OUT) == 10
    assert not (OUT / "network/2").exists(), "nothing is left that could be tested"

    save(node_run(3), Path("runs", "n2"))
    program("gpuaccept", "#!/bin/sh\nexec sleep 600\n")  # these ranks are only to be cancelled
    fleet("run", "--again", OUT, "--detach")
    assert (network()["finished"], network()["earlier"]) == (False, ["incomplete"])
    assert fleet("cancel", OUT) == 0


def test_a_fleet_whose_network_was_not_tested_is_incomplete_though_its_nodes_pass(capsys):
    replaying_nodes("a", "b")
    program("gpuaccept", "#!/bin/sh\necho No module named torch; exit 4\n")
    assert start("run", "--gpu-tier=gate", "--network") == 10
    assert verdicts(OUT) == {"a": "pass", "b": "pass"}
    assert "a said: No module named torch" in capsys.readouterr().out
    assert "asked for, and not tested" in read_page(OUT).text


def test_cancel_ends_the_ranks_and_again_waits_for_that(capsys):
    assert start("network", "--setup=exec sleep 600", "--detach") == 10
    assert fleet("network", "--again", OUT) == 4
    assert "still has a job" in capsys.readouterr().err
    assert fleet("cancel", OUT) == 0
    assert fleet("collect", OUT) == 10
    assert "Cancelled" in network()["findings"][0]["text"]
    assert verdicts(OUT) == {"a": "incomplete", "b": "incomplete"}


def test_ranks_that_hang_end_at_the_deadline():
    limits = ("--deadline-minutes=0.02", "--network-minutes=0.01")
    assert start("network", "--setup=exec sleep 600", *limits) == 10
    assert "Stopped at its deadline" in network()["findings"][0]["text"]


def test_a_job_that_is_given_up_keeps_what_its_ranks_measured(monkeypatch, capsys):
    replaying_ranks(Fabric(2).journal()[:-1])
    hang = "--setup=gpuaccept && touch output/hung && exec sleep 600"
    start("network", "--network-device=cpu", hang, "--detach", nodes="n[0-1]")
    wait_for(lambda: len(list(Path("home").rglob("hung"))) == 2, "both journals")
    monkeypatch.setattr(control, "GRACE_S", -1e6)
    capsys.readouterr()
    assert fleet("status", OUT) == 10
    assert "Given up" in capsys.readouterr().out
    assert (OUT / "network/1/0/output/network.jsonl").exists()


def test_a_node_that_is_out_of_reach_is_named_and_one_node_is_not_tested_alone():
    Path("down/b").touch()
    assert start("network", "--setup=true") == 10
    assert "b: ssh: connect to host: No route" in network()["findings"][0]["text"]


def test_a_dry_run_prints_each_rank_and_writes_nothing(capsys):
    assert start("network", "--dry-run") == 0
    assert capsys.readouterr().out.count("gpuaccept fleet rank --host=127.0.0.1") == 2
    assert not OUT.exists()


def test_a_lack_of_pytorch_is_refused_before_anything_is_submitted(capsys):
    program("gpuaccept", "#!/bin/sh\nexit 1\n")
    assert start("network") == 4
    assert "a has no PyTorch" in capsys.readouterr().err
    Path("bundle").mkdir()
    Path("bundle/install.sh").touch()
    with tarfile.open("bundle.tar.gz", "w:gz") as bundle:
        bundle.add("bundle")
    assert start("network", "--bundle=bundle.tar.gz") == 4
    assert "pip install 'pytest-gpuaccept[torch]'" in capsys.readouterr().err
    assert not OUT.exists()


@pytest.mark.parametrize(
    ("words", "nodes", "said"),
    [
        (["network"], "a", "takes 2 to 4,096 nodes"),
        (["network", "--gpu-hours=1"], "a,b", "--gpu-hours does nothing here"),
        (["network", "--max-parallel=1"], "a,b", "--max-parallel does nothing here"),
        (["network", "--gpu-spec=vast"], "a,b", "says nothing of the network"),
        (["network", "--network-port=80"], "a,b", "is from 1024"),
        (["network", "--network-mib=5000"], "a,b", "at most 4096"),
        (["network", "--setup=true", "--deadline-minutes=1"], "a,b", "longer than --network-min"),
        (["run", "--gpu-tier=gate", "--network-gbps=400"], "a,b", "nothing without --network"),
        (["run", "--gpu-tier=gate", "--gpu-spec=net.toml"], "a,b", "nothing without --network"),
    ],
)
def test_what_would_have_no_effect_is_refused(words, nodes, said, capsys):
    Path("net.toml").write_text('[limits."network.bandwidth"]\nat_least = 300\n')
    assert start(*words, nodes=nodes) == 4
    assert said in capsys.readouterr().err
    assert not OUT.exists()


def test_the_help_lists_no_option_that_is_always_refused(capsys):
    with pytest.raises(SystemExit, match="0"):
        fleet("network", "--help")
    listed = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    assert {"--gpu-spec", "--deadline-minutes", "--network-gbps"} <= listed
    assert listed.isdisjoint({"--gpu-hours", "--max-parallel", "--keep", "--sample", "--bucket"})


def test_vertex_refuses(capsys):
    assert fleet("network", "--engine=vertex", "--machine-type=a2-highgpu-1g", "--sample=2") == 4
    assert "cannot be tested with vertex" in capsys.readouterr().err


def test_wrong_values_stand_until_a_named_repair_and_a_clean_test(capsys):
    need_torch()
    again = ("network", "--again", OUT, "--poll-seconds=0.1")
    replaying_ranks(Fabric(3, ports={("n1", 0): WRONG}).journal())
    assert start("network", "--network-device=cpu", nodes="n[0-2]") == 1
    replaying_ranks(Fabric(3).journal())
    assert fleet(*again) == 1
    assert verdicts(OUT) == {"n0": "pass", "n1": "fail", "n2": "pass"}
    assert "--gpu-repair named no repair" in remarks(OUT, "n1")
    assert fleet(*again, "--gpu-repair=new cable <n1>") == 0
    assert "Repaired before a retest: new cable <n1>" in read_page(OUT).text
