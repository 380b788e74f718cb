"""`gpuaccept bench` as a user runs it, on simulated cards or on the CPU."""

import re
import subprocess
import sys
from importlib.util import find_spec
from subprocess import PIPE

import pytest
from support.guide_commands import EIGHT_CARDS, WITH_XLA
from support.pages import arguments
from support.runs import LATE, begin_late_faults
from support.simulated_loads import simulate

pytestmark = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
slow = pytest.mark.slow

GPUACCEPT = [sys.executable, "-m", "pytest_gpuaccept"]
BRIEFLY = ["--num_batches=1", "--num_warmup_batches=0"]
# For what does not depend on the framework: PyTorch starts sooner.
CHEAPLY = ["--framework=torch"] if find_spec("torch") else []


def bench(*flags, machine=None):
    under = simulate(*machine.split()) if machine else []
    return subprocess.run([*under, *GPUACCEPT, "bench", *flags], capture_output=True, text=True)


def assert_finished(done, mark):
    assert done.returncode == 0, done.stderr
    assert re.search(
        r"^1\timages/sec: [\d.]+ \+/- 0.0 \(jitter = 0.0\)\t[\d.]+$", done.stdout, re.M
    )
    assert re.search(rf"^total images/sec: \d+\.\d\d{mark}$", done.stdout, re.M)
    assert done.stdout.endswith("pytest --gpu-hours=2\n")


def assert_three_speed_ups(done):
    rows = re.findall(r"^(.+?), .* ([\d.]+) +([\d.]+) +([\d.]+) x  SIMULATED$", done.stdout, re.M)
    assert [row[0] for row in rows] == ["ResNet-50", "power kernel", "matrix product"]
    for _, on_card, on_cpu, ratio in rows:
        assert float(ratio) == pytest.approx(float(on_card) / float(on_cpu), rel=0.2, abs=0.1)


@slow
def test_the_guides_command_trains_eight_replicas():
    _, *manual = arguments("bench.md", "./run gpuaccept bench --num_gpus")
    done = bench(*manual, *EIGHT_CARDS, *BRIEFLY, machine="--gpus=8")
    assert_finished(done, "  SIMULATED")
    for words in ("32 global", "'/cpu:7'", "Precision:   fp16", "--gradient_repacking"):
        assert words in done.stdout
    assert "needs XLA for NCHW" in done.stdout


@slow
def test_the_cpu_needs_no_driver():
    _, *manual = arguments("bench.md", "./run gpuaccept bench --device=cpu")
    done = bench(*manual, "--batch_size=1", "--data_format=NCHW", *BRIEFLY)
    assert_finished(done, "")
    assert "TensorFlow needs XLA for NCHW" in done.stdout
    assert "SIMULATED" not in done.stdout


@slow
def test_the_guides_command_trains_under_xla_and_gives_three_speed_ups(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")  # one step repays none
    done = bench(*WITH_XLA, "--speedup", *BRIEFLY, machine="--gpus=1")
    assert_finished(done, "  SIMULATED")
    assert "Data format: NCHW\nPrecision:   fp32, XLA\n" in done.stdout
    assert_three_speed_ups(done)


@slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_gives_three_speed_ups():
    _, *manual = arguments("bench.md", "./run gpuaccept bench --speedup")
    done = bench(*manual, "--framework=torch", *BRIEFLY, machine="--gpus=1")
    assert_finished(done, "  SIMULATED")
    assert_three_speed_ups(done)


@slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_transformer_gives_tokens_a_second():
    _, *manual = arguments("bench.md", "./run gpuaccept bench --model=transformer")
    done = bench(*manual, *BRIEFLY, machine="--gpus=1")
    assert done.returncode == 0, done.stderr
    assert re.search(r"^total tokens/sec: [\d.]+ .*SIMULATED$", done.stdout, re.M)


@slow
def test_a_diverging_run_gives_no_total():
    done = bench(
        *CHEAPLY, "--init_learning_rate=1e25", "--num_warmup_batches=0", machine="--gpus=1"
    )
    assert done.returncode == 1
    assert "the loss is" in done.stderr
    assert "total images/sec" not in done.stdout


@slow
def test_a_card_that_is_lost_stops_the_training():
    machine = simulate("--gpus=1", f"--fault=off-the-bus{LATE}")
    manual = arguments("bench.md", "./run gpuaccept bench --batch_size")
    command = [*machine, *GPUACCEPT, *manual, *CHEAPLY, "--num_epochs=1"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as going:
        assert "Done warm up\n" in going.stdout
        begin_late_faults(going.pid)
        later, errors = going.communicate()
    assert going.returncode == 1
    assert "stopped: GPU 0" in errors
    assert "total images/sec" not in later


@pytest.mark.parametrize(
    ("machine", "flag", "said"),
    [
        ("--fault=busy:1", "--gpu_indices=1", "GPU 1"),
        ("--gpus=2", "--num_gpus=8", "8 cards are needed"),
        ("--fault=no-driver", "--use_fp16", "gpuaccept simulate"),
    ],
)
def test_nothing_trains_without_free_cards(machine, flag, said):
    done = bench(flag, machine=machine)
    assert (done.returncode, done.stdout) == (4, "")
    assert said in done.stderr
