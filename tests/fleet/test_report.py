"""`gpuaccept fleet report`, on made-up runs."""

import json
import shutil

import pytest
from support.fleets import (
    node_run,
    read_page,
    read_rows,
    read_survey,
    remarks,
    save,
    serial,
    verdicts,
)
from support.journals import made_up_card

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.reports.results import result_json


@pytest.fixture
def runs(tmp_path):
    for number in (1, 2, 3):
        save(node_run(number), tmp_path / "runs" / str(number))
    return tmp_path / "runs"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def report(runs, out, *options):
    return main(["fleet", "report", str(runs), f"--out={out}", *map(str, options)])


def edit(folder, **changes):
    path = folder / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_healthy_fleet_passes_and_its_folder_can_be_handed_on(runs, out, capsys):
    assert report(runs, out) == 0
    assert "FLEET PASS: 3 nodes: 3 passed; scope soak" in capsys.readouterr().out
    shutil.rmtree(runs)
    page = read_page(out)
    assert "The network between nodes was not tested" in page.text
    linked = [(out / link).read_text() for link in page.links if not link.startswith("#")]
    assert linked == [f"certificate of node0{n}" for n in (1, 2, 3)]
    rows = read_rows(out)
    assert [row["gpu_serial"] for row in rows[:2]] == [serial(1, 0), serial(1, 1)]
    assert {(row["verdict"], row["gpu_images_per_s"]) for row in rows} == {("pass", "1400.0")}


def test_failures_are_grouped_by_their_root_cause(runs, out):
    for number in (4, 5):
        run = node_run(number).fail("pcie.width", 1, value=1).fail("pcie.bandwidth", 1, value=0.8)
        save(run, runs / str(number))
    assert report(runs, out) == 1
    assert list(verdicts(out).items())[:2] == [("node04", "fail"), ("node05", "fail")]
    assert serial(4, 1) in remarks(out, "node04")
    assert "pcie.bandwidth" not in remarks(out, "node04")
    assert read_page(out).text.count("What to do.") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:900]),
        lambda path: path.write_bytes(b"\0" * 900),
        lambda path: path.write_text('{"format": 1, "verdict": "pass"}'),
        lambda path: path.unlink(),
        lambda path: edit(path.parent, format=99),
        lambda path: edit(path.parent, checks=[]),
        lambda path: edit(path.parent, ending="in-progress"),
        lambda path: edit(path.parent, source="capture"),
        lambda path: edit(
            path.parent, checks=[{"name": "a", "outcome": x} for x in ("pass", "fail")]
        ),
    ],
)
def test_a_broken_result_is_shown_and_keeps_the_fleet_from_passing(runs, out, damage):
    damage(runs / "2/result.json")
    assert report(runs, out) == 10
    assert verdicts(out) == {"2": "broken", "node01": "pass", "node03": "pass"}
    assert "sent a broken result" in read_page(out).text


@pytest.mark.parametrize(
    "changes",
    [
        {"load_s": -1e308, "started": "soon"},
        {"cards_tested": 10**30},
        {"gpus": []},
        {"measurements": [{"name": "resnet.speed", "gpu": 0, "value": 0, "unit": "images/s"}]},
        {"measurements": [{"name": "thermal.peak", "gpu": 0, "value": -1e308, "unit": "°C"}]},
        {"measurements": [{"name": "compute.flops", "gpu": 0, "value": 1.79e308, "unit": "x"}]},
    ],
)
def test_absurd_figures_cost_no_other_node_its_page(runs, out, changes):
    edit(runs / "2", **changes)
    report(runs, out)
    assert verdicts(out)["node01"] == "pass"


def test_a_node_that_tested_only_some_of_its_cards_does_not_pass(runs, out):
    save(node_run(4, selected=(0,)), runs / "4")
    assert report(runs, out) == 10
    assert "Only 1 of its 2 cards were tested" in remarks(out, "node04")


def test_an_expected_node_with_no_run_never_reported(runs, out):
    assert report(runs, out, "--nodes=node[01-04]") == 10
    assert verdicts(out)["node04"] == "no-report"


def test_one_machine_cannot_pass_as_two(runs, out):
    save(node_run(1, hostname="alias"), runs / "4")
    assert report(runs, out) == 10
    assert "also reported by node01" in remarks(out, "alias")


def test_machines_that_share_a_host_name_are_all_counted(runs, out):
    save(node_run(4, hostname="node01").fail("pcie.width", 0, value=1), runs / "4")
    assert report(runs, out) == 1
    assert (verdicts(out)["node01"], verdicts(out)["node01 (2)"]) == ("pass", "fail")


@pytest.mark.parametrize(
    ("start", "mark"),
    [
        ({"source": "simulation"}, "SIMULATED"),
        ({"scope": "gate"}, "GATE ONLY"),
        ({"scope": "custom"}, "CUSTOM"),
    ],
)
def test_one_lesser_run_labels_the_verdict_everywhere(runs, out, capsys, start, mark):
    save(node_run(4, **start).judge("mine", 0, "pass"), runs / "4")
    assert report(runs, out) == 0
    assert f"FLEET [{mark}] PASS" in capsys.readouterr().out
    assert f"{mark}PASS" in read_page(out).text
    assert read_survey(out)["marks"] == [mark]
    assert {row["node"] for row in read_rows(out) if row["marks"] == mark} == {"node04"}


def test_a_slow_node_above_its_floor_is_an_outlier(runs, out):
    save(node_run(4, speed=0.85), runs / "4")
    save(node_run(5, speed=0.95), runs / "5")
    save(node_run(6, speed=0.1, source="simulation"), runs / "6")
    report(runs, out)
    assert "1,190 images/s against the fleet's 1,400" in remarks(out, "node04")
    assert "at once" not in remarks(out, "node04")
    outliers = {x["node"] for spread in read_survey(out)["spreads"] for x in spread["outliers"]}
    assert outliers == {"node04"}


def test_drift_names_the_odd_nodes(runs, out):
    save(node_run(4, driver="550.54.15", vbios="92.00.00.00.01"), runs / "4")
    report(runs, out)
    drift = {x["what"]: list(x["nodes"].items())[1:] for x in read_survey(out)["drift"]}
    assert drift["Driver"] == [("550.54.15", ["node04"])]
    assert drift[f"VBIOS of {made_up_card(0).name}"] == [("92.00.00.00.01", ["node04"])]
    assert drift["Cards"] == []


def packing_list(path, places):
    rows = "".join(f"node{node:02},{serial(*card)}\n" for card, node in places.items())
    path.write_text("Node,GPU serial\n" + rows)
    return f"--packing-list={path}"


AS_DELIVERED = {(node, card): node for node in (1, 2, 3) for card in (0, 1)}


@pytest.mark.parametrize(
    ("changes", "code", "said"),
    [
        ({}, 0, "6 of the 6 cards in list.csv were found; differences: none"),
        ({(1, 0): 2, (2, 0): 1}, 1, f"node01: {serial(1, 0)} is listed in another node, node02"),
        ({(1, 2): 1}, 1, f"node01: {serial(1, 2)} is missing"),
        ({(4, 0): 4}, 1, "node04 is listed, and has not reported"),
    ],
)
def test_the_packing_list_is_held_to_the_whole_fleet(runs, out, tmp_path, changes, code, said):
    assert report(runs, out, packing_list(tmp_path / "list.csv", AS_DELIVERED | changes)) == code
    assert said in read_page(out).text


def test_cards_of_a_silent_node_are_unconfirmed_not_missing(runs, out, tmp_path):
    (runs / "3/result.json").write_text("")
    assert report(runs, out, packing_list(tmp_path / "list.csv", AS_DELIVERED)) == 10
    assert f"{serial(3, 0)} is not confirmed" in read_page(out).text


def test_text_from_a_node_stays_text(runs, out, capsys):
    name = "=1+1<script>alert(1)</script>\"'>\x1b[2J/../../x"
    run = node_run(4, hostname=name, driver=name, labels={name: name})
    save(run.fail(name, 0, seen=name, advice=name), runs / "4")
    report(runs, out)
    page = read_page(out)
    assert "script" not in page.tags
    assert "<script>alert(1)</script>" in page.text
    assert "\x1b" not in page.text + capsys.readouterr().out
    assert read_rows(out)[0]["node"].startswith("'=1+1")
    assert len(list((out / "certificates").iterdir())) == 4


def test_a_folder_with_no_run_is_refused(tmp_path, out, capsys):
    assert report(tmp_path, out) == report(tmp_path / "absent", out) == 4
    assert "holds no run" in capsys.readouterr().err
    assert not out.exists()


def test_whatever_may_be_a_node_is_shown(runs, out):
    (runs / "empty").mkdir()
    (runs / "rack/lost").mkdir(parents=True)
    (runs / "rack/lost/junit.xml").touch()
    for name in ("packed.tar.gz", "1.tar.gz", "bundle.tar.gz"):
        (runs / name).touch()
    assert report(runs, out) == 10
    broken = {name for name, verdict in verdicts(out).items() if verdict == "broken"}
    assert broken == {"empty", "lost", "packed.tar.gz"}


def test_a_page_among_the_runs_is_no_node(runs):
    assert [report(runs, out) for out in (runs / "page", runs, runs)] == [0, 0, 0]


def test_a_run_inside_another_counts(runs, out):
    save(node_run(4).fail("memory.pattern", 0), runs / "1/second")
    assert report(runs, out) == 1


def test_a_pass_beside_another_runs_journal_is_broken(runs, out, tmp_path):
    for number, code in ((1, 0), (4, 10)):
        written = node_run(number).finish().write(tmp_path / str(number))
        shutil.copy(written / "journal.jsonl", runs / "1")
        assert report(runs, out) == code


def test_a_listed_node_with_no_serials_keeps_the_fleet_from_passing(runs, out, tmp_path):
    rows = [f"node0{n},{serial(n, 0)} {serial(n, 1)}" for n in (1, 2, 3)]
    (tmp_path / "list.csv").write_text("\n".join(["Node,Serial", *rows, "node04,TBD"]))
    assert report(runs, out, f"--packing-list={tmp_path / 'list.csv'}") == 10
    assert "node04: the list has 'TBD'" in read_page(out).text


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda lines: lines[:-1], "is cut off"),
        (lambda lines: [*lines[:-1], lines[-1][:5]], "is cut off"),
        (lambda lines: [], "are from different runs"),
        (lambda lines: [*lines[:3], b"\0\0\0\n", *lines[4:]], "says incomplete"),
        (lambda lines: [x.replace(b'"pass"', b'"fail"') for x in lines], "says fail"),
    ],
)
def test_a_pass_that_its_journal_contradicts_is_broken(runs, out, spoil, said):
    lines = node_run(1).finish().journal().splitlines(keepends=True)
    (runs / "1/journal.jsonl").write_bytes(b"".join(spoil(lines)))
    assert report(runs, out) == 10
    assert verdicts(out)["1"] == "broken"
    assert said in remarks(out, "1")


def test_a_node_s_figures_are_its_journal_s(runs, out):
    node_run(1).finish().write(runs / "1")
    edit(runs / "1", load_s=7200.0)
    assert report(runs, out) == 0
    assert read_survey(out)["nodes"]["node01"]["load_s"] == 0


def test_a_node_that_died_after_writing_a_result_in_progress_fails(runs, out):
    run = node_run(1).soak(2)
    (run.write(runs / "1") / "result.json").write_text(result_json(run.result()))
    assert report(runs, out) == 1


@pytest.mark.parametrize(
    ("hosts", "nodes", "absent"),
    [
        (["node01"], "node01.rack1.example", []),
        (["node01.rack1.example"], "NODE01,node01.rack1,node01.rack1.example.", []),
        (["node01.rack2.example"], "node01.rack1.example", ["node01.rack1.example"]),
        (["node01"], "node01.rack[1-2]", ["node01.rack1", "node01.rack2"]),
        (["node01.rack1.example"], "node01.rack[1-2]", ["node01.rack2"]),
        (["10.0.0.1", "10"], "10.0.0.[1-2]", ["10.0.0.2"]),
    ],
)
def test_full_and_short_names_match_unless_they_may_be_two_hosts(
    tmp_path, out, hosts, nodes, absent
):
    for number, host in enumerate(hosts):
        save(node_run(number, hostname=host), tmp_path / f"runs/{number}")
    assert report(tmp_path / "runs", out, f"--nodes={nodes}") == (10 if absent else 0)
    assert [name for name, verdict in verdicts(out).items() if verdict == "no-report"] == absent
