"""What is foreseen to cut a run off, or to keep it from training."""

import time
from contextlib import closing
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from support.engines import wait_for
from support.parts import Captured

from pytest_gpuaccept.loads.training.setup import TrainingSetup
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.probes.capture import Capture, read_captures
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.running.obstacles import framework_problem, obstacles_to_soak
from pytest_gpuaccept.running.opening import note_obstacles
from pytest_gpuaccept.running.recorder import Recorder


@pytest.fixture
def captured():
    no_cards = Capture(driver=Driver(), cards=(), states=(), kernel_events=(), notes=())
    with closing(Captured(no_cards)) as captured:
        yield captured


@pytest.mark.parametrize(
    ("free_mb", "job_s", "said"),
    [(100, 7300, []), (5, 7300, ["5 MB free"]), (100, 3600, ["in 60 min"])],
)
def test_full_disk_or_short_job_is_foreseen(free_mb, job_s, said):
    job = {"SLURM_JOB_END_TIME": str(int(time.time()) + job_s)}
    found = list(obstacles_to_soak(7200, 8, free_mb * 10**6, job))
    assert len(found) == len(said)
    assert all(words in problem.seen for words, problem in zip(said, found, strict=True))


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
def test_framework_that_sees_no_card_is_foreseen(captured, framework):
    if not find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    problem = framework_problem(captured.rig, captured.workers, TrainingSetup(framework=framework))
    assert "sees 0 of the 1 GPU" in problem.fix


def test_framework_that_dies_on_import_is_foreseen(captured, tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("import signal\nsignal.raise_signal(signal.SIGILL)")
    monkeypatch.syspath_prepend(tmp_path)
    problem = framework_problem(
        captured.rig, captured.workers, TrainingSetup(framework="tensorflow")
    )
    assert "crashed as it started" in problem.seen


def test_search_that_the_run_s_end_cuts_short_blames_nothing(tmp_path, monkeypatch):
    started = tmp_path / "started"
    slow_import = f"import pathlib, time\npathlib.Path({str(started)!r}).touch()\ntime.sleep(60)"
    for framework in ("tensorflow", "torch"):
        (tmp_path / f"{framework}.py").write_text(slow_import)
    monkeypatch.syspath_prepend(tmp_path)
    recorder, written = Recorder(), []
    capture = read_captures(["example"])
    with closing(Captured(capture, recorder)) as captured:
        given = (captured.rig, recorder, captured.workers, captured.start().runner)
        search = in_background(note_obstacles, *given, SimpleNamespace(scope="soak"))
        wait_for(started.exists, "the framework's import")
        recorder.listeners.append(written.append)
    search.result()
    assert "cannot pass" not in str(written)
