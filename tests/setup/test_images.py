"""The install page's lines for Docker and Apptainer, with no registry to get a base image from."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support import engines
from support.clones import SCRIPTS, call, whole_clone
from support.docker_engine import docker_engine
from support.pages import command
from support.runs import RunFolder, write

pytestmark = pytest.mark.slow

ONE_CHECK = ("--gpu-hours=2", "--gpu-hours=2 -k gpu.count")


@pytest.fixture
def clone(tmp_path):
    return whole_clone(tmp_path / "a clone")


def assert_a_soak_s_first_check_passed_in(folder):
    [run] = map(RunFolder, folder.glob("gpuaccept-results/*"))
    assert (run.result["scope"], run.check("gpu.count")["outcome"]) == ("soak", "pass")


def test_docker_s_client_sends_what_the_recipe_needs_and_asks_for_every_card(clone, tmp_path):
    if not shutil.which("docker"):
        pytest.skip("Docker's client is not installed")
    build = command("install.md", "docker build")
    start = command("install.md", "docker run", [ONE_CHECK])
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, docker_engine(f"{folder}/socket") as engine:
        ours = {"DOCKER_HOST": f"unix://{folder}/socket", "DOCKER_CONFIG": folder}
        ours |= {"DOCKER_CONTEXT": "", "DOCKER_BUILDKIT": 0}
        assert call("sh", "-c", f"{build} && {start}", cwd=clone, **ours).returncode == 0

    recipe = (clone / engine.build["dockerfile"]).read_text()
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", recipe, re.MULTILINE)).split()
    assert set(copied) <= {name.rstrip("/") for name in engine.files}
    container = engine.container
    assert engine.build["t"] == container["Image"]
    [cards] = container["HostConfig"]["DeviceRequests"]
    assert (cards["Count"], cards["Capabilities"]) == (-1, [["gpu"]])
    working_folder = re.findall(r"^WORKDIR (.*)", recipe, re.MULTILINE)[-1]
    assert container["HostConfig"]["Binds"] == [f"{clone}:{working_folder}"]

    program, *words = container["Cmd"]
    call(SCRIPTS / program, *words, cwd=tmp_path, machine=["--gpus=1"])
    assert_a_soak_s_first_check_passed_in(tmp_path)


def test_apptainer_builds_the_recipe_and_its_script_runs_the_suite(clone, tmp_path):
    """As root, Apptainer starts a container only with every capability, which CI may lack.

    So the build has an empty base and no %post, and a shell function stands in for `run`.
    test_containers.py runs the script that %post calls.
    """
    apptainer = Path(engines.find("apptainer", engines.ENGINES / "apptainer/bin"))
    if not engines.IS_ROOT:
        engines.absent("this build needs root")
    base = write(tmp_path, "base/empty", "").parent
    recipe = clone / "containers/apptainer.def"
    text = recipe.read_text().replace("Bootstrap: docker", "Bootstrap: localimage")
    text = re.sub("BASE=.*", f"BASE={base}", text)
    recipe.write_text(re.sub(r"%post\n( .*\n)+", "", text))
    ours = {
        "PATH": f"{apptainer.parent}:/usr/bin:/bin",
        "APPTAINER_CONFIGDIR": tmp_path / "settings",
        "APPTAINER_CACHEDIR": tmp_path / "cache",
    }
    build = command("install.md", "apptainer build")
    assert call("sh", "-c", build, cwd=clone, **ours).returncode == 0

    node = tmp_path / "node"
    node.mkdir()
    (clone / "gpuaccept.sif").rename(node / "gpuaccept.sif")
    script = text.partition("%runscript")[2]
    stand_in = f'apptainer() {{ [ "$1 $2" = "run --nv" -a -s "$3" ] || exit; shift 3; {script}}}\n'
    start = command("install.md", "apptainer run", [ONE_CHECK])
    path = f"{SCRIPTS}:{os.environ['PATH']}"
    call("sh", "-c", stand_in + start, cwd=node, machine=["--gpus=1"], PATH=path)
    assert_a_soak_s_first_check_passed_in(node)
