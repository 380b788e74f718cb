"""The project as a user installs it. To try other Pythons, put them on the PATH."""

import json
import os
import shlex
import sys
import zipfile

import pytest
from support.clones import SCRIPTS, call, offline_clone, share_bytecode, uv, whole_clone
from support.pages import command, commands
from support.runs import write

from pytest_gpuaccept.installing.extras import CONSTRAINTS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]
PINNED = f"--constraint={CONSTRAINTS.as_uri()}"
PIPX = "pipx==1.18.4"
PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = whole_clone(tmp_path_factory.mktemp("clone"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-qm", "All"]):
        assert call("git", *step, cwd=folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    uv("build", "--quiet", f"--python={sys.executable}", cwd=clone)
    return next(clone.glob("dist/*.whl"))


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return set(archive.namelist())


def install(folder, python, *what):
    """Return the commands of a new environment that holds only this and what it requires."""
    uv("venv", "--quiet", f"--python={python}", folder / "venv")
    uv("pip", "install", f"--python={folder / 'venv'}", *what)
    if python == sys.executable:
        share_bytecode(folder / "venv")
    return folder / "venv/bin"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A node's folder, set up as the delivery page says with a bundle made in a clone."""
    top = tmp_path_factory.mktemp("delivery")
    laptop, node = offline_clone(top / "laptop"), top / "the node"
    smaller = [('--card="H100 SXM"', "--extras=cu12"), ("3.10", PYTHON)]
    [make] = commands("delivery.md", "On a laptop", smaller)
    assert call("sh", "-c", make, cwd=laptop).returncode == 0
    node.mkdir()
    (laptop / "bundle.tar.gz").rename(node / "bundle.tar.gz")

    *unpack, _ = commands("delivery.md", "On each node")
    offline = {"PIP_INDEX_URL": node.as_uri(), "GPUACCEPT_PYTHON": sys.executable}
    assert call("sh", "-ec", "\n".join(unpack), cwd=node, **offline).returncode == 0
    return node


def assert_gate_passes(scripts, folder, simulator=None):
    """`simulator` holds the command that simulates the machine, where `scripts` cannot."""
    folder.mkdir(exist_ok=True)
    simulate = ((simulator or scripts) / "gpuaccept", "simulate", "--gpus=1", "--")
    gate = (scripts / "pytest", "--gpu-tier=gate", "--gpu-out=run")
    assert call(*simulate, *gate, cwd=folder).returncode == 0
    result = json.loads((folder / "run/result.json").read_text())
    assert (result["verdict"], result["scope"]) == ("pass", "gate")
    assert result["first_kernel_s"] > 0
    assert "SIMULATED" in (folder / "run/certificate.html").read_text()


def test_the_wheel_holds_the_suite_and_every_data_file(clone, wheel):
    tracked = call("git", "ls-files", "src", "acceptance", cwd=clone).stdout.splitlines()
    expected = {
        "pytest_gpuaccept/" + name.removeprefix("src/pytest_gpuaccept/") for name in tracked
    }
    assert {name for name in names_in(wheel) if ".dist-info/" not in name} == expected


def test_the_delivery_page_s_bundle_installs_offline_and_runs_a_kernel(node, tmp_path):
    assert call(node / "venv/bin/pip", "check").returncode == 0
    assert list(node.glob("venv/lib/*/site-packages/rich/__pycache__/emoji.*"))
    assert_gate_passes(node / "venv/bin", tmp_path, simulator=SCRIPTS)


def test_an_installed_wheel_bundles_itself_whole(wheel, tmp_path):
    line = command("delivery.md", "pip install", [(".[", f"{wheel}[")])
    scripts = install(tmp_path, sys.executable, PINNED, *shlex.split(line)[2:])
    options = ("--extras=none", f"--python={PYTHON}", "--out=b.tgz")
    assert call(scripts / "gpuaccept", "bundle", *options, cwd=tmp_path).returncode == 0
    call("tar", "-xzf", "b.tgz", cwd=tmp_path)
    [repacked] = tmp_path.glob("gpuaccept-*/wheels/pytest_gpuaccept-*.whl")
    assert names_in(repacked) == names_in(wheel)
    script = repacked.parents[1] / "install.sh"
    assert call(script, "node", cwd=tmp_path, GPUACCEPT_PYTHON=sys.executable).returncode == 0
    call(tmp_path / "node/bin/pytest", "--gpu-capture=example", "--gpu-out=run", cwd=tmp_path)
    assert json.loads((tmp_path / "run/result.json").read_text())["source"] == "capture"


def test_from_a_wheel_doctor_names_the_packages_and_not_the_project(node):
    doctor = call(node / "venv/bin/gpuaccept", "doctor", machine=["--gpus=1"])
    assert doctor.returncode == 1
    assert f"'{node}/venv/bin/python' -m pip install 'numba-cuda[cu12]" in doctor.stdout
    assert "'tensorflow[and-cuda]'" in doctor.stdout
    assert ("tensorflow==2.22" in doctor.stdout) == (sys.version_info >= (3, 14))
    assert ("tensorflow==2.21" in doctor.stdout) == (sys.version_info < (3, 14))


@pytest.mark.parametrize("tool", ["uvx", "pipx"])
def test_one_line_runs_it_from_a_git_url(clone, tmp_path, tool):
    smaller = [
        ("[burn]", ""),
        ("URL", clone.as_uri()),
        ("--gpu-tier=burn", "--gpu-capture=example"),
    ]
    lines = {
        "uvx": command("install.md", "uvx --with", smaller),
        "pipx": command("install.md", "pipx run", [*smaller, ("pipx", f"uvx {PIPX}")]),
    }
    settings = {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "UV_PYTHON": sys.executable,
        "PIPX_HOME": tmp_path / "pipx",
        "PIPX_DEFAULT_BACKEND": "uv",  # it takes seconds, where pip takes a minute
    }
    (tmp_path / "bin").mkdir()
    for name in ("uv", "uvx"):
        (tmp_path / "bin" / name).symlink_to(SCRIPTS / name)
    call("sh", "-c", lines[tool], cwd=tmp_path, **settings)
    [result] = tmp_path.glob("gpuaccept-results/*/result.json")
    assert json.loads(result.read_text())["source"] == "capture"
    if tool == "uvx":
        ours = [*smaller[:2], ("HOST-TIME", result.parent.name)]
        report = command("install.md", "uvx --from", ours)
        assert "Certificate: " in call("sh", "-c", report, cwd=tmp_path, **settings).stdout


def test_pip_s_line_in_a_clone_finds_tensorflow_with_cuda(clone, tmp_path):
    uv("venv", "--quiet", f"--python={sys.executable}", tmp_path)
    line = shlex.split(command("install.md", "pip install '.["))
    done = call(SCRIPTS / "uv", *line, "--dry-run", f"--python={tmp_path}", cwd=clone)
    assert all(f" + {name}" in done.stderr for name in ("tensorflow==", "nvidia-cudnn-cu12=="))


def test_from_a_git_url_it_runs_inside_another_project(clone, tmp_path):
    ours = [("tensorflow", "sim"), ("URL", clone.as_uri())]
    line = command("install.md", "pip install 'pytest-gpuaccept", ours)
    scripts = install(tmp_path, sys.executable, PINNED, *shlex.split(line)[2:])
    project = tmp_path / "project"
    write(project, "conftest.py", "raise SystemExit('their conftest ran')")
    write(project, "pytest.ini", "[pytest]\naddopts = --cov -k theirs tests")
    write(project, "tests/test_theirs.py", "def test_theirs(): pass")
    assert_gate_passes(scripts, project)


@pytest.mark.parametrize(("python", "releases"), [("3.10", "lowest-direct"), ("3.14", "highest")])
def test_the_oldest_and_newest_python_run_the_gate(clone, wheel, tmp_path, python, releases):
    found = call(sys.executable, "-m", "uv", "python", "find", "--system", python, cwd=tmp_path)
    if found.returncode:
        pytest.skip(f"Python {python} is not on the PATH")
    wanted = ("-r", clone / "pyproject.toml", "--extra=sim", f"--resolution={releases}")
    scripts = install(tmp_path, found.stdout.strip(), *wanted)
    uv("pip", "install", f"--python={scripts.parent}", "--no-deps", wheel)
    assert_gate_passes(scripts, tmp_path / "empty")
