"""No oddity of a healthy machine fails it, or keeps a check from running."""

import pytest
from support.matrix import GATE, HEALTHY, WHOLE
from support.runs import run

NEEDS_A_FRAMEWORK = {"resnet.device", "resnet.loss", "resnet.speed", "resnet.sustained"}
NEEDS_A_FRAMEWORK |= {"training.replay", "training.agreement"}


def machine_with(oddities):
    cards = max([2, *(int(name.partition(":")[2] or 0) + 1 for name in oddities)])
    return [f"--gpus={cards}", *(f"--oddity={name}" for name in oddities)]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_machine_passes_the_gate(tmp_path, name):
    quick = [oddity for oddity in HEALTHY[name] if oddity != "slow-start"]
    done = run(tmp_path, *GATE, machine=machine_with(quick))
    assert (done.result["verdict"], done.code) == ("pass", 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_machine_comes_through_every_load(tmp_path, name):
    done = run(tmp_path, *WHOLE, machine=machine_with(HEALTHY[name]))
    assert done.with_outcome("fail") == set()
    assert {check for check, _ in done.with_outcome("not-run")} == NEEDS_A_FRAMEWORK
    assert done.check("transformer.speed", 0)["outcome"] == "not-available"
    assert any("needs PyTorch" in line for line in done.result["not_tested"])
    assert done.result["cards_tested"] == done.result["cards_present"]


@pytest.mark.parametrize("driver", ["535.183.01", "610.57.04"])
def test_other_drivers_pass_the_gate(tmp_path, driver):
    done = run(tmp_path, *GATE, machine=["--gpus=1", f"--driver={driver}"])
    assert (done.result["verdict"], done.result["driver"]) == ("pass", driver)
