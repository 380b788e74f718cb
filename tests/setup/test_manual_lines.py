"""The manual's single lines. Where a run would take minutes, `-k` keeps one of its checks."""

import re
import runpy
import shlex
import shutil
import sys
from contextlib import suppress

import pytest
from support import checks_table
from support.clones import REPOSITORY, SCRIPTS, call
from support.in_process import run_here
from support.journals import MadeUpRun
from support.pages import arguments, block, command, text_of
from support.runs import RunFolder, write
from support.saved_logs import RTX_4090, as_csv, csv_rows, dmon, findings, judged

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.probes.capture.series import dmon as dmon_reader
from pytest_gpuaccept.probes.capture.series import query_csv

AXPY = """
from numba import cuda

@cuda.jit
def axpy(a, x, y):
    y[cuda.grid(1)] += a * x[cuda.grid(1)]
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulated(words, folder, *more):
    """Run `gpuaccept` with these words, and return its run."""
    call(SCRIPTS / "gpuaccept", *words, *more, "--gpu-out=run", cwd=folder)
    return RunFolder(folder / "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "scope", "cards"),
    [
        (arguments("README.md", "./run gpuaccept simulate"), "soak", 2),
        (arguments("simulator.md", "./run gpuaccept simulate --gpus=4"), "standard", 4),
        (arguments("simulator.md", "./run gpuaccept simulate --fault"), "soak", 2),
        (arguments("simulator.md", "./run gpuaccept simulate --capture"), "gate", 2),
        (arguments("contributing.md", "./run gpuaccept", [("NAME", "stuck-bit")]), "soak", 2),
    ],
)
def test_a_rehearsal_starts_its_tier_on_its_cards(tmp_path, words, scope, cards):
    run = simulated(words, tmp_path, "-k", "gpu.count")
    assert (run.result["source"], run.result["scope"]) == ("simulation", scope)
    assert (len(run.result["gpus"]), run.check("gpu.count")["outcome"]) == (cards, "pass")


@pytest.mark.slow
def test_the_readme_s_kernel_fails_on_the_card_that_it_shows(tmp_path):
    """tests/own_suite/test_example_project.py has its other tests, which take longer."""
    write(tmp_path, "test_gpu.py", AXPY + block("README.md", "In your own tests", "python"))
    words = arguments("README.md", "gpuaccept simulate --gpus=3")
    done = call(SCRIPTS / "gpuaccept", *words, "-k", "kernel", cwd=tmp_path)
    shown = re.findall(r"^test_gpu.py::test_kernel.*", text_of("README.md"), re.MULTILINE)
    assert len(shown) == 3
    assert [line for line in shown if line not in done.stdout] == []


@pytest.mark.parametrize(
    "line",
    [
        command("README.md", "./run pytest --gpu-hours"),
        command("delivery.md", "./run pytest --gpu-hours"),
    ],
)
def test_two_hours_select_the_soak(tmp_path, line):
    done = run_here(tmp_path, *shlex.split(line)[2:], "--collect-only", "-q", out=None)
    assert (done.code, "test_8_soak.py" in done.output) == (0, True)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (command("contributing.md", "./run pytest"), "1 passed, 1 skipped"),
        (command("own-checks.md", "pytest test_site.py"), "1 passed, 1 skipped"),
        (command("own-checks.md", "pytest -m gpu"), "1 skipped, 1 deselected"),
    ],
)
def test_an_ordinary_run_leaves_no_files(tmp_path, line, outcome):
    write(tmp_path, "test_site.py", "def test_plain(): pass\ndef test_card(gpu): pass")
    words = shlex.split(line.partition("pytest")[2])
    done = call(SCRIPTS / "pytest", *words, cwd=tmp_path, machine=["--fault=no-driver"])
    assert outcome in done.stdout
    assert not (tmp_path / "gpuaccept-results").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (arguments("interface.md", "gpuaccept --help"), "hardware-check"),
        (arguments("bench.md", "gpuaccept bench --help"), "--batch_size"),
        (arguments("engines.md", "gpuaccept fleet run --help"), "--engine"),
        (arguments("simulator.md", "gpuaccept simulate --help"), "stuck-bit"),
        (arguments("floors.md", "gpuaccept limits"), "compute.flops"),
    ],
)
def test_a_command_that_only_informs(words, said, capsys):
    with suppress(SystemExit):
        main(words)
    assert said in capsys.readouterr().out


@pytest.mark.slow
def test_the_doctor_finds_a_burn_ready(tmp_path):
    words = arguments("one-card.md", "./run gpuaccept doctor --burn")
    assert "Ready." in call(SCRIPTS / "gpuaccept", *words, machine=["--gpus=1"]).stdout


def test_a_certificate_is_made_again_elsewhere(tmp_path):
    MadeUpRun().measure().finish().write(tmp_path / "run")
    assert main(arguments("delivery.md", "gpuaccept report run --out")) == 0
    assert "PASS" in (tmp_path / "mine/certificate.html").read_text()


def test_the_table_of_checks_is_renewed(tmp_path):
    _, _, script = command("contributing.md", "./run python").split()
    shutil.copy(REPOSITORY / script, write(tmp_path, script, ""))
    page = write(tmp_path, "docs/checks.md", "Prose.\n| check | stale |\n")
    runpy.run_path(str(tmp_path / script), run_name="__main__")
    assert page.read_text() == "Prose.\n" + checks_table.table()


def test_the_benchmark_of_peers_names_steps_that_exist(tmp_path):
    """The hardware check's rehearsal runs those steps, so this stops at the missing driver."""
    _, script = command("workloads.md", "python benchmarks/gpu_peers.py").split()
    done = call(sys.executable, REPOSITORY / script, cwd=tmp_path, machine=["--fault=no-driver"])
    assert "Driver Not Loaded" in done.stderr


def test_every_field_of_the_advised_query_is_read_and_a_hot_card_is_named():
    line = command("captures.md", "nvidia-smi --query-gpu=")
    assert line == query_csv.COMMAND
    asked = re.search(r"gpu=(\S+)", line)[1].split(",")
    assert all(query_csv.csv_layout(",".join(asked)).fields)
    flags = "clocks_throttle_reasons.active"
    readings = RTX_4090 | {"temperature.memory": "N/A", "enforced.power.limit [W]": "450.00"}
    readings[flags] = "0x0000000000000004"
    hot = {flags: "0x0000000000000048", "temperature.gpu": 74}
    rows = csv_rows(fields=readings, change=lambda second, gpu: hot if gpu and second > 9 else {})
    # nvidia-smi heads a column with the field's long name.
    names = [x.partition(" ")[0].replace("current.sm", "sm") for x in rows[0]]
    log = [[row[names.index(field)] for field in asked] for row in rows]
    assert findings(judged(as_csv(log))) == {("throttle.thermal", 1): "fail"}


def test_the_advised_dmon_log_is_read_and_a_card_with_errors_is_named():
    assert command("captures.md", "nvidia-smi dmon") == dmon_reader.COMMAND
    log = dmon(dated=True, change=lambda second, gpu: {"dbecc": int(gpu and second > 9)})
    assert findings(judged(log)) == {("ecc.uncorrected", 1): "fail"}
