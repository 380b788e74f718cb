"""Whole machines' adapters, laid out from public reports, through pytest and `health`."""

import shutil
import subprocess
import sys

import pytest
from support.runs import NO_KERNEL, run, write

GATE = ("--gpu-tier=gate", *NO_KERNEL)
LOOPBACK = "def test_it(machine): machine.check('network.loopback')"


@pytest.fixture
def machine(tmp_path, cases):
    def unpack(tree, gpus=1):
        shutil.unpack_archive(cases / f"hosts/{tree}.tar.gz", tmp_path / "root")
        return [f"--gpus={gpus}", f"--overlay={tmp_path / 'root'}"]

    return unpack


def ordering(folder, order):
    path = write(folder, "order.toml", f"[order]\n{order}")
    return f"--gpu-spec={path}"


def of_network(done, *outcomes):
    checks = (x for x in done.result["checks"] if x["name"].startswith("network."))
    return {(x["name"], x.get("part")) for x in checks if x["outcome"] in outcomes}


def findings(done):
    return of_network(done, "warn", "fail", "not-run")


def health(machine, *options):
    command = [sys.executable, "-m", "pytest_gpuaccept"]
    command = [*command, "simulate", *machine, "--", *command, "health", *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_healthy_gb300_has_four_ports_at_800_and_no_finding(tmp_path, machine):
    specs = ("--gpu-spec=delivery", ordering(tmp_path, "infiniband_gbps = 800"))
    done = run(tmp_path, *GATE, *specs, machine=machine("gb300-healthy"))
    assert findings(done) == set()
    assert done.check("network.infiniband")["value"] == 4
    ports = {part for name, part in of_network(done, "pass") if name == "network.link"}
    assert ports == {f"mlx5_{number}:1" for number in range(4)}


def test_the_planes_of_one_port_do_not_stand_in_for_three_that_are_down(tmp_path, machine):
    order = ordering(tmp_path, "infiniband_ports = 4")
    done = run(tmp_path, *GATE, order, machine=machine("gb300-3-of-4-down"))
    assert (done.code, done.result["reason"]) == (1, "network.infiniband")
    assert done.check("network.infiniband")["value"] == 1


def test_roce_planes_pass_beside_the_ports_that_are_always_disabled(tmp_path, machine):
    order = ordering(tmp_path, "roce_gbps = 200")
    done = run(tmp_path, *GATE, order, machine=machine("b300-roce-planes"))
    assert (done.check("network.roce")["value"], findings(done)) == (8, set())
    assert "no cable" not in " ".join(done.result["not_tested"])


@pytest.mark.parametrize("has_rdma", [True, False])
def test_a_pod_without_counters_is_proved_by_the_log_or_told_how(tmp_path, machine, has_rdma):
    pod = machine("pod-no-counters", gpus=2)
    if not has_rdma:
        (tmp_path / "root/dev/infiniband").rename(tmp_path / "not-given")
    only = write(tmp_path, "test_it.py", LOOPBACK)
    spec = write(tmp_path, "spec.toml", "network_loopback = true")
    done = run(tmp_path, only, "--gpu-tier=standard", f"--gpu-spec={spec}", machine=pod)
    check = done.check("network.loopback")
    if has_rdma:
        assert check["outcome"] == "pass"
        assert check["seen"].startswith("Through mlx5_0:1, mlx5_1:1 (by NCCL's log")
    else:
        assert (check["outcome"], "hostNetwork: true" in check["advice"]) == ("not-run", True)


@pytest.mark.parametrize(("spec", "outcome"), [((), "warn"), (("--gpu-spec=delivery",), "fail")])
def test_a_port_that_once_had_a_link_is_named(tmp_path, machine, spec, outcome):
    done = run(tmp_path, *GATE, *spec, machine=machine("ib-port-polling"))
    assert findings(done) == of_network(done, outcome) == {("network.link", "mlx5_6:1")}
    assert "no cable" not in " ".join(done.result["not_tested"])


def test_health_names_a_port_that_once_had_a_link(machine):
    done = health(machine("ib-port-polling"))
    assert (done.returncode, "network.link" in done.stdout) == (0, True), done.stdout


def test_a_spare_port_that_was_never_cabled_is_no_finding(tmp_path, machine):
    done = run(tmp_path, *GATE, "--gpu-spec=delivery", machine=machine("ib-spare-port-uncabled"))
    assert findings(done) == set()
    assert "assumed to have no cable: mlx5_8:1" in " ".join(done.result["not_tested"])
