"""The certificate's first screen: four answers for each card, and findings in plain words."""

import html
import re
import shlex
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.journals import MadeUpRun, made_up_card
from support.real_run import FOLDER

from pytest_gpuaccept.installing.run import RUN_SCRIPT
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.reports.causes import findings, next_commands
from pytest_gpuaccept.reports.ending import command_lines
from pytest_gpuaccept.reports.outputs import replay
from pytest_gpuaccept.reports.summary import summary
from pytest_gpuaccept.reports.terminal import verdict_lines
from pytest_gpuaccept.running.recorder import Recorder


def answers(result):
    return [[(x.outcome, x.text, x.note) for x in row[1:]] for row in summary(result).rows]


def test_real_h100s_figures_and_plots_come_before_the_tables():
    outputs, unfinished = replay(FOLDER)
    result, files = outputs.render(unfinished)
    assert answers(result) == [
        [
            ("pass", "yes", "80 GiB"),
            ("pass", "0 wrong", "limit 0, in 4 checks"),
            ("pass", "5,431 images/s", "limit: at least 1,471"),
            ("pass", "59 °C", "limit: at most 88"),
            ("fail", "", "The card's memory is slow"),
        ]
    ]
    page = html.unescape(files["certificate.html"].decode())
    parts = ("5,431 images/s", 'id="findings"', "Core temperature, °C", "Power of each card, W")
    places = [page.index(part) for part in (*parts, 'id="checks"', "Core clock, MHz")]
    assert places == sorted(places)
    assert "vGPU is licensed" not in page.partition('id="not-tested"')[0]
    assert page.count("Does not apply here") == 1


@pytest.mark.parametrize(
    ("name", "column"),
    [("gpu.identity", 0), ("memory.pattern", 1), ("resnet.speed", 2), ("thermal.memory", 3)],
)
@pytest.mark.parametrize("outcome", ["fail", "warn", "not-run"])
def test_trouble_shows_under_its_question_and_on_its_card(name, column, outcome):
    result = MadeUpRun(scope="soak").judge(name, 1, outcome).finish().result()
    outcomes = [[cell[0] for cell in row] for row in answers(result)]
    assert outcomes == [["pass"] * 5, [outcome if x == column else "pass" for x in range(5)]]


def test_a_missing_card_has_a_row():
    rows = answers(MadeUpRun().fail("gpu.count", None, value=2).finish().result())
    assert [row[0][:2] for row in rows] == [("pass", "yes"), ("pass", "yes"), ("fail", "no")]


def test_what_the_gate_does_not_test_is_no_pass():
    [row] = answers(MadeUpRun(1, scope="gate").finish().result())
    assert [cell[:2] for cell in row[1:4]] == [("", "not tested")] * 3


@pytest.mark.parametrize(("name", "column"), [("compute.kernels", 1), ("thermal.core", 3)])
def test_what_the_gate_does_find_still_shows(name, column):
    [row] = answers(MadeUpRun(1, scope="gate").fail(name, 0).finish().result())
    assert row[column][0] == "fail"


@pytest.mark.parametrize(("scope", "is_marked"), [("gate", True), ("soak", False)])
def test_a_gate_s_verdict_stands_under_a_banner(scope, is_marked):
    lines = verdict_lines(MadeUpRun(1, scope=scope).finish().result(), Path("run"))
    assert any(line.startswith("GATE ONLY: ") for line in lines) == is_marked


def test_every_check_says_what_is_wrong_in_words_of_its_own():
    faults = [kind.fault for kind in CATALOGUE.values()]
    assert all(faults)
    assert len(set(faults)) == len(faults)


def test_a_speed_without_a_limit_is_not_called_slow():
    run = MadeUpRun().judge("resnet.speed", 0, "warn", value=9, limit=Limit(origin="no floor"))
    assert [x.title for x in findings(run.finish().result())] == [
        "No limit is known: ResNet-50 speed"
    ]


@pytest.mark.parametrize(
    ("name", "gpu", "commands"),
    [
        ("memory.pattern", 1, ["gpuaccept locate 1", "gpuaccept report . --return=1"]),
        ("gpu.reachable", 1, ["gpuaccept locate lost", "gpuaccept report . --return=1"]),
        ("driver.version", None, []),
    ],
)
def test_a_finding_names_the_next_command(name, gpu, commands):
    result = MadeUpRun().fail(name, gpu).finish().result()
    assert list(next_commands(result, findings(result)[0]).values()) == commands


@pytest.mark.parametrize("script", ["", "/clone/run"])
def test_commands_in_the_terminal_can_be_pasted_as_they_are(monkeypatch, script):
    monkeypatch.setenv(RUN_SCRIPT, script)
    lines = verdict_lines(MadeUpRun().fail("memory.pattern", 1).finish().result(), Path("/a run"))
    assert [line.partition(": ")[2] for line in lines if line.startswith("  To ")] == [
        f"{script} gpuaccept locate 1".strip(),
        f"{script} gpuaccept report '/a run' --return=1".strip(),
    ]


def test_commands_name_the_folder_of_an_environment_that_is_not_activated(monkeypatch, tmp_path):
    monkeypatch.delenv(RUN_SCRIPT, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = MadeUpRun().fail("memory.pattern", 1).finish().result()
    for lines in (verdict_lines(result, Path("run")), command_lines(result, Path("run"))):
        [retest] = [line for line in lines if line.startswith("After the repair")]
        program, option = shlex.split(retest.partition(": ")[2])
        assert Path(program).samefile(Path(sys.prefix, "bin/pytest"))
        assert option == "--gpu-retest=run"


@pytest.mark.parametrize("name", [x for x, kind in CATALOGUE.items() if kind.per == "gpu"])
def test_advice_for_a_module_names_no_part_that_it_lacks(name):
    cards = (made_up_card(0, name="NVIDIA H100 80GB HBM3"), made_up_card(1, name="NVIDIA L40S"))
    recorder = Recorder()
    recorder.write(e.Inventory(driver=Driver(), host=Host(), cards=cards, selected=(0, 1)))
    module, card = (recorder.record(Check(name=name, outcome="fail"), gpu) for gpu in (0, 1))
    assert not re.search("riser|bridge|slot|power cable", module.advice)
    assert card.advice == CATALOGUE[name].advice


def test_a_speed_with_no_floor_is_shown_but_gets_no_tick():
    run = MadeUpRun(1)
    unjudged = {"value": 9, "unit": "images/s", "limit": Limit(origin="no floor")}
    result = run.finish().result()
    checks = [x for x in result.checks if x.name != "resnet.speed"]
    checks.append(Check(name="resnet.speed", gpu=0, outcome="not-available", **unjudged))
    [row] = summary(replace(result, checks=tuple(checks))).rows
    assert (row[3].text, row[3].outcome) == ("9 images/s", "")
