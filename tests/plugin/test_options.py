"""What was asked for is done or refused, and no option crashes a run or blames a card."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.in_process import run_here
from support.runs import run, write

GATE, ONE = "--gpu-tier=gate", ["--gpus=1"]
IN_GATE = "import pytest\npytestmark = pytest.mark.gpu_tier('gate')\n"
PASSES = IN_GATE + "def test_free(gpu): gpu.check('site.free_memory', 1, at_least=0)\n"
OF_MACHINE = "def test_it(machine): pass"  # collecting it reads no driver
FORKED = "def pytest_addoption(parser): parser.addoption('--forked', action='store_true')"


def own(folder, text, *arguments, spec=None, **options):
    write(folder, "test_mine.py", text)
    if spec:
        arguments = (*arguments, f"--gpu-spec={write(folder, 'spec.toml', spec)}")
    return run(folder, "test_mine.py", *arguments, **{"machine": ONE, **options})


KERNEL = """
import numpy as np
from sizes import N

def total(n):
    from numba import cuda

    @cuda.jit
    def double(a):
        a[cuda.grid(1)] *= 2

    values = cuda.to_device(np.arange(n))
    double[1, n](values)
    return values.copy_to_host().sum()

def test_kernel(gpu):
    gpu.check("my.sum", gpu.run(total, N), equals=N * (N - 1), unit="units")
"""
SITE_SPEC = """
tests = ["site"]
limits.site_checks.severity = "fail"
limits."pcie.width".waive = "mining riser, known"
"""


@pytest.fixture(scope="module")
def with_spec(tmp_path_factory):
    """A gate on a card with a narrow link, under a spec that waives it and adds a site's tests."""
    folder = tmp_path_factory.mktemp("with_spec")
    for name in ("site_test", "site_checks", "deep/[more]", "test_usual"):
        test = f"def test_it(machine): machine.check({name!r}, True)"
        write(folder, f"site/{name}.py", IN_GATE + test)
    write(folder, "site/helper.py", "def testbed(): pass\nraise SystemExit")
    write(folder, "site/test_kernel.py", IN_GATE + KERNEL)
    write(folder, "site/sizes.py", "N = 32")
    write(folder, "spec.toml", SITE_SPEC)
    return run(folder, GATE, "--gpu-spec=spec.toml", machine=[*ONE, "--fault=narrow-link"])


@pytest.mark.xdist_group("with_spec")
def test_specs_folder_runs_every_file_of_tests_and_imports_no_other(with_spec):
    passed = {name for name, _ in with_spec.with_outcome("pass")}
    assert {"site_test", "site_checks", "deep/[more]", "test_usual"} <= passed
    assert (with_spec.code, with_spec.result["scope"]) == (0, "gate")


@pytest.mark.xdist_group("with_spec")
def test_specs_test_runs_its_own_kernel(with_spec):
    assert with_spec.check("my.sum", 0)["value"] == 992


@pytest.mark.xdist_group("with_spec")
def test_waiver_turns_a_failure_into_a_warning_on_the_certificate(with_spec):
    assert (with_spec.code, with_spec.check("pcie.width", 0)["outcome"]) == (0, "warn")
    assert "mining riser, known" in with_spec.certificate


def test_every_entry_that_had_no_effect_is_named_and_leaves_no_pass(tmp_path):
    write(tmp_path, "site/test_kept.py", PASSES)
    write(tmp_path, "site/test_ignored.py", PASSES)
    write(tmp_path, "later/test_later.py", "def test_in_the_standard_tier(): pass")
    write(tmp_path, "bare/notes.txt", "")
    spec = """
        tests = ["site", "later", "bare"]
        resnet.batch_size = 8
        limits."site.free_memroy".at_least = 2
        limits."resnet.speed".at_least = 2
        limits."order.serials".waive = "no list came"
        limits."pcie.width".waive = "this one is used"
    """
    write(tmp_path, "spec.toml", spec)
    ignored = ("--ignore-glob=*ignored*", "--ignore-glob=/*4_order*")
    done = run(tmp_path, GATE, "--gpu-spec=spec.toml", *ignored, machine=ONE)
    assert done.code == 10
    unused = {"site.free_memroy", "resnet.speed", "order.serials", "run.completed"}
    assert set(done.result["reason"].split(",")) == unused
    assert "did you mean site.free_memory" in done.check("site.free_memroy")["seen"]
    told_at_once = " ".join(done.result["notes"])
    for words in ("test_ignored.py", "test_4_order", "later,", "bare,", "batch_size", ".speed"):
        assert words in told_at_once


def test_own_tests_do_not_pass_for_an_order_or_for_hours_that_were_not_spent(tmp_path):
    done = own(tmp_path, PASSES, "--gpu-hours=2", spec="order.count = 8")
    assert (done.code, done.result["reason"]) == (10, "run.soak,run.completed")
    assert "[order] (count)" in done.check("run.completed")["seen"]


@pytest.mark.parametrize(
    ("entry", "code", "said"),
    [
        ('limits."site.free_memory".at_most = 5', 0, "1 passed"),
        ('limits."site.free_memroy".at_most = 5', 4, "did you mean site.free_memory"),
    ],
)
def test_own_suite_uses_its_spec_or_refuses_it(tmp_path, entry, code, said):
    done = own(tmp_path, PASSES, spec=f'tests = ["test_mine.py"]\n{entry}', out=None)
    assert (done.code, said in done.output) == (code, True)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("order.count = 8", "[order] (count) is unused"),
        ("minimum_soak_minutes = 5", "minimum_soak_minutes is unused"),
    ],
)
def test_own_suite_refuses_what_only_an_acceptance_run_reads(tmp_path, entry, said):
    write(tmp_path, "test_mine.py", OF_MACHINE)
    write(tmp_path, "spec.toml", f'tests = ["test_mine.py"]\n{entry}')
    done = run_here(tmp_path, "test_mine.py", "--gpu-spec=spec.toml", out=None)
    assert (done.code, said in done.output) == (4, True)


def test_own_suite_can_pick_a_test_that_needs_no_gpu(tmp_path):
    write(tmp_path, "test_mine.py", PASSES + "def test_plain(): pass")
    assert run(tmp_path, "test_mine.py::test_plain", out=None, machine=ONE).code == 0


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--fixtures"], "--fixtures cannot go"),
        (["--markers"], "--markers cannot go"),
        (["--setup-plan"], "--setup-plan cannot go"),
        (["--setup-only"], "--setup-only cannot go"),
        ([".", "--lf"], "--last-failed cannot go"),
        (["--gpu-packing-list", ""], "--gpu-packing-list is empty"),
        (["--gpu-select=0", "--gpu-select", "1"], "given twice"),
        (["-o", "python_functions=test_card"], "leaves tests out"),
        (["-p", "no:metadata"], "add -p no:html"),
        (["-p", "forking", "--forked"], "--forked cannot go"),
    ],
)
def test_option_that_would_drop_work_is_refused(tmp_path, arguments, said):
    write(tmp_path, "forking.py", FORKED)
    done = run_here(tmp_path, GATE, *arguments)
    assert (done.code, said in done.output, done.folder.exists()) == (4, True, False)


def test_own_gpu_test_is_not_forked(tmp_path):
    write(tmp_path, "forking.py", FORKED)
    write(tmp_path, "test_mine.py", OF_MACHINE)
    done = run_here(tmp_path, "test_mine.py", "-p", "forking", "--forked", out=None)
    assert (done.code, "cannot be --forked" in done.output) == (4, True)


def test_listing_the_tests_includes_a_specs_and_gives_no_verdict(tmp_path):
    write(tmp_path, "site/checks.py", PASSES)
    write(tmp_path, "spec.toml", 'tests = ["site"]')
    done = run(tmp_path, GATE, "--gpu-spec=spec.toml", "--co", machine=ONE)
    assert "test_free[gpu0]" in done.output
    assert (done.code, "PASS" in done.output, done.folder.exists()) == (0, False, False)


def test_help_works_in_a_clone():
    command = [sys.executable, "-m", "pytest", "--help"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, "--gpu-hours" in done.stdout) == (0, True)


def test_run_needs_none_of_pytests_optional_plugins(tmp_path):
    plugins = "terminal capture html metadata junitxml timeout skipping assertion logging debugging"
    done = run(tmp_path, GATE, *(f"-pno:{name}" for name in plugins.split()), machine=ONE)
    assert (done.code, "SIMULATED PASS" in done.output) == (0, True)


@pytest.mark.parametrize("name", ["~run $HOME ${HOME} %HOME% %s {0}"])
def test_every_file_goes_to_a_folder_whatever_its_name(tmp_path, name):
    run_here(tmp_path, "--gpu-capture=example", f"--gpu-out={name}", out=None)
    assert {"junit.xml", "report.html"} <= {x.name for x in (tmp_path / name).iterdir()}
    assert [x.name for x in tmp_path.iterdir() if x.name != ".hypothesis"] == [name]


INSIDE = """
import os
import pytest

def test_skip(gpu): gpu.run(lambda: pytest.skip("not today"))
def test_importorskip(gpu): gpu.run(pytest.importorskip, "no_such_module")
def test_xfail(gpu): gpu.run(pytest.xfail, reason="known")
def test_fail(gpu): gpu.run(lambda: pytest.fail("too slow"))

@pytest.mark.xfail
def test_marked(gpu): assert False

def test_skip_hides_no_failure(machine):
    first = machine.gpus[0].card.uuid
    end = lambda: pytest.skip() if os.environ["CUDA_VISIBLE_DEVICES"] == first else pytest.fail("x")
    machine.run_each(end)

def test_keywords(machine):
    words = {"n": 100, "function": 1, "self": 2}
    assert machine.gpus[0].run(dict, timeout_s=60, **words) == machine.run(dict, **words) == words
    assert machine.run_each(dict, **words) == {0: words, 1: words}
"""


def test_function_on_a_card_takes_keywords_and_can_end_its_test(tmp_path):
    done = own(tmp_path, INSIDE, "--gpu-tier=standard", machine=["--gpus=2"])
    assert done.with_outcome("fail") == {
        ("test_fail", 0),
        ("test_fail", 1),
        ("test_skip_hides_no_failure", None),
    }
    not_run = {name for name, _ in done.with_outcome("not-run")}
    assert not_run == {"test_skip", "test_importorskip", "test_xfail", "test_marked"}
    assert done.check("test_skip", 0)["seen"] == "not today"
    assert "too slow" in done.check("test_fail", 0)["seen"]
    assert done.check("test_keywords")["outcome"] == "pass"
