"""From a failed node to a signed fleet: the swap, the retest, and what cannot clear a failure."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.fleets import (
    AWKWARD,
    node_run,
    read_page,
    read_rows,
    read_survey,
    remarks,
    replaying,
    serial,
    verdicts,
)
from support.journals import MadeUpRun, made_up_card
from support.pages import arguments, commands

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.probes import capture
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.reports.outputs import rebuild

# Stands in for ssh, and runs each job here.
SSH = '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\ncd home && exec sh -c "$3"\n'
OUT, PAGE = Path("out"), Path("page")
LATER = "2026-03-08T09:30:00+00:00"
OLD, NEW = serial(2, 1), serial(9, 9)
needs_openssh = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="no OpenSSH")


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("bin", "home"):
        Path(name).mkdir()
    for name, text in (("ssh", SSH), ("nvidia-smi", "#!/bin/sh\necho A100; echo A100\n")):
        Path("bin", name).write_text(text)
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


def gpuaccept(*words):
    return main(list(map(str, words)))


def keep(run, folder):
    shutil.rmtree(folder, ignore_errors=True)
    rebuild(run.finish().write(Path(folder)))


def retest(cards=2, **start):
    """An unfinished run of node02, a week later, with its second card replaced."""
    new = made_up_card(1, uuid="GPU-99999999-1111-2222-3333-444444444444", serial=NEW)
    fitted = (node_run(2).cards[0], new)[:cards]
    return MadeUpRun(fitted, **{"hostname": "node02", "started": LATER} | start).measure()


def packing_list(name, second_of_node02):
    rows = [f"node0{n},{serial(n, card)}\n" for n in (1, 2) for card in (0, 1)]
    Path(name).write_text("Node,GPU serial\n" + "".join(rows).replace(OLD, second_of_node02))
    return f"--gpu-packing-list={name}"


def fleet_run(*words):
    return gpuaccept("fleet", "run", "--poll-seconds=0.1", *words)


def first_run(how, *words):
    where = ("--engine=ssh", "--ssh-config=/dev/null", "--nodes=node[01-02]", f"--out={OUT}")
    return fleet_run(*where, "--gpu-tier=gate", how, packing_list("list.csv", OLD), *words)


def failed_fleet():
    keep(node_run(1, scope="gate"), "runs/node01")
    keep(node_run(2, scope="gate").fail("ecc.uncorrected", 1, value=2), "runs/node02")
    assert first_run(replaying(Path("runs").absolute())) == 1


def sign(folder):
    if not Path("key").exists():
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], check=True)
        Path("signers").write_text("buyer@example.com " + Path("key.pub").read_text())
    return gpuaccept("sign", folder, "--key=key")


def verify(folder):
    return gpuaccept("verify", folder, "--signers=signers")


def report(*words):
    return gpuaccept("fleet", "report", *words, f"--out={PAGE}")


def assert_swap_is_on_record(folder):
    assert verdicts(folder) == {"node01": "pass", "node02": "pass"}
    node = read_survey(folder)["nodes"]["node02"]
    assert node["earlier"] == ["fail"]
    assert [(swap["removed"], swap["fitted"]) for swap in node["swaps"]] == [(OLD, NEW)]
    page = read_page(folder)
    assert f"card {OLD} was replaced by card {NEW}" in page.text
    assert f"node02: {OLD} was taken off the list" in page.text
    assert "FAIL" in (folder / node["history"][0]["certificate"]).read_text().split("</title>")[0]
    assert {x["gpu_serial"]: x["gpu_replaces"] for x in read_rows(folder)}[NEW] == OLD


def follow(page, heading, replacing=()):
    written = "\n".join(commands(page, heading, replacing)).replace("\\\n", "")
    return gpuaccept(*shlex.split(written)[1:])


def test_the_manual_s_fleet_and_its_retests():
    keep(node_run(1), "runs/node01")
    keep(node_run(2).fail("ecc.uncorrected", 1, value=2), "runs/node02")
    packing_list("packing-list.csv", OLD)
    packing_list("corrected.csv", NEW)
    here = [replaying(Path("runs").absolute()), "--ssh-config=/dev/null", "--poll-seconds=0.1"]
    ours = [("01-64", "01-02"), ("--bundle=bundle.tar.gz", shlex.join(here))]
    assert follow("fleet.md", "A first fleet", ours) == 1
    give_back = arguments("delivery.md", "gpuaccept report delivery", [("07:3", "02:1")])
    assert gpuaccept(*give_back) == 0
    assert list(Path().glob("return-node02-gpu1-*.zip"))
    keep(retest(), "retest")
    assert follow("fleet.md", "Retests") == 0
    assert_swap_is_on_record(Path("final"))
    keep(retest(), "runs/node02")
    assert follow("delivery.md", "After a swap", [("run ", "run --poll-seconds=0.1 ")]) == 0
    assert_swap_is_on_record(Path("delivery"))


def test_the_manual_s_vertex_job_is_written():
    assert follow("engines.md", "Vertex AI", [("BUCKET", "bucket")]) == 10
    assert Path("vertex/nodes/a2-highgpu-1g-1/1/custom-job.yaml").exists()
    assert gpuaccept(*arguments("engines.md", "gpuaccept fleet collect vertex")) == 10


def simulated_node(name, serials, fault=""):
    text = Path(capture.__file__).with_name("example.xml").read_text()
    text = text.replace("<current_link_width>1x", "<current_link_width>16x")
    before, *cards = text.split("<serial>")
    for place, number in enumerate(serials):
        identity = f"{number}</serial><uuid>GPU-00000000-0000-0000-0000-{number[1:]}"
        cards[place] = identity + "</uuid>" + cards[place].partition("</uuid>")[2]
    Path(f"{name}.xml").write_text("<serial>".join([before, *cards]))
    simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", *fault.split()]
    simulate += [f"--capture={Path(f'{name}.xml').absolute()}", "--", sys.executable, "-m"]
    Path(f"{name}.sh").write_text(f'exec {shlex.join(simulate)} "$@"\n')


@needs_openssh
def test_a_swap_on_simulated_nodes_from_the_first_run_to_verify(capsys):
    keep(node_run(1, scope="gate", source="simulation"), "runs/node01")  # only node02 is the point
    Path("node01.sh").write_text(f"cp -r {shlex.quote(str(Path.cwd()))}/runs/node01 output/run")
    simulated_node("node02", [serial(2, 0), OLD], "--fault=needs-reset:1")
    Path("strict.toml").write_text('[order]\ncount = 2\n[limits."fleet.retest"]\nseverity = "fail"')
    prefix = f'--prefix=sh {shlex.quote(str(Path.cwd()))}/"$GPUACCEPT_NODE".sh'
    assert first_run(prefix, "--gpu-spec=strict.toml") == 1
    assert gpuaccept("report", OUT / "nodes/node02/1/output/run", f"--return={OLD}") == 0
    simulated_node("node02", [serial(2, 0), NEW])
    assert fleet_run(f"--again={OUT}", packing_list("corrected.csv", NEW)) == 0
    assert_swap_is_on_record(OUT)
    assert read_survey(OUT)["nodes"]["node02"]["terms"]["order.count"] == "2"
    assert not (OUT / "nodes/node01/2").exists()
    assert (sign(OUT), verify(OUT)) == (0, 1)
    assert (
        "buyer@example.com signed this fleet, but a run in it is simulated"
        in capsys.readouterr().out
    )


@needs_openssh
def test_a_swap_on_made_up_hardware_verifies_until_a_file_changes(capsys):
    failed_fleet()
    first_plan = (OUT / "plan.json").read_bytes()
    keep(retest(scope="gate"), "runs/node02")
    assert fleet_run(f"--again={OUT}", "--gpu-packing-list=absent.csv") == 4
    assert fleet_run(f"--again={OUT}", packing_list("corrected.csv", NEW)) == 0
    assert_swap_is_on_record(OUT)
    assert (OUT / "plan.json").read_bytes() == first_plan
    (OUT / "nodes/node02/2/inputs").symlink_to("../../../inputs")  # as a Slurm job leaves
    assert (sign(OUT), verify(shutil.move(OUT, "moved"))) == (0, 0)
    assert f"{OLD} was replaced" in capsys.readouterr().out.partition("Signed by")[2]
    assert gpuaccept("fleet", "collect", "moved") == fleet_run("--again=moved") == 4
    assert gpuaccept("fleet", "status", "moved") == verify("moved") == 0
    shutil.rmtree("moved/nodes/node02/1")
    assert verify("moved") == 1


@needs_openssh
def test_a_separate_retest_is_no_further_node_and_is_signed_with_the_page():
    failed_fleet()
    keep(retest(scope="gate", hostname="node02.example.com"), "retest")
    assert report("retest", OUT) == 1  # the first list has the old card
    assert report("retest", OUT, packing_list("corrected.csv", NEW)) == 0
    assert_swap_is_on_record(PAGE)
    assert sign(PAGE) == 0
    for folder in (OUT, "retest"):
        shutil.rmtree(folder)
    Path("corrected.csv").unlink()
    assert verify(shutil.move(PAGE, "moved")) == 0


@needs_openssh
def test_a_page_that_its_runs_contradict_is_not_signed(capsys):
    failed_fleet()
    survey = json.loads((OUT / "fleet.json").read_text())
    (OUT / "fleet.json").write_text(json.dumps(survey | {"verdict": "pass"}))
    assert sign(OUT) == 4
    assert "disagrees with the runs about: verdict" in capsys.readouterr().err
    (OUT / "fleet.json").unlink()
    gpuaccept("fleet", "collect", OUT)
    assert (sign(OUT), verify(OUT)) == (0, 1)
    assert "FLEET [GATE ONLY] FAIL" in capsys.readouterr().out.partition("Signed by")[2]


@needs_openssh
@pytest.mark.parametrize(("options", "said"), [([], "no journal"), (["--nodes=b"], "incomplete")])
def test_a_fleet_that_proves_too_little_is_rejected(capsys, options, said):
    keep(node_run(1), "runs/1")
    Path("runs/1/journal.jsonl").unlink()
    report("runs", *options)
    assert (sign(PAGE), verify(PAGE)) == (0, 1)
    assert said in capsys.readouterr().out.partition("REJECTED")[2]


TERMS = {"order.count": "2", "limits.pcie.width.severity": "fail"}
ASKED = {"budget_s": 7200.0, "terms": TERMS}


def after_failure(later, first=ASKED, **failure):
    failure = {"value": 91, "limit": Limit(at_most=88, origin="the card")} | failure
    keep(node_run(2, **first).fail("thermal.core", 1, **failure), "runs/b")
    keep(later, "runs/a")
    return report("runs")


@pytest.mark.parametrize(
    ("less", "said"),
    [
        ({"scope": "gate"}, "a gate run, and not a soak run"),
        ({"budget_s": 600.0}, "given 10 min, and not 2 h"),
        ({"source": "simulation"}, "it was simulated"),
        ({"cards": 1}, "1 of 2 cards"),
        ({"terms": {"order.count": "2"}}, "limits.pcie.width.severity is gone"),
        ({"terms": TERMS | {"order.count": "1"}}, "order.count is 1, and was 2"),
        ({"terms": TERMS | {"limits.thermal.core.at_most": "95"}}, "at_most is 95"),
        ({"terms": TERMS | {"limits.thermal.core.severity": "warn"}}, "severity is warn"),
        ({"terms": TERMS | {"limits.thermal.core.waive": "fine"}}, "waive is fine"),
        ({"scope": "gate", "terms": TERMS | {"limits.fleet.retest.waive": "mine"}}, "a gate run"),
    ],
)
def test_an_easier_retest_does_not_clear_a_failure(less, said):
    assert after_failure(retest(**ASKED | less)) == 1
    assert verdicts(PAGE) == {"node02": "fail"}
    assert said in remarks(PAGE, "node02")


@pytest.mark.parametrize(
    "more",
    [{}, {"budget_s": 9000.0}, {"terms": TERMS | {"limits.thermal.core.at_most": "80"}}],
)
def test_an_equal_or_harder_retest_does(more):
    assert after_failure(retest(**ASKED | more)) == 0
    assert remarks(PAGE, "node02") == ""


@pytest.mark.parametrize(
    ("specs", "at_most", "code"), [(("a.toml",), 80, 0), (("a.toml",), 95, 1), ((), 88, 1)]
)
def test_runs_that_recorded_no_terms_are_compared_by_their_results(specs, at_most, code):
    later = retest(specs=specs)
    asked = Limit(at_most=at_most, origin="a.toml")
    for need in later.required:
        if need.name == "thermal.core":
            later.judge(need.name, need.gpu, "pass", limit=asked, tier=need.tier)
    first, limit = {"specs": ("old/a.toml",)}, Limit(at_most=80, origin="old/a.toml")
    assert after_failure(later, first, limit=limit) == code


def test_a_failed_check_must_be_made_again():
    keep(node_run(2).fail("order.model", 1), "runs/first")
    keep(retest(), "runs/second")
    assert report("runs") == 1
    assert "it did not check order.model" in remarks(PAGE, "node02")


def test_the_reader_can_accept_an_easier_retest_with_a_reason():
    after_failure(retest(scope="gate"))
    Path("ok.toml").write_text('[limits."fleet.retest"]\nwaive = "agreed on site"\n')
    assert report("runs", "--gpu-spec=ok.toml") == 0
    assert "Waived: agreed on site" in read_page(PAGE).text
    assert report("runs", "--gpu-spec=delivery") == 4


def test_a_later_failure_counts_over_an_earlier_pass():
    keep(node_run(2), "runs/z")
    keep(retest().fail("memory.pattern", 0), "runs/a")
    assert report("runs") == 1
    assert read_survey(PAGE)["nodes"]["node02"]["earlier"] == ["pass"]


def test_a_card_that_failed_and_is_still_in_use_is_named_wherever_it_is():
    keep(node_run(2).fail("ecc.uncorrected", 1), "runs/first")
    keep(retest(), "runs/second")
    keep(MadeUpRun(node_run(2).cards[1:], hostname="node03", started=LATER), "runs/third")
    assert report("runs") == 0
    assert f"warn fleet.retest: Card {OLD} failed in node02" in remarks(PAGE, "node03")


def test_a_shared_host_name_clears_nothing_unless_it_is_given_as_one_node():
    keep(node_run(1, hostname="ubuntu").fail("memory.pattern", 0), "runs/1")
    keep(node_run(2, hostname="ubuntu", started=LATER), "runs/2")
    assert report("runs") == 1
    assert "counts as another machine" in remarks(PAGE, "ubuntu (2)")
    assert report("runs", "--nodes=ubuntu") == 0
    assert len(read_survey(PAGE)["nodes"]["ubuntu"]["swaps"]) == 2


def test_a_spec_makes_an_outlier_fail_and_that_failure_stays_on_record():
    Path("peers.toml").write_text('[limits."fleet.peers"]\nseverity = "fail"\n')
    keep(node_run(1), "runs/1")
    keep(node_run(2, speed=0.8), "runs/2")
    assert report("runs", "--gpu-spec=peers.toml") == 10  # two nodes cannot be compared
    keep(node_run(3), "runs/3")
    assert (report("runs"), report("runs", "--gpu-spec=peers.toml")) == (0, 1)
    keep(node_run(3, terms={"limits.fleet.peers.severity": "fail"}), "runs/3")
    assert report("runs") == 1
    keep(retest(), "runs/4")
    assert report("runs") == 0
    assert read_survey(PAGE)["nodes"]["node02"]["earlier"] == ["fail"]


def test_the_spec_that_a_fleet_carried_weighs_its_outliers():
    Path("peers.toml").write_text('[limits."fleet.peers"]\nseverity = "fail"\n')
    for number in (1, 2, 3):
        keep(node_run(number, speed=0.8 if number == 2 else 1), f"runs/node0{number}")
    where = ("--engine=ssh", "--ssh-config=/dev/null", "--nodes=node[01-03]", f"--out={OUT}")
    asked = ("--gpu-tier=standard", "--gpu-spec=peers.toml", replaying(Path("runs").absolute()))
    assert fleet_run(*where, *asked) == 1
    assert "fail fleet.peers" in remarks(OUT, "node02")


@needs_openssh
def test_a_plan_and_page_from_before_retests_were_weighed_are_signed_and_verified():
    failed_fleet()
    keep(node_run(2, scope="gate"), "runs/node02")
    assert fleet_run(f"--again={OUT}") == 0
    plan, page = (json.loads((OUT / name).read_text()) for name in ("plan.json", "fleet.json"))
    del plan["terms"]
    for node in page["nodes"]:
        del node["history"], node["swaps"], node["terms"], node["has_journal"]
    for name, data in (("plan.json", plan), ("fleet.json", page)):
        (OUT / name).write_text(json.dumps(data))
    assert (sign(OUT), verify(OUT)) == (0, 0)


def test_findings_come_first_and_an_earlier_run_s_text_stays_text():
    hostile = "<script>alert(1)</script>\x1b[2J"
    cards = (node_run(2).cards[0], made_up_card(1, serial=hostile, pci=hostile))
    keep(MadeUpRun(cards, hostname="node02").fail(hostile, 1, seen=hostile), "runs/first")
    keep(retest(), "runs/second")
    report("runs")
    page = read_page(PAGE)
    assert "script" not in page.tags
    assert "\x1b" not in page.text
    assert "card <script>alert(1)</script>" in page.text
    order = ["An earlier failure is not cleared", "Retests and replaced", "Every check on every"]
    assert sorted(order, key=page.text.index) == order


@needs_openssh
@pytest.mark.parametrize(("passed", "failed"), [("2036", "2026"), ("2026", "2020")])
def test_a_wrong_clock_hides_no_failure_from_sign_and_verify(capsys, passed, failed):
    keep(node_run(2, started=LATER.replace("2026", passed)), "runs/passed")
    keep(node_run(2, started=f"{failed}-03-01T09:30:00+00:00").fail("pcie.width", 1), "runs/failed")
    assert (report("runs"), sign(PAGE), verify(PAGE)) == (1, 0, 1)
    assert "FLEET FAIL" in capsys.readouterr().out.partition("Signed by")[2]
    assert "cannot be believed" in read_page(PAGE).text


def test_again_hands_the_repair_to_the_node_as_text():
    failed_fleet()
    assert first_run(replaying(Path("runs")), "--gpu-repair=too early") == 4
    fleet_run(f"--again={OUT}", f"--gpu-repair={AWKWARD}")
    typed = (OUT / "nodes/node02/2/output/arguments").read_text().splitlines()
    assert f"--gpu-repair={AWKWARD}" in typed
    assert not list(Path().rglob("pwned"))
    keep(node_run(2, scope="gate", started=LATER), "runs/node02")
    assert fleet_run(f"--again={OUT}") == 0
    assert fleet_run(f"--again={OUT}", "--gpu-repair=of nothing") == 4
