"""A fleet through a real HTCondor pool, on simulated cards."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import engines
from support.fleets import AWKWARD, read_survey, remarks, replayed_gate, verdicts
from support.htcondor_pool import condor_path, htcondor
from support.pages import arguments, command
from support.runs import RunFolder

from pytest_gpuaccept.fleet.jobs.engines.htcondor_submit import submit_file
from pytest_gpuaccept.fleet.jobs.state import Attempt, FleetPlan, Node, NodeJob, Site

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("htcondor")]

APPTAINER = engines.ENGINES / "apptainer/bin/apptainer"
DOCS = Path(__file__).parents[2] / "docs/engines.md"


def settings(cluster):
    """gpu3 takes no job. The others have the manual's STARTD_CRON and START."""
    publish = cluster.write(
        "publish",
        f"#!/bin/sh\nexport PATH=/usr/bin:/bin XDG_CACHE_HOME={cluster.folder}\n"
        # Each node's ClassAd is worked out once, when its run has been kept.
        '[ -e "$3"/*/result.json ] || exit 0\n'
        f'[ -s "$3.ad" ] || {cluster.venv}/bin/gpuaccept simulate -- gpuaccept "$@" >"$3.ad"\n'
        'cat "$3.ad"\n',
        0o755,
    )
    sshd_config = cluster.write(
        "sshd_config",
        "HostKey _INSERT_HOST_KEY_\nAuthorizedKeysFile _INSERT_AUTHORIZED_KEYS_FILE_\n"
        "StrictModes no\nDisableForwarding yes\n",
    )
    manual = re.findall(r"^START.*\n", DOCS.read_text(), re.MULTILINE)
    return "".join(manual) + (
        f"STARTD_CRON_GPUACCEPT_EXECUTABLE = {publish}\n"
        f"STARTD_CRON_GPUACCEPT_ARGS = fleet classad {cluster.folder}/kept/$(NODE)\n"
        "STARTD_CRON_GPUACCEPT_PERIOD = 8s\n"
        "N3.START = false\n"
        "STARTER_INITIAL_UPDATE_INTERVAL = 1\n"  # a job takes no login before this update
        f"SSH_TO_JOB_SSHD_CONFIG_TEMPLATE = {sshd_config}\n"
        f"SINGULARITY = {APPTAINER}\n"
        f'SINGULARITY_BIND_EXPR = "{" ".join(borrowed(cluster))}"\n'
    )


def borrowed(cluster):
    """What a container needs of this machine in order to run the product.

    Apptainer's private /tmp has no mount point for a folder inside it, so /tmp is bound whole.
    """
    needed = ["/usr", "/etc/alternatives", cluster.folder, *cluster.python_folders]
    return sorted({"/tmp" if Path(x).is_relative_to("/tmp") else str(x) for x in needed})


@pytest.fixture(scope="module")
def pool():
    with htcondor(["gpu1.test", "gpu2.test", "gpu3.test"], settings) as cluster:
        cluster.write("bin/ssh", '#!/bin/sh\nexec /usr/bin/ssh -F /dev/null "$@"\n', 0o755)
        cluster.environment["PATH"] = f"{cluster.folder}/bin:{cluster.environment['PATH']}"
        yield cluster


def run(pool, *words, wait_minutes=1):
    ours = [("/shared/gpuaccept", pool.venv), ("--gpu-hours=2", "--gpu-tier=gate")]
    _, *manual = arguments("engines.md", "gpuaccept fleet run --engine=htcondor", ours)
    # --any-cpu, since the machine that runs these tests may be an old one.
    usual = ("--poll-seconds=2", "--any-cpu", f"--max-wait-minutes={wait_minutes}")
    return pool.fleet(*manual, *usual, *words)


def type_into(pool, login, line):
    return pool.run("sh", "-c", f"echo {shlex.quote(line)} | timeout 90 {login}", check=False)


def test_list_gives_each_node_s_cards(pool):
    _, *words = arguments("engines.md", "gpuaccept fleet list --engine=htcondor")
    listed = pool.fleet(*words, '--constraint=Machine != "gpu2.test"')
    rows = [line.split() for line in listed.stdout.splitlines()[1:]]
    assert [row[:5] for row in rows] == [
        [name, "2", "Simulated", "GPU", "8.0"] for name in ("gpu1.test", "gpu3.test")
    ]


def test_three_nodes_are_shown_truly_and_publish_their_verdicts(pool):
    out = pool.folder / f"fleet, {AWKWARD}"
    simulated = pool.simulated(gpu2=replayed_gate(pool.folder, fails=True))
    keep = f"--keep={pool.folder}/kept"
    done = run(pool, f"--out={out}", keep, *simulated, wait_minutes=0.5)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(out) == {"gpu1.test": "pass", "gpu2.test": "fail", "gpu3.test": "no-report"}
    assert "fail ecc.uncorrected: GPU 1" in remarks(out, "gpu2.test")
    assert re.search("Never (started|matched)", remarks(out, "gpu3.test"))
    assert "START" in remarks(out, "gpu3.test")
    assert "gpu3.test" in (out / "nodes/gpu3.test/1/analysis.txt").read_text()
    assert not list(pool.folder.rglob("pwned"))
    engines.wait_for(lambda: not pool.run("condor_q", "-af", "JobStatus").stdout, "an empty queue")

    def published():
        names = [f"GpuAccept{name}" for name in ("Verdict", "Source", "Certified")]
        where = ("-constraint", "GpuAcceptDate > 0 && PartitionableSlot")
        lines = pool.run("condor_status", *where, "-af", "Machine", *names).stdout.splitlines()
        return len(lines) == 2 and lines

    assert engines.wait_for(published, "the verdicts") == [
        "gpu1.test pass simulation false",
        "gpu2.test fail simulation false",
    ]
    ordinary = 'executable = /bin/true\nrequirements = Machine == "gpu2.test"\n'
    ordinary += "should_transfer_files = YES\nqueue request_gpus in (1, 0)\n"
    pool.run("condor_submit", pool.write("ordinary", ordinary))
    left = lambda: pool.run("condor_q", "-af", "RequestGPUs", "NumJobStarts").stdout  # noqa: E731
    engines.wait_for(lambda: left() == "1 0\n", "only the job that wants a GPU to be kept out")
    pool.run("condor_rm", "-all")
    pool.run(*shlex.split(read_survey(out)["nodes"]["gpu2.test"]["suggestion"]))
    pool.run("condor_drain", "-cancel", "gpu2.test")


def test_a_sampled_slot_really_runs_in_a_container(pool):
    """The image is an empty folder, into which this machine's own programs are bound."""
    if not APPTAINER.exists():
        engines.absent("Apptainer is not installed; .ci/install-engines installs it")
    root, image, out = (pool.folder / name for name in ("root", "image", "sample"))
    for folder in borrowed(pool):
        Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "in-the-image").write_text("only the container has this\n")
    build = [APPTAINER, "--silent", "build", "--sandbox", image, root]
    subprocess.run(build, env={"PATH": "/usr/bin:/bin", "HOME": str(root)}, check=True)
    setup = "--setup=cat /in-the-image"
    done = run(
        pool,
        "--sample=1",
        "--memory-gib=2",
        f"--image={image}",
        f"--out={out}",
        setup,
        *pool.simulated(),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[SIMULATED] [GATE ONLY] [SAMPLE] PASS" in done.stdout
    slot = read_survey(out)["nodes"]["slot-1"]
    assert (slot["cards_tested"], slot["cards_present"]) == (1, 2)
    assert slot["machine"] in ("gpu1.test", "gpu2.test")
    assert "only the container" in (out / "nodes/slot-1/1/output/job.log").read_text()


def test_held_and_evicted_jobs_are_reported_with_their_reason(pool):
    out = pool.folder / "disturbed"
    run(pool, "--nodes=gpu[1-2]", f"--out={out}", "--setup=echo set up; exec sleep 600", "--detach")
    started = lambda: len(list(pool.folder.glob("execute/*/*/output/receipt"))) == 2  # noqa: E731
    engines.wait_for(started, "both jobs")
    taken = ("condor_status", "-constraint", "PartitionableSlot && GPUs == 0", "-af", "Machine")
    engines.wait_for(lambda: len(pool.run(*taken).stdout.split()) == 2, "both nodes' updates")
    assert pool.fleet("list", "--engine=htcondor").stdout.count("2 of 2 GPUs in use") == 2

    running = pool.run("sh", "-c", command("engines.md", "condor_q -nobatch")).stdout
    job, _ = re.findall(r"^ *(\d+\.\d+) .*@gpu[12]\.test", running, re.MULTILINE)
    login = command("engines.md", "condor_ssh_to_job", [("1234.0", job)])
    watch = command("engines.md", "tail -f output/job.log")
    shown = engines.wait_for(lambda: type_into(pool, login, f"timeout 1 {watch}").stdout, "a login")
    assert "set up" in shown

    def job_on(node):
        return ("-constraint", f'regexp("@{node}", RemoteHost)')

    pool.run("condor_hold", "-reason", "the rack is being moved", *job_on("gpu1"))
    pool.run("condor_vacate_job", *job_on("gpu2"))
    assert pool.fleet("run", f"--resume={out}", "--poll-seconds=2").returncode == 10
    assert set(verdicts(out).values()) == {"no-report"}
    assert "Held: the rack is being moved" in remarks(out, "gpu1.test")
    assert "Evicted" in remarks(out, "gpu2.test")


def test_the_suite_runs_in_an_interactive_job(pool):
    smaller = [("gpus=8", "gpus=2"), ("cpus=32", "cpus=2"), ("256G", "2G")]
    submit = command("engines.md", "condor_submit", [*smaller, ("gpu07.example", "gpu1.test")])
    ours = [("/shared/gpuaccept", pool.venv), ("/shared", pool.folder)]
    suite = command("engines.md", "/shared/gpuaccept/bin/pytest", ours)
    simulate = f"XDG_CACHE_HOME={pool.folder} {pool.venv}/bin/gpuaccept simulate --"
    done = type_into(pool, submit, f"{simulate} {suite} -k gpu.count")
    assert "2 of 2 cards" in done.stdout, done.stdout + done.stderr
    assert RunFolder(pool.folder / "runs/gpu07").check("gpu.count")["outcome"] == "pass"


def dry_run(tmp_path, name="gpu1", **site):
    """The job's ClassAd, as condor_submit makes it with no pool."""
    node = Node(name=name, gpus=8, slot_gpus=8, cpus=128, memory_mib=1_031_000)
    plan = FleetPlan(
        site=Site(engine="htcondor", **site), nodes=(node,), options=(), deadline_s=9, max_wait_s=9
    )
    folder = tmp_path / "nodes/node/1"
    folder.mkdir(parents=True)
    (tmp_path / "inputs").mkdir()
    (folder / "job.sh").write_text("#!/bin/sh\n")
    (folder / "job.submit").write_text(submit_file(plan, NodeJob(folder, Attempt(), node)))
    done = condor("condor_submit", "-dry-run", "ad", "job.submit", cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert "WARNING" not in done.stdout
    return folder / "ad"


def condor(program, *words, cwd=None):
    environment = os.environ | {"CONDOR_CONFIG": "ONLY_ENV", "CONDOR_IDS": "65534.65534"}
    line = [condor_path() / "bin" / program, *words]
    return subprocess.run(line, cwd=cwd, env=environment, capture_output=True, text=True)


def value_in(ad, attribute):
    return condor("condor_status", "-ads", ad, "-af", attribute).stdout.splitlines()[0]


@pytest.mark.parametrize(
    ("universe", "image", "attribute"),
    [
        ("docker", "registry.example/gpuaccept:1", "DockerImage"),
        ("container", "docker://registry.example/gpuaccept:1", "ContainerImage"),
        ("container", f"/images/{AWKWARD}.sif", "ContainerImage"),
        ("vanilla", f"/images/{AWKWARD}.sif", "SingularityImage"),
    ],
)
def test_each_universe_passes_a_dry_run_with_its_image_intact(tmp_path, universe, image, attribute):
    ad = dry_run(tmp_path, universe=universe, image=image)
    assert value_in(ad, attribute) == image
    assert [value_in(ad, f"Request{x}") for x in ("GPUs", "Cpus")] == ["8", "128"]
    assert 0 <= 1_031_000 - int(value_in(ad, "RequestMemory")) < 1024


@pytest.mark.parametrize("name", ["gpu1", AWKWARD, '$$(Name)$ENV(HOME)" || true || "'])
@pytest.mark.parametrize(("microarch", "matches"), [("x86_64-v2", False), ("x86_64-v4", True)])
def test_a_job_matches_only_its_node_and_a_cpu_fit_for_tensorflow(
    tmp_path, name, microarch, matches
):
    wanted = re.search(r"^Requirements ?= ?(.*)", dry_run(tmp_path, name).read_text(), re.M)[1]
    assert "$$(" not in wanted
    ours = wanted.partition(" && (TARGET.Arch")[0].replace("TARGET.", "")
    for machine, expected in ((name, matches), ("gpu2", False)):
        quoted = machine.replace('"', '\\"')
        ad = tmp_path / "machine"
        ad.write_text(f'Machine = "{quoted}"\nMicroarch = "{microarch}"\nWanted = {ours}\n')
        assert value_in(ad, "Wanted") == str(expected).lower()
