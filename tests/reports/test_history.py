"""`gpuaccept history` over made-up runs."""

import re
import shutil
from pathlib import Path

import pytest
from support.html_shape import Page
from support.journals import made_up_card
from support.pages import commands
from support.weeks import run_of_day, write_days

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import compared_figures
from pytest_gpuaccept.reports.history.gather import gather
from pytest_gpuaccept.reports.history.page import HistoryReport
from pytest_gpuaccept.reports.outputs import rebuild
from pytest_gpuaccept.reports.signed import SIGNATURE_NAME

ODD = '"</style></svg><img src=x>\n\x1b[2J\u202e&lt;'


def report(folder, days, make=run_of_day):
    return HistoryReport(gather([write_days(folder, days, make)]))


def said(folder, days, make):
    return "\n".join(report(folder, days, make).lines())


def test_the_page_s_command_names_a_slowing_card_that_still_passes(tmp_path, monkeypatch, capsys):
    def make(day):
        driver = "580.65.06" if day >= 8 else "570.86.15"
        run = run_of_day(day, speeds={1: 0.95} if day >= 8 else {}, driver=driver)
        [speed] = [x.value for x in run.entries if getattr(x, "unit", "") == "images/s" and x.gpu]
        return run.judge("resnet.speed", 1, "pass", value=speed)

    monkeypatch.chdir(tmp_path)
    write_days(tmp_path / "gpuaccept-results", 16, make)
    [command] = commands("results.md", "`gpuaccept history DIR...`")
    for _ in range(2):  # the second replaces the first one's page
        assert main(command.split()[1:]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("node01: GPU 1 (PCI 0000:42:00.0")
    assert lines[-1] == "DRIFT: 1 drifting, 1 steady. 16 runs, 2026-03-01 to 2026-03-16."
    told = "on 2026-03-09. Driver changed from 570.86.15 to 580.65.06 then. Its floor is 600."
    assert any("ResNet-50" in line and line.endswith(told) for line in lines)
    page = Page(Path("history.html").read_text()).text
    assert told in page
    assert "2026-03-09: Driver changed from 570.86.15 to 580.65.06." in page


def test_a_card_is_followed_to_another_machine_and_its_replacement_starts_afresh(tmp_path):
    def make(day):
        if day < 6:
            return run_of_day(day, 1)
        moved = made_up_card(1, uuid=made_up_card(0).uuid)
        cards = [made_up_card(0, uuid="GPU-new"), moved]
        return run_of_day(day, cards, speeds={0: 0.8}, hostname="node02")

    rows = report(tmp_path, 12, make).rows
    assert [(x.track.name, len(x.track.times), x.state[1]) for x in rows] == [
        ("node02: GPU 0", 6, "Steady"),
        ("node02: GPU 1", 12, "Steady"),
    ]
    assert "Host changed from node01 to node02" in [x.text for x in rows[1].track.events]


@pytest.mark.parametrize("unlike", ["source", "variant", "scope", "contended"])
def test_only_like_is_compared_with_like(tmp_path, unlike):
    def make(day):
        if day < 6:
            return run_of_day(day, 1)
        if unlike == "source":
            return run_of_day(day, 1, speeds={0: 0.1}, source="simulation")
        if unlike == "scope":
            return run_of_day(day, 1, heat_c={0: 15}, scope="soak")
        other = {"variant": "fp64", "value": 9}
        if unlike == "contended":
            other = {"variant": "shared", "value": 99 - day // 3 * 9, "contended": True}
        figure = e.Measurement(name="compute.flops", gpu=0, unit="TFLOPS", **other)
        return run_of_day(day, 1).add(figure)

    found = report(tmp_path, 12, make)
    assert found.headline()[1] == "STEADY"
    assert ("SIMULATED node01: GPU 0" in found.html()) == (unlike == "source")


@pytest.mark.parametrize("name", compared_figures())
def test_every_comparable_figure_of_the_catalogue_is_watched_on_any_part(tmp_path, name):
    kind = compared_figures()[name]
    worse = 60.0 if kind.better == "higher" else 100.0

    def make(day):
        figure = {"name": name, "unit": kind.unit, "value": 80.0 if day < 3 else worse}
        return run_of_day(day, 1).add(e.Measurement(part="nvme0n1", **figure))

    assert said(tmp_path, 6, make).startswith(f"node01: nvme0n1\n  {kind.label or kind.title}")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda day: {"heat_c": {0: day}}, "Peak temperature (standard run) rose from 7"),
        (lambda day: {"states": {0: {"remapped_correctable": day // 9}}}, "rows rose from 0 to 1"),
        (lambda day: {"states": {0: {"lifetime_corrected_errors": day}}}, "rose from 2 to 11"),
        (lambda day: {"states": {0: {"lifetime_corrected_errors": day // 9}}}, "STEADY"),
        (lambda day: {"states": {0: {"pcie_replays": day}}}, "STEADY"),
    ],
)
def test_heat_and_wear(tmp_path, change, words):
    assert words in said(tmp_path, 12, lambda day: run_of_day(day, 1, **change(day)))


def test_a_lost_card_s_failure_joins_its_own_history(tmp_path):
    def make(day):
        if day < 2:
            return run_of_day(day)
        lost = Card(index=1, pci=made_up_card(1).pci)
        return run_of_day(day, [made_up_card(0), lost]).fail("gpu.reachable", 1)

    first, second, last = report(tmp_path, 3, make).lines()
    assert made_up_card(1).uuid in first
    assert second.startswith("  On 2026-03-03 it failed gpu.reachable,")
    assert last.startswith("FAILED: 1 failed, 1 with under 6 comparable runs")


@pytest.mark.parametrize(
    ("later", "standing"),
    [
        (lambda: run_of_day(1, 1, scope="gate"), "Failed"),
        (lambda: run_of_day(1, 1).judge("memory.pattern", 0, "not-run"), "Failed"),
        (lambda: run_of_day(1, 1, source="simulation"), "Failed"),
        (lambda: run_of_day(1, 1, scope="soak"), "Failed"),
        (lambda: run_of_day(1, 1, scope="soak", repair="no overclock"), "Too few runs"),
        (lambda: run_of_day(1, [made_up_card(0, uuid="GPU-new")]), "Replaced"),
    ],
)
def test_a_failure_stands_until_a_like_run_passes_or_a_replacement(tmp_path, later, standing):
    runs = [run_of_day(0, 1).fail("memory.pattern", 0), later()]
    found = report(tmp_path, 2, runs.__getitem__)
    assert found.rows[0].state[1] == standing
    assert (found.headline()[1] == "FAILED") == (standing == "Failed")


@pytest.mark.parametrize("values", [(0, 0), (5, 0), (0, 5), (-5, -9), (1e308, 1), (1e-320, 0)])
def test_no_figure_breaks_the_page(tmp_path, values):
    def make(day):
        figure = e.Measurement(name="compute.flops", gpu=0, value=values[day > 2], unit="TFLOPS")
        return run_of_day(day, 1).add(figure)

    assert not re.search(r"\b(nan|inf)\b", report(tmp_path, 6, make).html())


def test_few_runs_are_never_called_steady(tmp_path):
    assert report(tmp_path, 5).headline()[1] == "NOT KNOWN"


def test_any_runs_are_read_once_and_a_bad_one_is_named(tmp_path):
    write_days(tmp_path / "deep/er", 3)
    rebuild(tmp_path / "deep/er/0000")
    shutil.copytree(tmp_path / "deep/er/0000", tmp_path / "copy")
    (tmp_path / "copy/journal.jsonl").unlink()
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "released")
    run_of_day(9).write(tmp_path / "cut off")
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/result.json").write_text("{")
    history = gather([tmp_path, tmp_path / "deep/er/0001/journal.jsonl"])
    [why] = history.skipped
    assert (len(history.times), "bad/result.json" in why) == (5, True)
    assert "it failed run.completed" in "".join(HistoryReport(history).lines())


def test_the_journal_outweighs_a_result_that_contradicts_it(tmp_path):
    rebuild(run_of_day(0).finish().write(tmp_path))
    run_of_day(0).fail("memory.pattern", 0).finish().write(tmp_path)
    assert HistoryReport(gather([tmp_path / "result.json"])).headline()[1] == "FAILED"


@pytest.mark.parametrize(
    ("runs", "out", "why"),
    [
        ("nowhere", "new.html", "does not exist"),
        ("signed", "new.html", "there is no run to show"),
        ("runs", "runs/0000/journal.jsonl", "is not gpuaccept's own history page"),
        ("runs", "runs", "is not gpuaccept's own history page"),
        ("runs", "signed/new.html", "would break its signature"),
    ],
)
def test_refusals(tmp_path, capsys, runs, out, why):
    write_days(tmp_path / "runs", 1)
    (tmp_path / "signed").mkdir()
    (tmp_path / "signed" / SIGNATURE_NAME).touch()
    assert main(["history", str(tmp_path / runs), f"--out={tmp_path / out}"]) == 4
    assert why in capsys.readouterr().err


def test_hostile_text_stays_text(tmp_path):
    def page(text):
        def make(day):
            marks = dict.fromkeys(("name", "serial", "uuid", "slot", "pci"), text)
            card = made_up_card(0, vbios=f"{text}{day > 2}", **marks)
            run = run_of_day(day, [card], hostname=text, driver=f"{text}{day > 2}").fail(text, 0)
            figure = {"name": "compute.flops", "variant": text, "unit": text, "value": 9 - day // 3}
            return run.add(e.Measurement(gpu=0, **figure), e.Measurement(part=text, **figure))

        found = report(tmp_path / str(len(text)), 6, make)
        found.history.skipped.append(text)
        return Page(found.html())

    odd, tame = page(ODD), page("Tame")
    assert odd.shape == tame.shape
    assert odd.text.count("<img src=x>") > 30
