"""A fleet says where a card's speed had no floor, as that node's certificate does."""

import pytest
from openpyxl import load_workbook
from support.fleets import read_rows, read_survey
from support.sites import Site

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.record.check import Limit

MARK = "SPEED NOT JUDGED"


def report(folder, name):
    """Write the page of nodes a and b. On a, the check of this name has no floor."""
    site = Site(folder / "runs")
    no_floor = Limit(origin="no floor: a vGPU")
    site.keep(site.begin("a").judge(name, 0, "not-available", value=9, limit=no_floor))
    site.run("b")
    assert main(["fleet", "report", str(site.folder), f"--out={folder / 'page'}"]) == 0
    return folder / "page"


@pytest.mark.parametrize("name", ["compute.flops", "memory.bandwidth"])
def test_every_output_marks_the_fleet_and_that_node_alone(tmp_path, capsys, name):
    page = report(tmp_path, name)
    assert f"FLEET [{MARK}] PASS" in capsys.readouterr().out
    assert read_survey(page)["marks"] == [MARK]
    assert f"<b>{MARK}</b> No floor is known" in (page / "fleet.html").read_text()
    assert {(row["node"], row["marks"]) for row in read_rows(page)} == {("a", MARK), ("b", "")}
    for sheet in load_workbook(page / "fleet.xlsx"):
        marked = {row[0] for row in sheet.values if MARK in row}
        assert marked == {"Summary": {MARK}, "Swaps": set()}.get(sheet.title, {"a"})


def test_another_figure_with_no_floor_gives_no_mark(tmp_path):
    assert read_survey(report(tmp_path, "resnet.speed"))["marks"] == []
