"""A fleet through a real Kubernetes control plane, with a stand-in kubelet and simulated cards."""

import json
import os
import shlex
from importlib.util import find_spec

import psutil
import pytest
import yaml
from support.engines import absent, free_port, wait_for
from support.fleets import (
    AWKWARD,
    node_run,
    read_page,
    read_survey,
    remarks,
    replayed_gate,
    replaying,
    save,
    verdicts,
)
from support.kubelet import IMAGE, path_of
from support.kubernetes_cluster import EXAMPLES, kubernetes, requests_of_user
from support.pages import arguments

from pytest_gpuaccept.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

NAMESPACE = "/api/v1/namespaces/gpuaccept"
WAITS = "--prefix=sh -c 'exec sleep 600'"
H100 = {
    "nvidia.com/gpu.product": "NVIDIA-H100",
    "nvidia.com/gpu.compute.major": "9",
    "nvidia.com/gpu.compute.minor": "0",
    "rack": "a",
}


@pytest.fixture(scope="module")
def site():
    with kubernetes() as cluster:
        add = cluster.kubelet.add_node
        gpu_taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
        add("gpu1", labels=H100, taints=[gpu_taint])
        add("gpu2", gpus=1, labels=H100)
        add("gpu3", labels=H100, taints=[{"key": "repair", "effect": "NoSchedule"}])
        add("lame", gpus=3, healthy=2)
        add("login", gpus=0)
        add("no-driver", gpus=0, labels={"nvidia.com/gpu.present": "true"})
        add("sliced", gpus=8, labels={"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"})
        # Someone else's, with a name and a label like ours.
        other = {"name": "gpuaccept-other", "labels": {"gpuaccept/job": "gpuaccept-other"}}
        cluster.api("POST", f"{NAMESPACE}/configmaps", {"metadata": other})
        pod = {"restartPolicy": "Never", "containers": [{"name": "theirs", "image": IMAGE}]}
        job = {"metadata": other, "spec": {"suspend": True, "template": {"spec": pod}}}
        cluster.api("POST", "/apis/batch/v1/namespaces/gpuaccept/jobs", job)
        for number, name in enumerate(("gpu1", "gpu2", "gpu3", "lame"), 1):
            save(node_run(number), cluster.folder / "runs" / name)
        yield cluster


@pytest.fixture
def fleet(site, monkeypatch, capsys):
    """Run `gpuaccept fleet` in this process, and return its exit code and what it printed."""
    for name in ("PATH", "HOME", "KUBECONFIG", "KUBECACHEDIR", "GOMAXPROCS", "GOGC"):
        monkeypatch.setenv(name, site.environment[name])

    ours = [("IMAGE", IMAGE), ("--gpu-hours=2", "--gpu-tier=gate"), (" --out=delivery", "")]
    _, *manual = arguments("engines.md", "gpuaccept fleet run --engine=kubernetes", ours)

    def command(*words):
        if words[0] == "run" and not {"--resume", "--again"} & set(words):
            words = (*manual, "--poll-seconds=2", *words[1:])
        code = main(["fleet", *map(str, words)])
        return code, "".join(capsys.readouterr())

    yield command
    others = ["Job gpuaccept-other", "ConfigMap gpuaccept-other"]
    wait_for(lambda: leftovers(site) == others, "the removal of all that is ours, and no more")


def leftovers(site):
    paths = {
        "Job": "/apis/batch/v1/jobs",
        "Pod": "/api/v1/pods",
        "ConfigMap": f"{NAMESPACE}/configmaps",
        "Service": f"{NAMESPACE}/services",
    }
    return [
        f"{kind} {x['metadata']['name']}"
        for kind, path in paths.items()
        for x in site.api("GET", path)["items"]
    ]


def pod_on(site, node, phase="Running"):
    which = f"{NAMESPACE}/pods?fieldSelector=spec.nodeName={node},status.phase={phase}"
    return wait_for(lambda: site.api("GET", which)["items"], f"a {phase} pod on {node}")[0]


def labels_of(site, node):
    labels = site.api("GET", f"/api/v1/nodes/{node}")["metadata"]["labels"]
    return {name[10:]: text for name, text in labels.items() if name.startswith("gpuaccept/")}


def wait_until_shown(site, kind, text):
    """Wait for a pod or an event to hold this text. Asking through kubectl costs far more."""
    wait_for(lambda: text in json.dumps(site.api("GET", f"{NAMESPACE}/{kind}")), text)


def run_to_the_end(site, fleet, out, nodes, *words):
    """Submit, wait until each node's pod has ended, and only then follow the fleet."""
    fleet("run", f"--nodes={','.join(nodes)}", f"--out={out}", *words, "--detach")
    ended = f"{NAMESPACE}/pods?fieldSelector=status.phase!=Pending,status.phase!=Running"
    wait_for(lambda: len(site.api("GET", ended)["items"]) == len(nodes), "the pods' end", 400)
    return fleet("run", "--resume", out)


def test_the_cluster_listens_only_on_loopback(site):
    processes = [psutil.Process(), *psutil.Process().children()]
    listening = [x for p in processes for x in p.net_connections() if x.status == "LISTEN"]
    assert len(listening) >= 4
    assert {x.laddr.ip for x in listening} == {"127.0.0.1"}


def test_list_gives_each_node_s_cards_and_what_keeps_a_pod_off_it(fleet):
    rows = [" ".join(x.split()) for x in fleet("list", "--engine=kubernetes")[1].splitlines()]
    assert rows[1:] == [
        "gpu1 2 NVIDIA-H100 9.0 ready",
        "gpu2 1 NVIDIA-H100 9.0 ready",
        "gpu3 2 NVIDIA-H100 9.0 tainted repair",
        "lame 3 offers only 2 of 3 GPUs",
        "no-driver ? offers no nvidia.com/gpu",
        "sliced 2 ready",
    ]


def test_a_healthy_and_a_faulty_node_are_shown_truly(site, fleet):
    out = site.folder / f"fleet, {AWKWARD}"
    spec = site.write(f"{AWKWARD}.toml", '[order]\ncount = 1\nnumber = "$(GPUACCEPT_NODE)"\n')
    simulated = site.simulated(gpu1=replayed_gate(site.folder, fails=True), gpu2="fault=--gpus=1")
    options = ("--selector=rack=a", f"--gpu-spec={spec}", *simulated)
    code, printed = run_to_the_end(site, fleet, out, ["gpu1", "gpu2"], *options)
    assert code == 1, printed
    assert verdicts(out) == {"gpu1": "fail", "gpu2": "pass"}
    assert "fail ecc.uncorrected: GPU 1" in remarks(out, "gpu1")
    assert "$(GPUACCEPT_NODE)" in (out / "nodes/gpu2/1/output/run/journal.jsonl").read_text()
    assert not list(site.folder.rglob("pwned"))
    assert labels_of(site, "gpu2") == {}, "a label is published only when asked"

    node = "/api/v1/nodes/gpu1"
    assert "unschedulable" not in site.api("GET", node)["spec"], "a cordon is only suggested"
    site.admin(*shlex.split(read_survey(out)["nodes"]["gpu1"]["suggestion"])[1:])
    assert site.api("GET", node)["spec"]["unschedulable"]
    site.api("PATCH", node, {"spec": {"unschedulable": False}})


def test_a_cancelled_run_still_sends_its_journal_and_frees_its_busy_node(site, fleet):
    first, second = site.folder / "first", site.folder / "second"
    waits = ("--gpu-wait=600", *site.simulated(gpu1="fault=--fault=busy"))
    fleet("run", "--nodes=gpu1", f"--out={first}", *waits, "--detach")
    pod = pod_on(site, "gpu1")
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    journal = site.folder / "pods" / pod["metadata"]["name"] / "work/output/run/journal.jsonl"
    wait_for(lambda: journal.exists() and '"check"' in journal.read_text(), "the run")

    fleet("run", "--nodes=gpu1", f"--out={second}", "--detach")
    wait_until_shown(site, "pods", "Insufficient")
    printed = fleet("collect", second)[1]
    assert "Insufficient nvidia.com/gpu" in printed
    assert "Its pod stays pending" in printed
    assert "taint node gpu1 gpuaccept/reserved:NoSchedule" in printed

    assert [fleet("cancel", folder)[0] for folder in (second, first)] == [0, 0]
    assert fleet("collect", first)[0] == 10
    assert verdicts(first) == {"gpu1": "incomplete"}
    assert "Cancelled" in remarks(first, "gpu1")


def test_a_node_that_takes_no_pod_does_not_pass(site, fleet, tmp_path):
    out, runs = tmp_path / "pending", replaying(site.folder / "runs")
    code, printed = fleet("run", "--nodes=gpu3", f"--out={out}", "--max-wait-minutes=0.08", runs)
    assert code == 10
    assert "gpu3 may never report: tainted repair" in printed
    assert "Never started in 5 s: Its pod stays pending: 0/7 nodes" in remarks(out, "gpu3")
    assert "taint" in remarks(out, "gpu3")


def test_a_patch_adds_what_the_site_needs(site, fleet, tmp_path):
    pod = "{tolerations: [{key: repair, operator: Exists}]}"
    patch = f"--submit-option=spec: {{template: {{spec: {pod}}}}}"
    runs = replaying(site.folder / "runs")
    assert fleet("run", "--nodes=gpu3", f"--out={tmp_path}", patch, "--cpus=4", runs)[0] == 0
    job = json.loads((tmp_path / "nodes/gpu3/1/job.json").read_text())
    resources = job["spec"]["template"]["spec"]["containers"][0]["resources"]
    assert resources["requests"] == {"cpu": 4, "memory": "4Gi"}


def test_an_image_that_cannot_be_pulled_is_retried_and_then_given_up(
    site, fleet, tmp_path, monkeypatch
):
    fleet("run", "--nodes=gpu1", f"--out={tmp_path}", "--image=typo.invalid/x", "--detach")
    wait_until_shown(site, "pods", "ImagePullBackOff")
    assert "1 queued (gpu1: Its image cannot be pulled" in fleet("collect", tmp_path)[1]
    monkeypatch.setattr(site.kubelet, "pulling_for_s", 700)
    code, printed = fleet("run", "--resume", tmp_path, "--poll-seconds=1")
    assert (code, verdicts(tmp_path)) == (10, {"gpu1": "no-report"})
    page = read_page(tmp_path)
    assert "Its image cannot be pulled: ImagePullBackOff: <b>typo.invalid/x" in page.text
    assert "\x1b" not in printed


def test_an_evicted_pod_is_named_and_not_started_again(site, fleet, tmp_path):
    fleet("run", "--nodes=gpu1,gpu2", f"--out={tmp_path}", WAITS, "--detach")
    drained, pressed = pod_on(site, "gpu1"), pod_on(site, "gpu2")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": drained["metadata"]}
    site.api("POST", f"{path_of(drained)}/eviction", eviction)
    site.kubelet.evict(pressed["metadata"]["name"], "The node was low on resource: memory.")
    wait_for(lambda: not site.api("GET", path_of(drained)), "the pod's removal")
    assert fleet("run", "--resume", tmp_path, "--poll-seconds=1")[0] == 10
    assert "Its pod was evicted, as by a drain or preemption" in remarks(tmp_path, "gpu1")
    assert "Its pod was evicted: The node was low on resource" in remarks(tmp_path, "gpu2")


def test_each_kind_of_quota_is_named(site, fleet, tmp_path):
    hard = {"requests.nvidia.com/gpu": "1", "count/jobs.batch": "2"}
    quota = f"{NAMESPACE}/resourcequotas"
    site.api("POST", quota, {"metadata": {"name": "small"}, "spec": {"hard": hard}})
    try:
        wait_for(
            lambda: len(site.api("GET", f"{quota}/small")["status"].get("used", ())) == 2, "it"
        )
        pods, jobs = tmp_path / "pods", tmp_path / "jobs"
        fleet("run", "--nodes=gpu1", f"--out={pods}", WAITS, "--detach")
        wait_until_shown(site, "events", "exceeded quota")
        printed = fleet("collect", pods)[1]
        assert "The namespace's quota keeps its pod out: exceeded quota: small" in printed
        assert fleet("run", "--nodes=gpu2", f"--out={jobs}")[0] == 10
        assert "Could not be submitted" in remarks(jobs, "gpu2")
        assert "exceeded quota: small, requested: count/jobs.batch=1" in remarks(jobs, "gpu2")
        assert fleet("cancel", pods)[0] == 0
    finally:
        site.api("DELETE", f"{quota}/small")


def test_a_result_on_a_node_that_is_out_of_reach_is_kept_for_later(
    site, fleet, tmp_path, monkeypatch
):
    fleet("run", "--nodes=gpu1", f"--out={tmp_path}", replaying(site.folder / "runs"), "--detach")
    pod_on(site, "gpu1", "Succeeded")
    with monkeypatch.context() as patch:
        patch.setattr(site.kubelet, "silent", {"gpu1"})
        code, printed = fleet("collect", tmp_path)
    assert (code, "Its log is out of reach" in printed) == (10, True)
    assert fleet("collect", tmp_path)[0] == 0


def test_a_log_that_has_lost_its_start_still_gives_the_result(site, fleet, tmp_path, monkeypatch):
    run = save(node_run(1), tmp_path / "runs/gpu1")
    (run / "logs").mkdir()
    (run / "logs/worker.log").write_bytes(os.urandom(1_100_000))
    monkeypatch.setattr(site.kubelet, "log_limit_bytes", 1_000_000)
    out = tmp_path / "out"
    assert fleet("run", "--nodes=gpu1", f"--out={out}", replaying(run.parent))[0] == 0
    assert not (out / "nodes/gpu1/1/output/run/logs").exists()


def test_a_fleet_stays_with_its_cluster_when_the_context_changes(
    site, fleet, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    fleet("run", "--nodes=gpu1", f"--out={out}", WAITS, "--detach")
    pod_on(site, "gpu1")
    config = json.loads((site.folder / "tester.json").read_text())
    config["contexts"] += [{"name": "other", "context": {"cluster": "test", "user": "test"}}]
    config["current-context"] = "other"
    with monkeypatch.context() as patch:
        patch.setenv("KUBECONFIG", str(site.write("changed.json", json.dumps(config))))
        assert "Jobs: 1 running" in fleet("status", out)[1]
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
        site.write("changed.json", json.dumps(config))
        code, printed = fleet("status", out)
        assert (code, "now leads to" in printed) == (4, True)
    assert fleet("cancel", out)[0] == 0


def test_what_a_pod_cannot_take_is_refused_before_anything_is_made(site, fleet, tmp_path):
    site.write("test_large.py", "# padding\n" * 100_000)
    large = site.write("large.toml", 'tests = ["test_large.py"]\n')
    for option, why in {
        "--image=": "needs an --image",
        "--keep=/var/lib/runs": "--keep does nothing",
        "--submit-option=[": "is not a valid patch for a Job",
        "--submit-option=spec: null": "removes the Job's container",
        "--context=absent": "no context to use",
        f"--gpu-spec={large}": "at most 900 KiB",
    }.items():
        code, printed = fleet("run", "--nodes=gpu1", f"--out={tmp_path}/out", option)
        assert (code, why in printed) == (4, True), printed
    code, printed = fleet("run", "--nodes=gpu1", f"--out={tmp_path}/out", "--dry-run")
    assert (code, "--context=test --namespace=gpuaccept create" in printed) == (0, True)
    assert not (tmp_path / "out").exists()


def network(site, fleet, out, *words):
    if find_spec("torch") is None:
        absent("PyTorch is not installed")
    brief = ("--network-seconds=0.2", "--network-minutes=0.005", "--network-mib=0.25")
    usual = ("--engine=kubernetes", f"--image={IMAGE}", f"--environment={site.venv}")
    return fleet("network", *usual, "--network-device=cpu", *brief, f"--out={out}", *words)


def test_real_ranks_meet_through_the_service_and_name_one_that_never_starts(
    site, fleet, tmp_path, monkeypatch
):
    late = ("--network-arrival-seconds=20", "--poll-seconds=7")
    with monkeypatch.context() as patch:
        patch.setattr(site.kubelet, "silent", {"lame"})
        code, printed = network(site, fleet, tmp_path, "--nodes=gpu[1-3],lame", *late)
    assert code == 10, printed
    [report] = read_survey(tmp_path)["networks"]
    assert [(x["nodes"], x["state"]) for x in report["pairs"]] == [(["gpu1", "gpu2"], "good")]
    assert report["together"]["nodes"] == ["gpu1", "gpu2"]
    assert verdicts(tmp_path) == {
        "gpu1": "pass",
        "gpu2": "pass",
        "gpu3": "incomplete",
        "lame": "incomplete",
    }
    assert "tainted repair" in remarks(tmp_path, "gpu3")
    assert "did not arrive in 20 s" in remarks(tmp_path, "lame")
    assert "lame: Its node has not taken its pod" in printed


def test_a_cancelled_network_test_leaves_nothing(site, fleet, tmp_path):
    network(site, fleet, tmp_path, "--nodes=gpu[1-2]", WAITS, "--detach")
    pod_on(site, "gpu1")
    assert any(x.startswith("Service") for x in leftovers(site))
    assert fleet("cancel", tmp_path)[0] == 0


def test_ipc_lock_is_refused_unless_the_pod_runs_as_root(fleet, tmp_path):
    def rendered(more, out):
        context = f"securityContext: {{capabilities: {{add: [IPC_LOCK]}}{more}}}"
        patch = f"spec: {{template: {{spec: {{containers: [{{name: gpuaccept, {context}}}]}}}}}}"
        return fleet("run", "--nodes=gpu1", "--dry-run", f"--submit-option={patch}", f"--out={out}")

    code, printed = rendered("", tmp_path / "nobody")
    assert (code, "takes effect only for root" in printed) == (4, True)
    code, printed = rendered(", runAsUser: 0, runAsNonRoot: false", tmp_path / "root")
    assert (code, "IPC_LOCK" in printed) == (0, True)


def test_openshift_is_left_to_choose_the_pod_s_user(site, fleet, tmp_path):
    def names_a_user():
        code, printed = fleet("run", "--nodes=gpu1", "--dry-run", f"--out={tmp_path / 'out'}")
        assert (code, "runAsNonRoot" in printed) == (0, True)
        return "runAsUser" in printed

    assert names_a_user()
    group, plural = "security.openshift.io", "securitycontextconstraints"
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"plural": plural, "kind": "SecurityContextConstraints"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    site.api("POST", definitions, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    try:
        wait_for(lambda: group in json.dumps(site.api("GET", "/apis")), "OpenShift's API")
        assert not names_a_user()
    finally:
        site.api("DELETE", f"{definitions}/{plural}.{group}")
        wait_for(lambda: group not in json.dumps(site.api("GET", "/apis")), "its removal")


def test_labels_need_their_own_role_and_can_be_selected_on(site, fleet, tmp_path):
    fleet("run", "--nodes=gpu1,lame", f"--out={tmp_path}", replaying(site.folder / "runs"))
    assert "Only 2 of its 3 cards were tested" in remarks(tmp_path, "lame")
    code, printed = fleet("label", tmp_path, "--nodes=gpu1")
    assert (code, "gpu1 could not be labelled" in printed) == (1, True)

    site.admin("create", f"--filename={EXAMPLES}/rbac-label.yaml")
    assert "gpuaccept/verdict=pass" in fleet("label", tmp_path, "--dry-run")[1]
    assert labels_of(site, "gpu1") == {}
    assert fleet("label", tmp_path)[0] == 0
    assert labels_of(site, "lame")["verdict"] == "incomplete"
    certified = site.api("GET", "/api/v1/nodes?labelSelector=gpuaccept/certified=true")["items"]
    assert [node["metadata"]["name"] for node in certified] == ["gpu1"]

    assert fleet("label", tmp_path, "--remove")[0] == 0
    assert site.api("GET", "/api/v1/nodes/gpu1")["metadata"]["labels"] == H100


def test_the_shipped_roles_grant_nothing_that_the_tests_above_did_not_use(site, request):
    if sum(item.path == request.path for item in request.session.items) < TESTS_HERE:
        pytest.skip("needs the requests of this file's other tests")
    granted = {
        (verb, resource)
        for path in EXAMPLES.glob("rbac*.yaml")
        for role in yaml.safe_load_all(path.read_text())
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }
    assert requests_of_user(site) == granted


TESTS_HERE = sum(name.startswith("test_") for name in dir())
