"""`wrong-training` lies outside the driver, so a plugin plants it in the framework."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from support.pages import command
from support.runs import run, write

GPUACCEPT = [sys.executable, "-m", "pytest_gpuaccept"]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_a_passing_fault_and_a_lasting_one_are_caught_on_their_cards(tmp_path):
    arguments = "--gpu-tier=standard", "-p", "wrong_training", "-k", "transformer"
    done = run(tmp_path, *arguments, machine=["--gpus=4"])
    assert done.with_outcome("fail") == {("training.replay", 0), ("training.agreement", 1)}
    assert "step 3 of seed 0" in done.check("training.replay", 0)["seen"]
    assert done.check("training.agreement", 2)["outcome"] == "pass"

    # The finding's command, on a card without the fault, gives the majority's fingerprint.
    flags = done.check("training.agreement", 1)["seen"].partition("gpuaccept bench ")[2].split()
    ours = [("indices=3", "indices=1"), ("seed=17", "seed=0"), ("=1000", "=2")]
    example = command("bench.md", "./run gpuaccept bench --model=transformer --gpu", ours)
    words = example.split()[2:]
    assert words[1:4] == flags[:3]
    line = [*GPUACCEPT, "simulate", "--", *GPUACCEPT, *words, *flags, "--num_batches=2"]
    again = subprocess.run(line, capture_output=True, text=True, check=True)
    [healthy] = (x["digest"] for x in done.result["fingerprints"] if x["gpu"] == 2)
    assert f"Fingerprint of seed 0: {healthy}" in again.stdout
    assert "TFLOPS)  SIMULATED" in again.stdout


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is not installed")
def test_one_wrong_bit_under_tensorflow_fails_its_card_in_the_standard_tier(tmp_path):
    write(tmp_path, "spec.toml", '[resnet]\nframework = "tensorflow"')
    arguments = "--gpu-tier=standard", "--gpu-spec=spec.toml", "-p", "wrong_training"
    done = run(tmp_path, *arguments, "-k", "model_learns", machine=["--gpus=2"])
    assert (done.code, done.with_outcome("fail")) == (1, {("training.replay", 1)})
    assert "FAIL training.replay on GPU 1" in done.output
    assert "--gpu_indices=1 --replay_seed=0" in done.check("training.replay", 1)["seen"]
    assert done.check("training.replay", 0)["outcome"] == "pass"
    assert done.check("training.agreement", 0)["outcome"] == "pass"
