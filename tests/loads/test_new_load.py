"""The load in examples/load, dropped into a copy of the package with no other edit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import NO_FRAMEWORK, NO_KERNEL, run, write

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MACHINE = ("--gpus=2", "--vram-mib=16")
TRAINING = ("resnet.", "training.")


def install_example(site):
    example = ROOT / "examples/load"
    package = shutil.copytree(ROOT / "src/pytest_gpuaccept", site / "pytest_gpuaccept")
    shutil.copytree(ROOT / "acceptance", package / "acceptance")  # as in the wheel
    shutil.copy(example / "echo.py", package / "loads")
    with (package / "record/catalogue.toml").open("a") as catalogue:
        catalogue.write("\n" + (example / "catalogue.toml").read_text())


def copy_without_training(done, folder):
    """Copy the journal as if training had not been required, since `baseline` needs a pass."""
    lines = []
    for entry in map(json.loads, (done.folder / "journal.jsonl").read_text().splitlines()):
        if entry["kind"] == "plan":
            entry["required"] = [x for x in entry["required"] if not x[0].startswith(TRAINING)]
        if entry["kind"] != "check" or not entry["check"]["name"].startswith(TRAINING):
            lines.append(json.dumps(entry) + "\n")
    write(folder, "journal.jsonl", "".join(lines))


def test_load_in_one_file_runs_soaks_and_is_reported_everywhere(tmp_path):
    install_example(tmp_path / "site")
    env = {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path / "site", ROOT / "tests/support")))}

    def gpuaccept(*arguments, code=0):
        command = [sys.executable, "-m", "pytest_gpuaccept", *arguments]
        ran = subprocess.run(
            command, cwd=tmp_path, env=os.environ | env, text=True, stdout=subprocess.PIPE
        )
        assert ran.returncode == code
        return ran.stdout

    # On one card of two, the soak leaves out the power steps and the load on the host's cores.
    asked = ("--gpu-minutes=0.1", "--gpu-select=0", *NO_FRAMEWORK)
    done = run(tmp_path, *asked, machine=MACHINE, env=env)
    assert all(name.startswith(TRAINING) for name, _ in done.with_outcome("fail", "not-run"))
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
    copy_without_training(done, tmp_path / "passed")
    gpuaccept("report", "passed")
    assert re.search(r'"echo.speed"\]\nat_least = \d', gpuaccept("baseline", "passed"))
    run(tmp_path, "--gpu-tier=gate", *NO_KERNEL, machine=MACHINE, out="gate")
    assert re.search(r"figure echo.speed: .* echoes/s", gpuaccept("compare", "out", "gate"))
    gpuaccept("fleet", "report", "out", "--out=fleet", code=10)  # incomplete, as the run is
    assert "Echo speed" in (tmp_path / "fleet/fleet.html").read_text()
