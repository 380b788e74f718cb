import os
import re
import signal
import subprocess
import sys

import pytest
from support.clones import REPOSITORY, call, environment, share_bytecode, uv, whole_clone
from support.engines import wait_for
from support.pages import command
from support.runs import write

from pytest_gpuaccept.installing.extras import CONSTRAINTS
from pytest_gpuaccept.installing.image import kernels_for

RECIPES = [REPOSITORY / "containers" / name for name in ("Dockerfile", "apptainer.def")]


def test_both_recipes_copy_the_same_files_and_run_the_one_script():
    docker, apptainer = (recipe.read_text() for recipe in RECIPES)
    copied = {
        name for line in re.findall(r"^COPY (.*) \S+$", docker, re.M) for name in line.split()
    }
    assert copied == set(re.findall(r"^ +(\S+) /opt/gpuaccept-source/\1$", apptainer, re.M))
    assert all((REPOSITORY / name).exists() for name in copied)
    assert set(re.findall(r"^ARG (.*)", docker, re.M)) == set(
        re.findall(r"^ +([A-Z]+=.*)", apptainer, re.M)
    )
    assert all("containers/install.sh /opt/gpuaccept " in text for text in (docker, apptainer))


def test_the_kernels_follow_the_image_s_cuda(tmp_path, monkeypatch):
    (tmp_path / "nvvm/libdevice").mkdir(parents=True)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VERSION", "13.0.1.012")
    assert kernels_for({"torch": "2.9.0a0"}) == ["numba-cuda>=0.30.4", "cuda-bindings==13.*"]
    wheels = {"nvidia-cudnn-cu12": "9.10.2.21", "nvidia-nvjitlink-cu12": "12.8.93"}
    assert kernels_for(wheels) == ["numba-cuda[cu12]>=0.30.4", "cuda-toolkit<=12.8.99"]


@pytest.fixture
def clone(tmp_path):
    return whole_clone(tmp_path / "a clone")


@pytest.fixture
def python(tmp_path):
    """The image's Python, with no package."""
    uv("venv", "--quiet", f"--python={sys.executable}", tmp_path / "image")
    return tmp_path / "image/bin/python"


def install(clone, folder, **variables):
    line = command("install.md", "containers/install.sh", [("/opt/gpuaccept", folder)])
    done = call("sh", "-c", line, cwd=clone, **variables)
    assert done.returncode == 0
    return done


@pytest.mark.slow
def test_a_bare_image_gets_a_fresh_environment_after_a_killed_install(clone, python, tmp_path):
    folder, settings = tmp_path / "opt", {"GPUACCEPT_PYTHON": python, "GPUACCEPT_EXTRAS": "none"}
    script = [clone / "containers/install.sh", folder]
    with subprocess.Popen(script, env=environment(**settings), start_new_session=True) as first:
        try:
            wait_for((folder / "bin/python").exists, "the environment")
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert first.returncode == -signal.SIGKILL
    half_installed = write(folder, "lib/half_installed.py", "")

    commit = "c0ffee" + "0" * 34
    install(clone, folder, GPUACCEPT_COMMIT=commit, **settings)
    assert "+ pytest-gpuaccept==" in (folder / "gpuaccept-install.log").read_text()
    assert not half_installed.exists()
    assert list(folder.glob("lib/*/site-packages/rich/__pycache__/emoji.*"))
    words = (clone / "run", folder / "bin/pytest", "--gpu-capture=example", "--gpu-out=run")
    offline = call(*words, cwd=tmp_path, GPUACCEPT_VENV=folder, PIP_NO_INDEX=1, **settings)
    assert offline.stderr == ""
    assert commit in (tmp_path / "run/certificate.html").read_text()


@pytest.mark.slow
def test_an_image_keeps_its_framework_and_numpy(clone, python, tmp_path):
    # Like NVIDIA's images, it has numba and NVIDIA's compiler already, but not numba-cuda.
    large = ("pip", "numba", "cuda-core", "pygments", "cuda-toolkit[nvcc,nvrtc,nvjitlink]==12.*")
    uv("pip", "install", f"--python={python}", f"--constraint={CONSTRAINTS.as_uri()}", *large)
    numpy = "numpy==2.2.6" if sys.version_info < (3, 14) else "numpy==2.3.4"
    uv("pip", "install", f"--python={python}", numpy, "pynvml==11.5.3", "pytest==8.1.1")
    share_bytecode(tmp_path / "image")
    [site] = tmp_path.glob("image/lib/*/site-packages")
    fields = "Metadata-Version: 2.1\nName: torch\nVersion: 2.7.0a0+nv25.3\n"
    write(site, "torch-2.7.0a0+nv25.3.dist-info/METADATA", fields)
    install(
        clone,
        tmp_path / "opt",
        GPUACCEPT_PYTHON=python,
        PIP_COMPILE=0,
        CUDA_VERSION="12.8.1",
        CUDA_HOME=tmp_path,
        PIP_CONSTRAINT=write(tmp_path, "the-image-s.txt", "pytest==8.1.1"),
    )
    installed = uv("pip", "freeze", f"--python={python}").splitlines()
    assert {numpy, "torch==2.7.0a0+nv25.3"} <= set(installed)
    gate = (tmp_path / "opt/bin/pytest", "--gpu-tier=gate")
    assert call(*gate, cwd=tmp_path, machine=["--gpus=1"]).returncode == 0
    too_old = call(*gate, "-x", cwd=tmp_path, machine=["--gpus=1", "--fault=old-driver"])
    assert too_old.returncode == 1
    assert "470.256.02 is older than 525, needed by the installed CUDA 12" in too_old.stdout
