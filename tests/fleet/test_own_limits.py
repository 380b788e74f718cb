"""A failure of a baseline or of a test's own bound stands until a run meets that same limit."""

import pytest
from support.sites import Site, label

from pytest_gpuaccept.fleet.jobs.engines.kubernetes.objects import Metadata
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.record.entries import Judged, Measurement
from pytest_gpuaccept.running.own_code.judging import Expectation

WITH_TESTS = {"tests.test_site.py": "run"}
# The check's name, its figure's name, and the terms of the runs.
KINDS = {
    "baseline": ("baseline.memory.bandwidth", "memory.bandwidth", {}),
    "baseline of an own figure": ("baseline.my.tokens", "my.tokens", WITH_TESTS),
    "own check": ("my.tokens", "my.tokens", WITH_TESTS),
    "own bound on a shipped check": ("memory.bandwidth", "memory.bandwidth", WITH_TESTS),
}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "runs", "a")


def held(site, *figures, kind="baseline"):
    """Keep a run that holds each (value, floor, variant) of GPU 0 to its floor."""
    check, name, terms = KINDS[kind]
    run = site.begin("a", "standard", terms=terms)
    for value, floor, variant in figures:
        limit = Limit(at_least=floor, origin="last week")
        run.add(Measurement(name=name, gpu=0, value=value, unit="GB/s", variant=variant))
        run.judge(check, 0, limit.outcome(value), value=value, limit=limit, tier="standard")
    if check == name:  # a shipped check's last row is the one that its figure gives
        run.required = [need for need in run.required if (need.name, need.gpu) != (name, 0)]
    site.keep(run)


@pytest.mark.parametrize("kind", KINDS)
def test_a_laxer_limit_clears_nothing_until_the_figure_is_back(site, kind):
    held(site, (800, 900, ""), kind=kind)
    held(site, (850, 810, ""), kind=kind)
    assert site.verdicts() == {"a": "fail"}
    assert "at 850, which must be at least 900 (source: last week)" in site.report("a").reason
    held(site, (990, 720, ""), kind=kind)
    assert site.verdicts() == {"a": "pass"}


def test_a_second_failure_under_a_laxer_limit_does_not_replace_the_first(site):
    held(site, (800, 900, ""))
    held(site, (600, 720, ""))
    held(site, (800, 720, ""))
    assert site.verdicts() == {"a": "fail"}


def test_each_variant_is_held_to_its_own_limit(site):
    held(site, (200, 225, "fp16"), (18, 16, "fp32"))
    held(site, (250, 225, "fp16"), (18, 16, "fp32"))
    assert site.verdicts() == {"a": "pass"}


def test_a_run_that_leaves_out_one_of_a_test_s_parameters_clears_nothing(site):
    held(site, (8, 9, "small"), (80, 90, "large"), kind="own check")
    held(site, (100, 90, "large"), kind="own check")
    assert (
        "it did not check my.tokens small against the limit that was failed"
        in site.report("a").reason
    )


def test_arrays_must_agree_within_the_same_tolerances(site):
    def compare(values, rtol):
        check = Expectation(close_to=[1.0, 2.0], rtol=rtol).judge("my.kernel", values)
        site.keep(site.begin("a", "custom").add(Judged(check=check)))
        return site.report("a").verdict

    assert compare([1.0, 2.1], rtol=1e-6) == "fail"
    assert compare([1.0, 2.1], rtol=0.1) == "fail"
    assert compare([1.0, 2.0], rtol=1e-6) == "pass"


def test_a_shipped_run_does_not_clear_a_test_s_bound_on_a_shipped_check(site):
    run = site.begin("a", "custom")
    limit = Limit(at_least=9000, origin="the test")
    site.keep(run.fail("memory.bandwidth", 0, value=1750, limit=limit))
    site.run("a", "standard")
    assert site.verdicts() == {"a": "fail"}


@pytest.mark.parametrize(("value", "verdict"), [(800, "fail"), (990, "pass")])
def test_a_new_card_of_that_model_must_meet_the_limit_too(site, value, verdict):
    held(site, (800, 900, ""))
    site.swap("a", 0)
    held(site, (value, 720, ""))
    assert site.verdicts() == {"a": verdict}


@pytest.mark.parametrize(("value", "verdict"), [(800, "fail"), (990, "pass")])
def test_a_node_s_annotation_remembers_the_limit(site, tmp_path, value, verdict):
    held(site, (800, 900, ""))
    cluster = label(site.survey(), {"a": Metadata(name="a")})
    site.folder = tmp_path / "next"
    held(site, (value, 720, ""))
    assert label(site.survey(), cluster, date=2)["a"].labels["gpuaccept/verdict"] == verdict
