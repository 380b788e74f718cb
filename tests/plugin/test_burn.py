"""`--gpu-tier=burn`: what it requires, what it catches, and what it does not stand in for."""

import pytest
from msgspec.structs import replace
from support.journals import MadeUpRun
from support.runs import NO_FRAMEWORK, run, write

from pytest_gpuaccept.installing.diagnosis import Installation, problems
from pytest_gpuaccept.installing.extras import Target
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.words import readiness
from pytest_gpuaccept.rules.required import required
from pytest_gpuaccept.running.settings import Settings

SITE_TESTS = """
def test_trains(gpu):
    gpu.train_resnet()

def test_of_the_site(machine):
    machine.check("site.ok", True)
"""


@pytest.mark.slow
def test_a_burn_catches_faults_of_each_tier_and_stands_in_for_no_soak(tmp_path):
    write(tmp_path, "test_site.py", SITE_TESTS)
    write(tmp_path, "site.toml", 'minimum_soak_minutes = 0.01\ntests = ["test_site.py"]\n')
    machine = ["--gpus=3", "--fault=remap-failed:0", "--fault=stuck-bit:0", "--fault=dead-fan:1"]
    options = ["--gpu-tier=burn", "--gpu-minutes=0.1", "--gpu-spec=site.toml", *NO_FRAMEWORK]
    failed = run(tmp_path, *options, machine=machine)
    found = {("memory.remap", 0), ("memory.pattern", 0), ("thermal.fan", 1)}
    assert failed.with_outcome("fail") == found
    assert not [x for x, gpu in failed.with_outcome("warn", "not-run") if gpu == 2]
    assert {x["name"] for x in failed.entries("step") if "train" in x["name"].lower()} == set()
    assert not [x for x in failed.result["checks"] if x["name"].startswith(("resnet.", "disk."))]

    assert failed.check("run.soak")["outcome"] == "not-run"
    assert "a burn is not a soak" in failed.output
    assert failed.check("site.ok")["outcome"] == "pass"
    assert "test_trains was left out: a burn does not train" in failed.output

    assert [x for x in (" passed", " failed,", "report.html", "junit") if x in failed.output] == []
    ending = failed.output.rpartition("\n\n")[2].splitlines()
    assert [line[:6] for line in ending[:3]] == ["GPU 0 ", "GPU 1 ", "GPU 2 "]
    assert "Certificate: out/certificate.html" in ending
    assert {"report.html", "junit.xml"} <= {path.name for path in failed.folder.iterdir()}


def test_a_burn_that_passes_is_not_ready_to_list():
    soak = MadeUpRun(specs=("vast",)).finish().result()
    assert readiness(soak).startswith("Yes")
    assert readiness(replace(soak, scope="burn")).startswith("Not known")


def test_a_burn_requires_all_that_a_soak_does_of_the_cards_but_training():
    burn, soak = (set(required(scope, [0], ())) for scope in ("burn", "soak"))
    assert burn < soak
    left_out = {need.name.partition(".")[0] for need in soak - burn if need.gpu == 0}
    assert left_out == {"resnet", "transformer", "training"}
    hot = {need.name for need in burn if need.tier == "soak"}
    assert {"thermal.peers", "peers.spread", "memory.pattern", "thermal.fan"} <= hot


@pytest.mark.parametrize(
    ("length", "budget_s"), [({}, 300), ({"minutes": 20}, 1200), ({"hours": 1}, 3600)]
)
def test_a_burn_lasts_five_minutes_unless_told_otherwise(length, budget_s):
    settings = Settings(tier="burn", **length)
    settings.validate()
    assert settings.budget_s == budget_s


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"min_images_per_sec": 900}, "the burn does not train"),
        ({"capture": ["example"]}, "--gpu-tier=burn needs live cards"),
        ({"minutes": 0}, "--gpu-minutes must be more than 0"),
        ({"minutes": 1, "hours": 1}, "cannot go with"),
    ],
)
def test_what_a_burn_cannot_do_is_refused(more, said):
    with pytest.raises(InputError, match=said):
        Settings(tier="burn", **more).validate()


KERNELS = {"numba-cuda": "0.30.4", "cuda-bindings": "12.9.11", "numpy": "2.4.6"}


@pytest.mark.parametrize(
    ("versions", "libraries", "stops"),
    [
        (KERNELS, {"nvvm", "nvJitLink", "cublas"}, []),
        (KERNELS, {"nvvm", "nvJitLink"}, ["burn"]),
        ({}, set(), ["gate"]),
    ],
)
def test_a_burn_is_asked_for_cublas_and_never_for_a_framework(versions, libraries, stops):
    target = Target(((8, 6),), 580, (3, 12), "x86_64", linux=True)
    found = problems(Installation(target, versions, frozenset(libraries), True, trains=False))
    assert [problem.stops for problem in found] == stops
    assert not [x for x in found if "tensorflow" in str(x).lower() or "torch" in str(x).lower()]
