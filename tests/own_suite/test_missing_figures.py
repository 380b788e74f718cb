"""A figure that was renamed, or is no longer measured, does not slip past --gpu-baseline."""

import pytest
from msgspec.structs import replace
from support.journals import MadeUpRun, made_up_card
from support.own_suite import outcomes, run_suite
from support.runs import write

from pytest_gpuaccept.record.entries import Measurement
from pytest_gpuaccept.rules.regression import Baseline

pytestmark = pytest.mark.xdist_group("missing figures")
ONE_CARD = ["--gpus=1"]
SAME = """
import pytest

def speed(gpu, name):
    gpu.check(name, 1000, at_least=100, unit="tokens/s")

def test_same(gpu): speed(gpu, "my.same")
"""
BEFORE = (
    SAME
    + """
def test_renames(gpu): speed(gpu, "my.renamed")
def test_deleted(gpu): speed(gpu, "my.deleted")
def test_old_name(gpu): speed(gpu, "my.moved")
def test_skips(gpu): speed(gpu, "my.skipped")
def test_changes_unit(gpu): speed(gpu, "my.unit")
"""
)
AFTER = (
    SAME
    + """
def test_renames(gpu): speed(gpu, "my.new_name")
def test_new_name(gpu): speed(gpu, "my.moved")
def test_skips(gpu): pytest.skip("not today")
def test_changes_unit(gpu): gpu.check("my.unit", 1, at_least=0.1, unit="ktokens/s")
def test_plain(): pass
"""
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A suite with its baseline, in which one file has since been deleted."""
    folder = tmp_path_factory.mktemp("missing")
    write(folder, "test_file.py", "def test_it(machine): machine.check('my.file', 1, at_most=2)")
    write(folder, "test_kept.py", "def test_it(machine): machine.check('my.kept', 1, at_most=2)")
    assert run_suite(folder, BEFORE, "--gpu-out=good", machine=ONE_CARD).code == 0
    (folder / "test_file.py").unlink()
    return folder


RENAMED = "my.renamed (tokens/s), my.unit (tokens/s)"


@pytest.mark.parametrize(
    ("options", "code", "missing"),
    [
        (["-m", "gpu", "-n1"], 4, f"my.deleted (tokens/s), my.file, {RENAMED}"),
        (["--gpu-tier=standard", "test_mine.py"], 10, f"my.deleted (tokens/s), {RENAMED}"),
        (["-k", "same or renames"], 4, "my.renamed (tokens/s)"),
    ],
)
def test_a_figure_that_was_due_and_is_missing_leaves_no_pass(folder, options, code, missing):
    done = run_suite(folder, AFTER, "--gpu-baseline=good", *options, machine=ONE_CARD)
    assert done.code == code
    assert f"did not measure {missing} in the same way as good did" in " ".join(done.output.split())


@pytest.mark.parametrize("options", [["-k", "same or skips"], ["test_mine.py::test_same"]])
def test_a_figure_whose_test_is_left_out_or_skipped_is_not_due(folder, options):
    done = run_suite(folder, AFTER, "--gpu-baseline=good", *options, machine=ONE_CARD)
    assert (done.code, outcomes(done)["same[gpu0]"]) == (0, "PASSED")


def baseline_of(run):
    figures = [entry for entry in run.entries if isinstance(entry, Measurement)]
    return Baseline("good", run.finish().result(), [replace(x, test="test") for x in figures])


def test_a_shipped_speed_is_due_only_if_any_machine_with_that_card_has_it():
    run = MadeUpRun().measure()
    run.add(Measurement(name="collective.allreduce", value=9, unit="GB/s"))
    due = baseline_of(run).figures_of("test", run.cards[:1])
    assert due == {"compute.flops", "memory.bandwidth", "pcie.bandwidth", "resnet.speed"}


def test_a_figure_of_another_model_of_card_is_not_due():
    run = MadeUpRun([made_up_card(0), made_up_card(1, name="NVIDIA H100")])
    run.add(Measurement(name="my.fp8", gpu=1, value=9, unit="", better="higher"))
    baseline = baseline_of(run)
    assert [baseline.figures_of("test", [card]) for card in run.cards] == [set(), {"my.fp8"}]
