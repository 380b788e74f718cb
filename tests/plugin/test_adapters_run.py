"""Whole runs on simulated cards, beside adapters that are laid out as sysfs shows them."""

import pytest
from support.adapter_trees import DOWN, Tree, put
from support.runs import NO_FRAMEWORK, NO_KERNEL, Run, run, write

STANDARD = ("--gpu-tier=standard", *NO_FRAMEWORK, "-k", "through_the_adapters")
MACHINE = ["--gpus=2", "--overlay=root"]


@pytest.fixture
def tree(tmp_path):
    tree = Tree(tmp_path / "root")
    for number in range(2):
        tree.add(f"mlx5_{number}")
    return tree


def rows(done, name):
    return {x.get("part"): x["outcome"] for x in done.result["checks"] if x["name"] == name}


def test_delivery_fails_a_worn_port_and_the_certificate_lists_all(tmp_path, tree):
    tree.count("mlx5_1", symbol_error=65535, link_downed=200)
    tree.add("mlx5_2", **DOWN)
    tree.add("mlx5_3", chip="<b>", link_layer="Ethernet", rate="25 Gb/sec (1X EDR)")
    tree.count("mlx5_3", link_downed=255)
    put(tree.root / "sys/module/nvidia_peermem", version=580)
    done = run(tmp_path, "--gpu-tier=gate", *NO_KERNEL, "--gpu-spec=delivery", machine=MACHINE)
    assert (done.code, done.result["reason"]) == (1, "network.errors")
    assert rows(done, "network.errors") == {"mlx5_0:1": "pass", "mlx5_1:1": "fail"}
    assert "FAIL network.errors on mlx5_1:1: link_downed stood at 200" in done.output
    assert "assumed to have no cable: mlx5_2:1" in " ".join(done.result["not_tested"])
    for words in ("ConnectX-7", "within a NUMA node", "possible, by nvidia-peermem", "&lt;b&gt;"):
        assert words in done.certificate


def test_a_flap_and_rising_errors_are_caught_while_the_soak_runs(tmp_path, tree):
    soak = ("--gpu-minutes=10", *NO_FRAMEWORK, "-k", "test_8")
    running = Run(tmp_path, *soak, machine=["--gpus=1", "--overlay=root"])
    try:
        running.wait_for_burn(1)
        inside = Tree(running.machine_root)
        inside.count("mlx5_0", symbol_error=500)
        inside.count("mlx5_1", link_downed=1)
        running.wait_for(lambda: len(running.judged("network.errors", None)) == 2, timeout_s=60)
    finally:
        running.process.terminate()
        running.wait()
    outcomes = rows(running, "network.errors")
    assert (outcomes["mlx5_0:1"], outcomes["mlx5_1:1"]) == ("warn", "fail")
    assert running.result["verdict"] == "fail"


def test_loopback_is_proved_by_the_ports_and_its_wrong_sums_fail_apart(tmp_path, tree):
    put(tree.root / "dev/infiniband", uverbs0="")
    machine = [*MACHINE, "--fault=wrong-collective:0"]
    only = write(tmp_path, "test_it.py", "def test_it(machine): machine.check('network.loopback')")
    spec = write(tmp_path, "spec.toml", "network_loopback = true")
    done = run(tmp_path, only, "--gpu-tier=standard", f"--gpu-spec={spec}", machine=machine)
    loopback = done.check("network.loopback")
    assert (loopback["outcome"], loopback["seen"]) == ("pass", "Through mlx5_0:1, mlx5_1:1")
    assert "through the adapters succeeded" in done.check("collective.integrity")["seen"]
    assert done.code == 1


def test_loopback_that_fell_back_on_sockets_is_no_pass(tmp_path, tree):
    done = run(tmp_path, *STANDARD, "--gpu-spec=delivery", machine=MACHINE)
    check = done.check("network.loopback")
    assert (check["outcome"], "did not go through" in check["seen"]) == ("not-run", True)
    assert "network.loopback" not in {x["name"] for x in done.result["measurements"]}
