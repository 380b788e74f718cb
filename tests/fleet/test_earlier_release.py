"""Signatures that release 0.1.0 made, over made-up runs, still verify.

In its fleet, node02 gave wrong data and then passed with no repair, which that release accepted.
"""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.sites import Site

from pytest_gpuaccept import __version__
from pytest_gpuaccept.cli import main
from pytest_gpuaccept.evidence.signing import sign_files
from pytest_gpuaccept.record.entries import Fingerprinted
from pytest_gpuaccept.record.fingerprint import Fingerprint

ARCHIVE = Path(__file__).parents[1] / "data/signed-by-0.1.0.tar.gz"
pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="no OpenSSH")


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(ARCHIVE) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(parents=True, exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())


def verify(folder):
    return main(["verify", folder, "--signers=signers"])


def sign(folder):
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], check=True)
    Path("signers").write_text("supplier@example.com " + Path("key.pub").read_text())
    sign_files(Path(folder), Path("key"))


def test_a_run_verifies():
    assert verify("fleet/runs/node01") == 0


def test_a_fleet_s_signature_holds_but_a_pass_that_its_runs_do_not_earn_is_none(capsys):
    assert verify("fleet") == 1
    said = capsys.readouterr().out
    assert "and unchanged since" in said
    assert "node02: [GATE ONLY] failed" in said
    assert "which says: FLEET [GATE ONLY] PASS" in said
    assert "The signature holds, but the page's pass is not accepted" in said
    assert "REJECTED" not in said


def test_a_changed_file_is_still_rejected():
    Path("fleet/runs/node02-first/journal.jsonl").unlink()
    assert verify("fleet") == 1


def test_a_page_cannot_claim_a_pass_that_no_release_would_have_given(capsys):
    shutil.rmtree("fleet/runs/node02-again")
    assert json.loads(Path("fleet/fleet.json").read_text())["verdict"] == "pass"
    sign("fleet")
    assert verify("fleet") == 1
    assert "pass is not accepted" in capsys.readouterr().out


def lost_vote(site):
    for node, digest in {"a": "odd", "b": "same", "c": "same"}.items():
        ballot = Fingerprint(
            gpu=1, model="x", conditions="", seed=0, digest=digest, lost_vote="fail"
        )
        site.keep(site.begin(node).add(Fingerprinted(fingerprint=ballot)))


def gate_after_a_failed_soak(site):
    site.keep(site.begin("a").fail("thermal.core", 0))
    site.run("a", "gate")


def unlisted_card(site):
    site.run("a")
    Path("page/list.csv").write_text("Node,GPU serial\na,0000000000001\na,0000000000777\n")


def wrong_data(site, version="0.1.0"):
    site.keep(site.begin("a", version=version).fail("memory.pattern", 0))
    site.run("a", version=version)


def shorter_soak(site):
    site.keep(site.begin("a").fail("thermal.core", 0))
    site.run("a", hours=0.1)


def laxer_spec(site):
    site.keep(site.begin("a", terms={"limits.thermal.core.at_most": "70"}).fail("thermal.core", 0))
    site.run("a")


def lost_vote_beside_a_rerun(site):
    lost_vote(site)
    site.run("b")


def checks_left_out(site):
    site.keep(site.begin("a").judge("memory.pattern", 0, "not-run"))
    site.run("a", "gate")


def simulated(site):
    site.run("a", source="simulation")


def healthy_after_a_rerun(site):
    site.keep(site.begin("a").fail("thermal.core", 0))
    site.run("a")


def one_card_fewer(site):
    site.cards["a"] += [3]
    site.cards["b"] += [13, 14]
    site.run("a")
    site.run("b")


def one_card_fewer_and_checks_left_out(site):
    one_card_fewer(site)
    site.keep(site.begin("a").judge("memory.pattern", 0, "not-run"))


def verify_as_a_pass(history, version):
    """Write a page of these runs, edit it to a pass of that release, sign it and verify it."""
    history(Site(Path("page/runs"), "abc"))
    lists = [f"--packing-list={path}" for path in Path("page").glob("list.csv")]
    main(["fleet", "report", "page/runs", "--out=page", *lists])
    page = json.loads(Path("page/fleet.json").read_text())
    for part in (page, *page["nodes"]):
        part["verdict"] = "pass"
    Path("page/fleet.json").write_text(json.dumps(page | {"version": version, "marks": []}))
    sign("page")
    return verify("page")


@pytest.mark.parametrize(
    "history",
    [
        wrong_data,
        lost_vote,
        gate_after_a_failed_soak,
        unlisted_card,
        shorter_soak,
        laxer_spec,
        lost_vote_beside_a_rerun,
        checks_left_out,
        one_card_fewer_and_checks_left_out,
    ],
)
def test_naming_the_first_release_earns_no_pass(capsys, history):
    assert verify_as_a_pass(history, "") == 1
    assert "pass is not accepted" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("history", "version", "said"),
    [
        (wrong_data, "99.0", "disagrees with the runs"),
        (lambda site: wrong_data(site, __version__), "", "disagrees with the runs"),
        (one_card_fewer, __version__, "disagrees with the runs"),
        (simulated, "", "a run in it is simulated"),
    ],
)
def test_a_page_that_no_release_could_have_written_is_rejected(capsys, history, version, said):
    assert verify_as_a_pass(history, version) == 1
    assert said in capsys.readouterr().out


@pytest.mark.parametrize("history", [healthy_after_a_rerun, one_card_fewer])
def test_an_old_pass_stands_if_at_most_a_newer_check_objects(history):
    assert verify_as_a_pass(history, "") == 0
