"""A user's own tests: in their own suite, and on a certificate."""

import pytest
from support.runs import run, write

FIVE_LINES = """
def test_doubles(gpu):
    def card_seen():
        import os
        return os.environ["CUDA_VISIBLE_DEVICES"]
    gpu.check("my.card", gpu.run(card_seen), equals=gpu.card.uuid)
"""

EVERY_OUTCOME = """
import os, time
import pytest
from pytest_gpuaccept import Absent

def test_failed_check(gpu):
    gpu.check("my.low", gpu.index, at_least=1, advice="Turn it up.")
    gpu.check("my.after", 1, at_most=1)

def test_nan(machine):
    machine.check("my.nan", float("nan"), at_most=1, severity="fail")

def test_warning(machine):
    machine.check("my.warn", 5, at_most=1, severity="warn")
    machine.check("my.floorless", 5.0, unit="images/s")

def test_absent(machine):
    machine.check("my.absent", Absent("unsupported"), at_most=1)

def test_false(machine):
    machine.check("my.false", False)

def test_not_a_number(machine):
    with pytest.raises(TypeError, match="only a number"):
        machine.check("my.fans", (30, 30), at_most=100)

def test_none(machine):
    machine.check("my.none", None, at_most=1)

def test_plain_assert(gpu):
    assert gpu.index == 0

def test_skip():
    pytest.skip("not today")

@pytest.fixture
def broken():
    raise OSError("no such rack")

def test_error(broken):
    pass

def test_passes():
    assert True

def test_hang(machine):
    machine.gpus[0].run(time.sleep, 600, timeout_s=0.5)

def test_crash_then_carry_on(machine):
    with pytest.raises(Exception, match="exit code 3"):
        machine.gpus[0].run(os._exit, 3)
    with pytest.raises(ZeroDivisionError):
        machine.gpus[0].run(lambda: 1 / 0)
    seen = lambda: os.environ["CUDA_VISIBLE_DEVICES"]
    uuids = {gpu.index: gpu.card.uuid for gpu in machine.gpus}
    assert machine.run_each(seen) == uuids
    assert machine.run(seen) == ",".join(uuids.values())

@pytest.mark.gpu_needs(count=3)
def test_needs_three(machine):
    pass

def test_pytest_never_loads_a_gpu_library(machine):
    import sys
    assert not {"pynvml", "numba", "cuda.bindings.driver", "tensorflow", "torch"} & set(sys.modules)

def test_left_out():
    pass

@pytest.mark.parametrize("text", ["<img src=x onerror=alert(1)>"])
def test_text(text):
    pass
"""


@pytest.fixture(scope="module")
def every_outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    write(folder, "test_mine.py", EVERY_OUTCOME)
    return run(folder, "--gpu-tier=standard", "test_mine.py", "-k", "not left_out", "-v")


@pytest.mark.xdist_group("every_outcome")
@pytest.mark.parametrize(
    ("name", "gpu", "outcome"),
    [
        ("my.low", 0, "fail"),
        ("my.low", 1, "pass"),
        ("my.after", 0, "pass"),
        ("my.nan", None, "fail"),
        ("my.warn", None, "warn"),
        ("my.floorless", None, "warn"),
        ("my.absent", None, "not-available"),
        ("my.false", None, "fail"),
        ("test_not_a_number", None, "pass"),
        ("my.none", None, "not-run"),
        ("test_plain_assert", 0, "pass"),
        ("test_plain_assert", 1, "fail"),
        ("test_skip", None, "not-run"),
        ("test_error", None, "fail"),
        ("test_passes", None, "pass"),
        ("test_hang", None, "fail"),
        ("test_crash_then_carry_on", None, "pass"),
        ("test_needs_three", None, "not-run"),
        ("test_pytest_never_loads_a_gpu_library", None, "pass"),
        ("test_left_out", None, "not-run"),
    ],
)
def test_every_outcome_counts_in_the_verdict(every_outcome, name, gpu, outcome):
    assert every_outcome.check(name, gpu)["outcome"] == outcome


@pytest.mark.xdist_group("every_outcome")
def test_pytest_agrees_with_the_checks(every_outcome):
    for line in ("failed_check[gpu0] FAILED", "failed_check[gpu1] PASSED", "test_absent SKIPPED"):
        assert line in every_outcome.output
    assert (every_outcome.code, every_outcome.result["scope"]) == (1, "custom")
    assert "not a full acceptance test" in every_outcome.certificate
    assert "Turn it up." in every_outcome.certificate


@pytest.mark.xdist_group("every_outcome")
def test_a_tests_id_stays_text(every_outcome):
    detail = (every_outcome.folder / "report.html").read_text()
    assert "<img src=x" not in detail + every_outcome.certificate
    assert "[&amp;lt;img src=x" in detail  # escaped as a cell, and again as an attribute


def test_five_line_test_runs_on_each_card_and_is_certified(tmp_path):
    write(tmp_path, "test_mine.py", FIVE_LINES)
    done = run(tmp_path, "--gpu-tier=standard", "test_mine.py", "--import-mode=importlib")
    assert done.code == 0
    assert {("my.card", 0), ("my.card", 1)} <= done.with_outcome("pass")
    assert "my.card" in done.certificate


def test_run_in_which_nothing_was_judged_is_incomplete(tmp_path):
    write(tmp_path, "test_mine.py", FIVE_LINES)
    done = run(tmp_path, "--gpu-tier=gate", "test_mine.py", machine=["--gpus=1"])
    assert done.code == 10
    assert "test_doubles was left out: its gpu_tier is standard" in done.certificate


def test_own_suite_keeps_its_exit_code_spares_a_busy_card_and_gets_no_files(tmp_path):
    write(
        tmp_path,
        "test_mine.py",
        FIVE_LINES + "def test_bad(gpu): gpu.check('x', gpu.index, at_most=0)",
    )
    machine, env = ["--gpus=3", "--fault=busy:2"], {"PYTHONDONTWRITEBYTECODE": "1"}
    done = run(tmp_path, "-p", "no:cacheprovider", out=None, machine=machine, env=env)
    assert "2 failed, 3 passed, 1 skipped" in done.output
    assert done.code == 1
    assert [path.name for path in tmp_path.iterdir() if path.name != ".hypothesis"] == [
        "test_mine.py"
    ]


def test_own_suite_shares_the_cards_under_xdist(tmp_path):
    write(tmp_path, "test_mine.py", FIVE_LINES + FIVE_LINES.replace("doubles", "again"))
    assert "2 passed" in run(tmp_path, "-n2", out=None, machine=["--gpus=1"]).output


ONE_H100 = ["--name=NVIDIA H100 80GB HBM3", "--gpus=1"]
NEEDS = """
import pytest

def test_card(gpu): pass

@pytest.mark.gpu_needs(vram_gib=80, capability=9.0)
def test_marker(): pass

@pytest.mark.skip
def test_skipped_anyway(gpu): pass

@pytest.mark.xfail
def test_expected_to_fail(gpu): assert False
"""


@pytest.mark.parametrize(
    ("machine", "option", "code", "summary"),
    [
        (["--fault=no-driver"], [], 0, "4 skipped"),
        (["--fault=no-driver"], ["--gpu-required"], 1, "3 failed, 1 skipped"),
        (["--gpus=1"], [], 0, "1 passed, 2 skipped, 1 xfailed"),
        (ONE_H100, ["--gpu-required"], 0, "2 passed, 1 skipped, 1 xfailed"),
    ],
)
def test_missing_gpu_skips_unless_it_is_required(tmp_path, machine, option, code, summary):
    """An xfail mark does not excuse a missing card."""
    write(tmp_path, "test_mine.py", NEEDS)
    done = run(tmp_path, *option, out=None, machine=machine)
    assert (done.code, summary in done.output) == (code, True)


UNRELATED = """
import sys
import pytest

@pytest.mark.parametrize("gpu", ["a", "b"])
def test_parameter(gpu):
    assert gpu in "ab"

class TestFixture:
    @pytest.fixture
    def gpu(self):
        return "mine"

    @pytest.fixture
    def machine(self):
        return "mine"

    def test_fixture(self, gpu, machine):
        assert gpu == machine == "mine"

def pytest_generate_tests(metafunc):
    if metafunc.function.__name__ == "test_generated":
        metafunc.parametrize("gpu", [7])

def test_generated(gpu):
    assert gpu == 7

def test_plugin_stayed_asleep():
    assert not {"pytest_gpuaccept.running.session", "msgspec"} & set(sys.modules)
"""


def test_suite_with_its_own_gpu_is_unaffected(tmp_path):
    write(tmp_path, "test_theirs.py", UNRELATED)
    done = run(tmp_path, "-W", "error", "--strict-markers", out=None, machine=None)
    assert (done.code, "5 passed" in done.output) == (0, True)
