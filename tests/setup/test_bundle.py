import tarfile

import pytest
from support.clones import SCRIPTS, call

from pytest_gpuaccept.cli import main


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--card=H100"], "could be"),
        (["--card=RTX 4090", "--driver=470.256.02"], "need 525"),
        (["--card=RTX 4090", "--driver=latest"], "such as 580"),
        (["--card=H100 SXM", "--arch=aarch64"], "only for CUDA 13"),
        (["--extras=cu13", "--driver=570"], "need 580"),
        (["--extras=cuda"], "names cuda"),
        (["--extras=none", "--out=no/such.tar.gz"], "no folder"),
    ],
)
def test_what_could_not_work_is_refused_before_any_download(
    options, said, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert main(["bundle", "--python=3.12", *options]) == 4
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_bundle_is_for_the_nodes_and_not_for_this_machine(tmp_path):
    options = ("--extras=none", "--python=3.10", "--arch=aarch64", f"--out={tmp_path}")
    assert call(SCRIPTS / "gpuaccept", "bundle", *options).returncode == 0
    [bundle] = tmp_path.iterdir()
    with tarfile.open(bundle) as archive:
        top, script, *others = archive.getnames()
    assert script == f"{top}/install.sh"
    assert any("/wheels/pytest_gpuaccept-" in name for name in others)
    assert any("/tomli-" in name for name in others)  # only Python 3.10 needs it
    assert any("cp310" in name and "aarch64" in name for name in others)
    assert not any("x86_64" in name for name in others)

    call("tar", "-xzf", bundle, cwd=tmp_path)
    refused = call(tmp_path / script, tmp_path / "venv", GPUACCEPT_PYTHON="false")
    assert refused.returncode == 4
    assert "this bundle is for" in refused.stderr
    assert not (tmp_path / "venv").exists()
