"""A card that never arrived is claimed from the fleet's folder, as any other is returned."""

import zipfile
from pathlib import Path

import pytest
from support.fleets import node_run, serial

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.reports.outputs import rebuild

ABSENT = serial(2, 7)


@pytest.fixture(autouse=True)
def _page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    short = node_run(2).fail("order.serials", None, seen=f"{ABSENT} is missing (line 4)")
    for number, run in enumerate((node_run(1), short), 1):
        rebuild(run.finish().write(Path("runs", str(number))))
    assert main(["fleet", "report", "runs", "--out=page"]) == 1


@pytest.mark.parametrize("card", [ABSENT, "node02:missing", "Node02:Missing"])
def test_it_is_named_by_its_listed_serial_or_its_node(card):
    assert main(["report", "page", f"--return={card}"]) == 0
    [path] = Path().glob("return-node02-missing-*.zip")
    with zipfile.ZipFile(path) as archive:
        assert f"{ABSENT} is missing" in archive.read("finding.txt").decode()


@pytest.mark.parametrize("card", ["missing", "node01:missing", serial(1, 7)])
def test_another_name_is_refused_with_the_one_that_works(card, capsys):
    assert main(["report", "page", f"--return={card}"]) == 4
    assert "node02:missing" in capsys.readouterr().err
    assert not list(Path().glob("return-*"))
