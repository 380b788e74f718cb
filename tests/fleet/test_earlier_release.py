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


def test_a_fleet_verifies_and_today_s_other_verdict_is_said_plainly(capsys):
    assert verify("fleet") == 0
    said = capsys.readouterr().out
    assert "Nothing in it has been altered" in said
    assert "node02: [GATE ONLY] failed" in said
    assert "Today's verdict would be FAIL" in said
    assert "PASS, as signed" in said
    assert "REJECTED" not in said


def test_a_changed_file_is_still_rejected():
    Path("fleet/runs/node02-first/journal.jsonl").unlink()
    assert verify("fleet") == 1


def test_a_page_cannot_claim_a_pass_that_no_release_would_have_given(capsys):
    shutil.rmtree("fleet/runs/node02-again")
    assert json.loads(Path("fleet/fleet.json").read_text())["verdict"] == "pass"
    sign("fleet")
    assert verify("fleet") == 1
    assert "disagrees with the runs about: node02" in capsys.readouterr().out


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


@pytest.mark.parametrize(
    ("history", "version", "code"),
    [
        (wrong_data, "", 0),  # which that release did pass
        (wrong_data, "99.0", 1),
        (lambda site: wrong_data(site, __version__), "", 1),
        (lost_vote, "", 1),
        (gate_after_a_failed_soak, "", 1),
        (unlisted_card, "", 1),
        (shorter_soak, "", 1),
        (laxer_spec, "", 1),
    ],
)
def test_naming_another_release_turns_no_failure_into_a_pass(capsys, history, version, code):
    history(Site(Path("page/runs"), "abc"))
    lists = [f"--packing-list={path}" for path in Path("page").glob("list.csv")]
    assert main(["fleet", "report", "page/runs", "--out=page", *lists]) == 1
    page = json.loads(Path("page/fleet.json").read_text())
    for part in (page, *page["nodes"]):
        part["verdict"] = "pass"
    Path("page/fleet.json").write_text(json.dumps(page | {"version": version}))
    sign("page")
    assert verify("page") == code
    assert ("disagrees with the runs" in capsys.readouterr().out) == bool(code)
