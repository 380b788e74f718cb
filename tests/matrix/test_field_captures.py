"""Logs and dumps modelled on public reports of faults, with model-labelled results."""

import csv
from pathlib import Path

import pytest
from support.in_process import run_here
from support.judged import Judged

CASES = Path(__file__).parents[3] / "shared" / "cases" / "captures"
pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")


def rows():
    table = (CASES / "EXPECTED.tsv").read_text() if CASES.is_dir() else ""
    return list(csv.DictReader(table.splitlines(), delimiter="\t"))


@pytest.mark.parametrize("row", rows(), ids=lambda row: row["file"])
def test_each_case_gives_its_result(row):
    judged = Judged(CASES / row["file"])
    expected = set(row["has_one_of_these_outcomes"].split(","))
    names = row["one_of_these_checks"].split(",")
    assert expected & {outcome for name in names for outcome in judged.outcomes(name)}
    if "fail" not in expected:
        assert "fail" not in judged.findings.values()
    if expected == {"pass"}:
        assert judged.findings == {}


def test_card_that_never_started_is_not_counted_as_tested(tmp_path):
    done = run_here(tmp_path, f"--gpu-capture={CASES}/04-init-failed-card-missing.txt")
    assert (done.code, done.with_outcome("fail")) == (1, {("gpu.reachable", 2)})
    assert "2 of 3 cards tested" in done.output
    assert "unexpected WPR2 already up" in done.certificate  # not understood, and so named
