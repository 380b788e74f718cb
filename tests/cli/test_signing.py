import hashlib
import json
import shutil
import subprocess

import pytest
from support.journals import MadeUpRun

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.reports.outputs import rebuild

pytestmark = pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="OpenSSH is not installed")


@pytest.fixture(autouse=True)
def no_agent(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("known", "stranger"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "signers").write_text("ops@example.com " + (folder / "known.pub").read_text())
    return folder


@pytest.fixture
def signed(tmp_path, keys):
    def sign(run=None, key="known"):
        folder = (run or MadeUpRun(1, scope="gate").finish()).write(tmp_path / "run")
        rebuild(folder)
        (folder / "logs").mkdir()
        (folder / "logs/gpu0.log").write_text("quiet")
        assert main(["sign", str(folder), f"--key={keys / key}"]) == 0
        return folder

    return sign


@pytest.fixture
def verify(keys, capsys):
    def answer(folder, signers=keys / "signers"):
        capsys.readouterr()
        return main(["verify", str(folder), f"--signers={signers}"]), "".join(capsys.readouterr())

    return answer


def renew_manifest(folder, name):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest[name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_signed_pass_verifies_wherever_it_is_copied(signed, verify, tmp_path):
    code, said = verify(shutil.copytree(signed(), tmp_path / "copy"))
    assert code == 0
    assert "Signed by ops@example.com" in said
    assert "PASS: scope gate" in said


def test_a_run_is_not_taken_for_a_fleet_because_its_owner_added_a_plan(signed, verify, keys):
    folder = signed()
    (folder / "plan.json").write_text("{}")
    assert main(["sign", str(folder), f"--key={keys / 'known'}"]) == 0
    assert verify(folder)[0] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: (run / "logs/gpu0.log").write_text("loud"), "logs/gpu0.log was changed"),
        (lambda run: (run / "summary.md").unlink(), "summary.md was removed"),
        (lambda run: (run / "logs/manifest.json").touch(), "logs/manifest.json was added"),
        (lambda run: (run / "link").symlink_to("logs"), "link was added"),
        (lambda run: renew_manifest(run, "summary.md"), "signature is not valid"),
        (lambda run: (run / "manifest.json.sig").unlink(), "not signed"),
    ],
)
def test_any_change_is_rejected(signed, verify, change, cause):
    change(folder := signed())
    code, said = verify(folder)
    assert code == 1
    assert cause in said


@pytest.mark.parametrize(
    ("run", "key", "cause"),
    [
        (None, "stranger", "REJECTED: its signer is not in"),
        (MadeUpRun(1, source="simulation").finish(), "known", "the run is simulated"),
        (MadeUpRun(1).finish("interrupted"), "known", "the run is incomplete"),
        (MadeUpRun(1, scope="custom").judge("x", 0, "pass").finish(), "known", "run is custom"),
        (MadeUpRun(2, selected=(0,)).finish(), "known", "only 1 of the machine's 2 cards"),
        (MadeUpRun(1).fail("pcie.width", 0).finish(), "known", "it says:\nFAIL"),
        (MadeUpRun(1), "known", "it says:\nFAIL"),
    ],
)
def test_only_a_real_pass_by_a_known_signer_exits_0(signed, verify, run, key, cause):
    code, said = verify(signed(run, key))
    assert code == 1
    assert cause in said


def test_a_result_that_disagrees_with_its_journal_is_neither_signed_nor_believed(
    signed, verify, keys
):
    folder = signed(MadeUpRun(1).fail("pcie.width", 0).finish())
    result = folder / "result.json"
    result.write_text(result.read_text().replace('"fail"', '"pass"'))
    assert main(["sign", str(folder), f"--key={keys}/known"]) == 4
    renew_manifest(folder, "result.json")
    (folder / "manifest.json.sig").unlink()
    by_hand = ["ssh-keygen", "-qY", "sign", "-n", "pytest-gpuaccept", "-f", keys / "known"]
    subprocess.run([*by_hand, folder / "manifest.json"], check=True)
    code, said = verify(folder)
    assert code == 1
    assert "disagrees with the journal about: verdict, checks" in said


def test_report_never_breaks_a_signature(signed, verify, keys):
    folder = signed()
    assert main(["report", str(folder)]) == 0
    assert verify(folder)[0] == 0
    (folder / "summary.md").write_text("as an earlier release worded it")
    main(["sign", str(folder), f"--key={keys}/known"])
    assert main(["report", str(folder), "--format=json"]) == 0
    assert main(["report", str(folder), f"--out={folder}/again"]) == 4
    assert verify(folder)[0] == 0


def test_a_signers_file_from_windows_is_read(signed, verify, keys, tmp_path):
    (tmp_path / "signers").write_text((keys / "signers").read_text(), "utf-16", newline="\r\n")
    assert verify(signed(), tmp_path / "signers")[0] == 0


def test_wrong_key_files_are_named(signed, verify, keys, capsys):
    folder = signed()
    assert main(["sign", str(folder), f"--key={keys}/absent"]) == 4
    assert "cannot sign with" in capsys.readouterr().err
    code, said = verify(folder, keys / "known.pub")
    assert code == 4
    assert "is a key, not a list of signers" in said
