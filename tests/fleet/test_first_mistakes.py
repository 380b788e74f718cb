"""The usual mistakes in a first fleet are answered with their remedy."""

import os
from pathlib import Path

import pytest

from pytest_gpuaccept.cli import main

FLEET = ["fleet", "run", "--engine=ssh", "--nodes=a", "--gpu-tier=gate", "--out=out"]


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """Return a function that puts a shell script in the place of ssh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(script):
        Path("ssh").write_text(f"#!/bin/sh\n{script}\n")
        Path("ssh").chmod(0o755)

    return install


def test_a_host_key_that_was_never_accepted(ssh, capsys):
    ssh("echo Host key verification failed. >&2; exit 255")
    main([*FLEET, "--dry-run"])
    assert "Host key verification failed. Log in once with ssh" in capsys.readouterr().err


def test_a_node_that_lacks_the_product(ssh, capsys):
    ssh('for command; do :; done; exec sh -c "$command"')
    Path("empty").mkdir()
    lacking = f"--setup=PATH={Path('empty').absolute()}"
    assert main([*FLEET, lacking, "--poll-seconds=0.05"]) == 10
    said = capsys.readouterr().out
    assert "pytest: not found. Install the product on the node, or" in said
    assert "--bundle" in said
