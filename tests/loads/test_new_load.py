"""The load in examples/load, dropped into a copy of the package with no other edit."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.runs import NO_KERNEL, run, write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("torch"), reason="only a run that trains can pass"),
]

ROOT = Path(__file__).parents[2]
MACHINE = ("--gpus=1", "--vram-mib=16")


def install_example(site):
    example = ROOT / "examples/load"
    package = shutil.copytree(ROOT / "src/pytest_gpuaccept", site / "pytest_gpuaccept")
    shutil.copytree(ROOT / "acceptance", package / "acceptance")  # as in the wheel
    shutil.copy(example / "echo.py", package / "loads")
    with (package / "record/catalogue.toml").open("a") as catalogue:
        catalogue.write("\n" + (example / "catalogue.toml").read_text())


def test_load_in_one_file_runs_soaks_and_is_reported_everywhere(tmp_path):
    install_example(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}

    def gpuaccept(*arguments):
        command = [sys.executable, "-m", "pytest_gpuaccept", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | env, text=True)

    write(tmp_path, "torch.toml", '[resnet]\nframework = "torch"\n')  # it starts sooner
    asked = ("--gpu-minutes=0.1", "--gpu-spec=torch.toml")
    done = run(tmp_path, *asked, machine=MACHINE, env=env)
    assert (done.code, done.result["verdict"]) == (0, "pass")
    assert done.check("echo.speed", 0)["outcome"] == "pass"
    judged = [(x["tier"], x["outcome"]) for x in done.judged("echo.integrity", 0)]
    assert judged == [("standard", "pass"), ("soak", "pass")]
    assert ("Echoes while hot", "soak") in [(x["name"], x["tier"]) for x in done.entries("step")]
    assert "Echoes are whole" in done.certificate
    assert re.search(r"<figure(?:(?!</figure>).)*Echo speed", done.certificate, re.S)
    assert re.search(
        r"^gpuaccept\w+\{.*echo.speed", (done.folder / "metrics.prom").read_text(), re.M
    )

    assert json.loads(gpuaccept("limits", "RTX 4090", "--json"))["echo.speed"]["warn_below"] == 10
    assert re.search(r'"echo.speed"\]\nat_least = \d', gpuaccept("baseline", "out"))
    run(tmp_path, "--gpu-tier=gate", *NO_KERNEL, machine=MACHINE, out="gate")
    assert re.search(r"figure echo.speed: .* echoes/s", gpuaccept("compare", "out", "gate"))
    gpuaccept("fleet", "report", "out", "--out=fleet")
    assert "Echo speed" in (tmp_path / "fleet/fleet.html").read_text()
