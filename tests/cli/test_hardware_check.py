"""The hardware check, rehearsed on the simulator so that no GPU minute goes to a typo."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from msgspec.structs import asdict
from support.pages import arguments
from support.real_run import ENTRIES
from support.runs import RunFolder
from support.simulated_loads import on_simulator, simulate

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.loads.training.fallbacks import slower_method_note, smaller_batch_note
from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Event, Sample, Step
from pytest_gpuaccept.record.reading import UNSUPPORTED
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.running.standalone import open_cards
from pytest_gpuaccept.selfcheck.replies import Recording, Reply, differences
from pytest_gpuaccept.selfcheck.run import run_steps
from pytest_gpuaccept.selfcheck.soak import judge_memory_heat, judge_training
from pytest_gpuaccept.selfcheck.steps import STEPS, DeclaredStep, StepInput

pytest.importorskip("numba.cuda")
from pytest_gpuaccept.loads.products.operands import random_operands
from pytest_gpuaccept.loads.training.setup import TrainingSetup
from pytest_gpuaccept.selfcheck import readings, torch_peers
from pytest_gpuaccept.selfcheck.alternation import alternate

in_torchs_process = pytest.mark.xdist_group("torch-peers")  # so that one process imports it


def check(tmp_path, machine, *options):
    archive = tmp_path / "check.tar.gz"
    verb, *rehearsal = arguments("hardware-check.md", "gpuaccept simulate")
    words = [verb, *machine, *rehearsal, f"--out={archive}", *options]
    done = subprocess.run(
        [sys.executable, "-m", "pytest_gpuaccept", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert [path.name for path in tmp_path.iterdir()] == [archive.name], done.stderr
    with tarfile.open(archive) as tar:
        findings = json.load(tar.extractfile("hardware-check/findings.json"))
        return done, {row["step"]: row["finding"] for row in findings["steps"]}, tar.getnames()


def assert_every_check_ran(done):
    """What `pytest --gpu-minutes=0.1` must leave on two healthy simulated cards."""
    assert (done.result["verdict"], done.result["scope"]) == ("pass", "soak")
    assert done.with_outcome("warn") == set()
    replays = {x["tier"] for x in done.judged("training.replay", 1) if x["outcome"] == "pass"}
    assert replays == {"standard", "soak"}
    assert done.check("training.agreement", 1)["outcome"] == "pass"
    assert "ResNet-50" in {x["model"] for x in done.result["fingerprints"]}  # under TensorFlow
    assert {"resnet.loss", "training.replay", "compute.gemm", "thermal.core"} <= {
        x for x, _ in done.with_outcome("pass")
    }
    assert done.check("resnet.speed", 0)["outcome"] == "not-available"  # it only lacks a floor
    assert "tensorflow" in done.result["software"]
    assert "resnet.scaling" in [figure["name"] for figure in done.result["measurements"]]
    assert any("stretched" in note for note in done.result["notes"])
    assert "SIMULATED" in done.certificate


@pytest.mark.slow
def test_the_rehearsal_passes_and_judges_no_simulated_speed(tmp_path):
    options = ["--round-seconds=0.1", "--soak-minutes=0.1", "--patience=10"]
    done, findings, files = check(tmp_path, [], *options)
    assert done.returncode == 0, done.stdout
    assert "SIMULATED PASS" in done.stdout
    assert list(findings) == [step.name for step in STEPS]
    of_speed = {"event-clock", "launch-length", "compare-cost", "power-steps", "reading-cost"}
    of_speed |= {"memory-heat", "burn-heat"}
    lacking = {"smi-agreement", "idle-nvlinks", "network-ranks"}
    for name, finding in findings.items():
        unjudged = name in of_speed | lacking or name.endswith("-ratio")
        assert finding["outcome"] == ("not-measured" if unjudged else "pass"), name
    assert {"hardware-check/replies.json", "hardware-check/soak/certificate.html"} <= set(files)
    assert findings["burn-heat"]["figures"]["limit_w"] > 0
    assert main(["hardware-check", f"--compare={tmp_path / 'check.tar.gz'}"]) == 0
    subprocess.run(["tar", "-xzf", "check.tar.gz"], cwd=tmp_path, check=True)
    assert_every_check_ran(RunFolder(tmp_path / "hardware-check/soak"))


def test_every_step_has_a_name_of_its_own_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/hardware-check.md").read_text(encoding="utf-8")
    assert len({step.name for step in STEPS}) == len(STEPS) >= 30
    assert [step.name for step in STEPS if f"`{step.name}`" not in manual] == []


def test_the_recorded_h100_whose_memory_patterns_ran_cool_fails_the_step_for_heat():
    check = judge_memory_heat(ENTRIES)
    assert check.outcome == "fail"
    assert check.figures["gap_c"] > 3


@pytest.mark.parametrize(
    ("patterns_c", "outcome"), [(74, "pass"), (73, "fail"), (None, "not-available")]
)
def test_memory_patterns_must_run_within_three_degrees_of_the_hottest(patterns_c, outcome):
    journal = []
    for name, heat_c in (("Memory patterns while hot", patterns_c), ("ResNet-50 training", 77)):
        journal += [Step(name=name, tier="soak"), Sample(gpu=0, memory_temperature_c=heat_c)]
    assert judge_memory_heat(journal).outcome == outcome


def test_it_goes_on_past_a_failing_step(tmp_path):
    options = ["--only=first-kernel,simulator-replies"]
    done, findings, _ = check(tmp_path, ["--fault=bad-sm"], *options)
    assert done.returncode == 1
    assert [finding["outcome"] for finding in findings.values()] == ["fail", "not-measured"]


@pytest.mark.parametrize(
    ("oddity", "outcomes"),
    [("nvlink-5", ["pass", "pass", "pass"]), ("fan-error", ["pass", "fail", "not-measured"])],
)
def test_the_probes_assumptions_are_tried(tmp_path, oddity, outcomes):
    machine = ["--capability=10.0", f"--oddity={oddity}"]
    only = "--only=temperature-limits,sound-readings,idle-nvlinks"
    _, findings, files = check(tmp_path, machine, only)
    assert [finding["outcome"] for finding in findings.values()] == outcomes, findings
    assert "hardware-check/readings.json" in files


def test_a_reading_that_only_nvidia_smi_has_is_a_disagreement():
    capture = read_captures(["example"])
    saved = asdict(capture.cards[0]) | asdict(capture.states[0])
    assert readings.disagreements(saved, saved | {"slowdown_margin_c": -2}) == []
    (found,) = readings.disagreements(saved, saved | {"vram_mib": UNSUPPORTED})
    assert found.startswith("vram_mib")


def test_a_busy_card_gets_no_load(tmp_path):
    command = [
        *simulate("--fault=busy"),
        sys.executable,
        "-m",
        "pytest_gpuaccept",
        "hardware-check",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (4, [])
    assert "In use by" in done.stderr


def test_a_step_that_hangs_is_ended_and_the_next_one_runs(tmp_path):
    def two_steps():
        steps = [
            DeclaredStep("loads", "first_kernel", deadline_s=2),
            DeclaredStep("replies", "simulator_replies"),
        ]
        with open_cards() as (rig, runner):
            given = StepInput((rig.duts[0].card,), tmp_path, 1, 1)
            return list(run_steps(rig, runner, steps, given))

    hung, next_one = on_simulator(two_steps, "--gpus=1", "--fault=kernel-hang")
    assert (hung.outcome, hung.seen) == ("fail", "no answer within 2 s")
    assert next_one.seen == "there is no recording"


def test_a_step_that_is_cut_short_by_the_budget_has_not_failed(tmp_path):
    options = ["--only=soak", "--soak-minutes=0.001", "--patience=0.001"]
    done, findings, _ = check(tmp_path, ["--gpus=1"], *options)
    assert (done.returncode, findings["soak"]["outcome"]) == (10, "not-run")
    assert "--patience" in findings["soak"]["seen"]


@pytest.mark.parametrize(
    ("left", "note", "outcome"),
    [
        (0.3, Event(what="note", text="In training, no fan speed was read", gpu=0), "pass"),
        (0.65, None, "fail"),
        (0.3, slower_method_note("kernels are launched one by one", 0), "fail"),
        (0.3, smaller_batch_note(288, 144, 1), "fail"),
        (None, None, "not-available"),
    ],
)
def test_training_must_learn_with_room_to_spare_and_with_no_fall_back(left, note, outcome):
    learnt = Check(name="resnet.loss", outcome="pass", value=left)
    run = {"format": 1, "verdict": "pass", "source": "hardware", "scope": "soak", "gpus": ()}
    assert judge_training(Result(**run, checks=(learnt,)), [note]).outcome == outcome


@pytest.mark.slow
def test_a_card_that_overheats_gets_no_more_load(tmp_path):
    options = ["--only=burn-power-ratio,soak", "--round-seconds=9"]
    done, findings, _ = check(tmp_path, ["--fault=poor-cooling"], *options)
    assert done.returncode == 1
    assert [finding["outcome"] for finding in findings.values()] == ["fail", "not-run"]


def test_bad_input_is_refused_before_any_load(tmp_path, capsys):
    earlier = tmp_path / "earlier.tar.gz"
    earlier.write_text("an earlier run")
    for option, words in [
        ("--only=gemm,gemn", "no step 'gemn'"),
        (f"--out={earlier}", "never overwritten"),
        (f"--compare={earlier}", "not a hardware-check archive"),
    ]:
        assert main(["hardware-check", option]) == 4
        assert words in capsys.readouterr().err
    assert earlier.read_text() == "an earlier run"


def test_replies_differ_by_code_or_type_but_not_by_what_a_card_supports():
    simulated = Recording(
        queries={name: Reply(0, "int", "1") for name in ("fan", "serial", "link", "power")},
        misuses={"free": Reply(1), "copy": Reply(1)},
    )
    recorded = Recording(
        queries={
            "fan": Reply(3),
            "serial": Reply(0, "str"),
            "link": Reply(2),
            "power": Reply(0, "int", "9"),
        },
        misuses={"free": Reply(0), "copy": Reply(1), "cuBLAS": Reply(7)},
    )
    assert [line.partition(":")[0] for line in differences(recorded, simulated)] == [
        "free",
        "serial",
        "link",
    ]


@pytest.mark.parametrize(("our_speed", "outcome"), [(98, "pass"), (96, "fail")])
def test_a_load_and_its_peer_take_turns_and_their_ratio_meets_a_target(our_speed, outcome):
    turns = []

    def side(name, speed):
        return lambda: turns.append(name) or [200, speed]

    sides = side("o", our_speed), side("p", 100)
    finding = alternate(*sides, peer="a peer", units=["up", "down"], target=0.97)
    assert "".join(turns) == "oppoop"
    assert (finding.outcome, finding.figures["ratio"]) == (outcome, our_speed / 100)


@pytest.mark.parametrize(
    ("ours", "theirs", "least_noise", "outcome"),
    [
        ([53.38] * 3, [55.19] * 3, 0.015, "not-available"),  # a healthy H100's copies to the host
        ([53.38] * 3, [55.19] * 3, 0, "fail"),
        ([52.0] * 3, [55.19] * 3, 0.015, "fail"),
        ([95, 96, 98], [100] * 3, 0, "not-available"),
        ([96] * 3, [98, 100, 101], 0, "not-available"),
        ([50, 90, 130], [100] * 3, 0, "fail"),
        ([90, 97, 99], [100] * 3, 0, "pass"),
    ],
)
def test_a_miss_within_the_noise_neither_passes_nor_fails(ours, theirs, least_noise, outcome):
    sides = [iter([[speed] for speed in side]).__next__ for side in (ours, theirs)]
    how = {"peer": "a peer", "units": ["GB/s"], "target": 0.97, "least_noise": least_noise}
    assert alternate(*sides, **how).outcome == outcome


@in_torchs_process
def test_the_peer_multiplies_the_burns_own_operands(monkeypatch):
    torch, seen = pytest.importorskip("torch"), []
    monkeypatch.setattr(torch, "matmul", lambda a, b, out: seen.append((a, b.T)))
    torch_peers.matmul_tflops("cpu", "fp16", 300, 64, 0)
    ours = random_operands("fp16", 300, 64)
    for theirs, distinct in zip(seen[0], (ours.a, ours.b), strict=True):
        assert theirs.dtype == torch.float16
        assert theirs.tolist() == (2 * distinct.tolist())[:300]


@pytest.mark.slow
@in_torchs_process
def test_the_pytorch_peers_run_on_the_cpu():
    pytest.importorskip("torch")
    assert torch_peers.matmul_tflops("cpu", "fp32", 64, 128, 0.01) > 0
    assert min(torch_peers.pinned_copy_gbps("cpu", 1 << 16, 0.01)) > 0
    if lack := torch_peers.lack_of_peer("torchvision", "cpu"):
        pytest.skip(lack)
    setup = TrainingSetup(framework="torch", device="cpu", batch_size=2, image_px=32)
    assert torch_peers.torchvision_images_per_s(setup, 0.01) > 0
