"""What a whole measurement earns: of training, of matrix products and of peer copies."""

import math

import pytest
from msgspec.structs import replace
from support.histories import CARD, history

from pytest_gpuaccept.loads.links import PeerCopy
from pytest_gpuaccept.loads.links.rules import integrity
from pytest_gpuaccept.loads.products.load import precisions_to_judge
from pytest_gpuaccept.loads.training.results import Learning, Smoke, Window
from pytest_gpuaccept.loads.training.rules import TrainingRun, judge_run
from pytest_gpuaccept.loads.training.setup import TrainingSetup
from pytest_gpuaccept.running.recorder import Recorder

SETUP = TrainingSetup(framework="tensorflow", precision="fp16", batch_size=256)
SMOKE = Smoke(device="GPU:0", on_card=True, error=0, tolerance=0.1, versions={"tensorflow": "2.19"})
WINDOW = Window(
    images_per_s=900, steps=9, seconds=1, loss=5, batch_size=256, on_card=True, replicas_agree=True
)
OFF_THE_CARD = {"device": "warn", "loss": "not-run", "speed": "not-run"}


def windows(**last):
    return [WINDOW] * 5 + [replace(WINDOW, **last)]


def training(**fields):
    healthy = {"setup": SETUP, "smoke": SMOKE, "learning": Learning((9, 1)), "windows": windows()}
    return TrainingRun(**healthy | fields)


@pytest.mark.parametrize(
    ("run", "outcomes", "speed"),
    [
        (training(), {"device": "pass", "loss": "pass"}, 900),
        (training(windows=windows(loss=math.nan)), {"device": "pass", "loss": "fail"}, 900),
        (training(learning=Learning((9, 9))), {"device": "pass", "loss": "fail"}, 900),
        (training(smoke=replace(SMOKE, error=0.2)), {"device": "fail", "loss": "pass"}, 900),
        (training(windows=windows(on_card=False), learning=Learning((9, 9))), OFF_THE_CARD, None),
        (training(smoke=replace(SMOKE, on_card=False)), OFF_THE_CARD, None),
        (training(smoke=None, refusal="No code for this card"), OFF_THE_CARD, None),
        (training(learning=None, windows=windows()[1:]), {"device": "pass"}, None),
        (training(smoke=None, learning=None, windows=[]), {}, None),
    ],
)
def test_training_earns_only_what_it_showed_on_the_card(run, outcomes, speed):
    found = {check.name.removeprefix("resnet."): check.outcome for check in judge_run(run)}
    assert (found, run.images_per_s) == (outcomes, speed)


def test_training_in_another_form_is_not_held_to_a_measured_release():
    others = training(setup=replace(SETUP, xla=True)), training(windows=windows(notes=("eager",)))
    assert [run.release for run in (training(), *others)] == ["2.19", None, None]


@pytest.mark.parametrize(
    ("tflops", "judged"),
    [
        ({"fp16": 250.0, "tf32": 120.0, "fp32": 18.0}, ["fp32", "fp16"]),
        ({"tf32": 120.0}, ["tf32"]),
    ],
)
def test_precisions_with_a_floor_are_judged_and_the_fastest_last(tflops, judged):
    assert precisions_to_judge(CARD, tflops) == judged


@pytest.mark.parametrize("card", [CARD, replace(CARD, vgpu=True)], ids=["floors", "no floors"])
def test_a_specs_floor_is_never_for_an_extra_precision(card):
    tflops = {"fp16": 250, "fp32": 18, "fp64": 19, "int8": 500, "fp8": 490}
    assert precisions_to_judge(card, tflops)[-1] == "fp16"
    assert set(precisions_to_judge(card, tflops)) <= {"fp16", "fp32"}


def test_corrupt_peer_copy_points_to_the_iommu_and_acs():
    copies = [PeerCopy(0, 1, True, 24.0, 1), PeerCopy(1, 0, True, 24.0, 0)]
    check = Recorder().record(integrity(1, copies, [history(0), history(1)]), 1)
    assert (check.outcome, "IOMMU" in check.advice, "ACS" in check.advice) == ("fail", True, True)
