"""What ./run installs for a command."""

import shlex

import pytest
from support.runs import write

from pytest_gpuaccept.installing.needs import extras_meeting, needs_of


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "mine/test_mine.py", "")
    write(tmp_path, "order.toml", "not_tested = 'The rack'\n")
    write(tmp_path, "burnt/result.json", '{"scope": "burn"}')
    write(tmp_path, "burnt/journal.jsonl", '{"minimum_soak_s": 0.0}\n{}\n')
    write(tmp_path, "vast-gate/result.json", '{"scope": "gate"}')
    write(tmp_path, "vast-gate/journal.jsonl", '{"minimum_soak_s": 1800.0}\n{}\n')
    write(tmp_path, "soaked/result.json", '{"scope": "soak"}')
    (tmp_path / "own.toml").write_text("Tests = 'mine'\n", encoding="utf-16")


@pytest.mark.parametrize(
    ("command", "extras"),
    [
        ("pytest --gpu-capture=example", ""),
        ("gpuaccept report burnt", ""),
        ("pytest --gpu-tier=gate", "cu12"),
        ("pytest -v --gpu-tier gate --gpu-spec order.toml --gpu-spec=vast -k remap", "cu12"),
        ("gpuaccept doctor --gate", "cu12"),
        ("pytest --gpu-minutes=10 --gpu-tier=burn", "burn"),
        ("pytest --gpu-retest=burnt", "burn"),
        ("gpuaccept doctor --burn", "burn"),
        ("gpuaccept locate 0", "burn"),
        ("pytest --gpu-tier=standard", "tensorflow"),
        ("pytest --gpu-hours 2", "tensorflow"),
        ("pytest --gpu-retest=soaked", "tensorflow"),
        ("pytest --gpu-retest=vast-gate", "tensorflow"),
        ("pytest --gpu-retest=nowhere", "tensorflow"),
        ("gpuaccept doctor", "tensorflow"),
        ("gpuaccept simulate --gpus=1 -- pytest --gpu-tier=gate", "cu12,test"),
        ("gpuaccept simulate -- pytest --gpu-minutes=2", "tensorflow,test"),
        ("pytest", "tensorflow,test"),
        ("pytest --gpu-tier=gate mine/test_mine.py::test_one", "tensorflow,test"),
        ("pytest --gpu-tier=gate --gpu-spec=own.toml", "tensorflow,test"),
        ("gpuaccept fleet run", "tensorflow,test"),
        ("gpuaccept fleet run --engine=ssh --bundle=bundle.tar.gz --gpu-hours=2", ""),
        ("gpuaccept fleet network --image registry.example/gpuaccept", ""),
        ("gpuaccept fleet status delivery", ""),
        ("python train.py", "tensorflow,test"),
    ],
)
def test_for_one_rtx_3090(command, extras):
    assert ",".join(extras_meeting(needs_of(shlex.split(command)), ("tensorflow",), 1)) == extras


@pytest.mark.parametrize(
    ("stack", "cards", "extras"),
    [
        (("tensorflow", "pascal-volta"), 8, ("burn", "nccl")),
        (("torch-cu12",), 1, ("burn",)),
        (("torch", "cu13"), 1, ("burn-cu13",)),
        (("sim", "tensorflow-cpu"), 0, ("sim",)),
        ((), 0, ()),
    ],
)
def test_the_burn_takes_the_cuda_of_the_framework_that_may_follow(stack, cards, extras):
    assert extras_meeting(needs_of(["pytest", "--gpu-tier=burn"]), stack, cards) == extras
