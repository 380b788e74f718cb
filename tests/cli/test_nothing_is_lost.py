"""No command overwrites or deletes a file that it did not write, or breaks a signature."""

import io
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from support.fleets import node_run, serial
from support.in_process import run_here

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.jobs.engines.archive import unpack
from pytest_gpuaccept.fleet.jobs.hosts import expand_hosts
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.outputs import rebuild
from pytest_gpuaccept.reports.own_files import RECORD_NAME, claim
from pytest_gpuaccept.running.machine.driver_dump import save_driver_dump
from pytest_gpuaccept.running.pruning import keep_last
from pytest_gpuaccept.running.run_folder import RunFolder

REFUSED = 4
THEIRS = f"Node,GPU serial\nnode01,{serial(1, 0)}\nnode01,{serial(1, 1)}\n"
FLEET_REPORT = "fleet report runs --out=page"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    add_run(1)


def add_run(number, **start):
    run = node_run(number, **start).finish()
    rebuild(run.write(Path("runs", str(number))))
    return run


def gpuaccept(line):
    return main(line.split())


def put(name, text=THEIRS):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("page/fleet.csv", FLEET_REPORT),
        ("page/fleet.csv", f"{FLEET_REPORT} --packing-list=page/fleet.csv"),
        ("page/fleet.html", FLEET_REPORT),
        ("page/fleet.json", FLEET_REPORT),
        ("page/sources.json", FLEET_REPORT),
        ("page/certificates/node01.html", FLEET_REPORT),
        ("site/summary.md", "report runs/1 --out=site"),
        ("site/result.json", "report runs/1 --out=site"),
        ("site/certificate.html", "report runs/1 --out=site"),
        ("site/metrics.prom", "report runs/1 --out=site"),
        ("runs/1/manifest.json", "sign runs/1 --key=key"),
        ("notes.txt", "baseline runs/1 --out=notes.txt"),
        ("notes.txt", "history runs --out=notes.txt"),
        ("notes.txt", "bundle --extras=none --python=3.12 --out=notes.txt"),
    ],
)
def test_a_file_in_the_way_is_named_and_nothing_is_written(name, command, capsys):
    put(name)
    before = files()
    assert gpuaccept(command) == REFUSED
    assert Path(name).name in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize("has_record", [True, False])
def test_our_own_files_are_replaced(has_record):
    assert gpuaccept(FLEET_REPORT) == gpuaccept("report runs/1 --out=page") == 0
    if not has_record:
        Path("page", RECORD_NAME).unlink()
    shutil.rmtree("runs/1")
    add_run(1, started="2026-04-02T09:30:00+00:00")
    assert gpuaccept(FLEET_REPORT) == gpuaccept("report runs/1 --out=page") == 0
    for name in ("fleet.csv", "fleet.html", "result.json", "certificates/node01.html"):
        assert "2026-04-02" in Path("page", name).read_text()


def test_a_spreadsheet_of_ours_that_was_edited_or_is_read_stays(capsys):
    assert gpuaccept(FLEET_REPORT) == 0
    assert gpuaccept(f"{FLEET_REPORT} --packing-list=page/fleet.csv") == REFUSED
    assert "is an input" in capsys.readouterr().err
    with Path("page/fleet.csv").open("a") as file:
        file.write("Paid on Monday\n")
    assert gpuaccept(FLEET_REPORT) == REFUSED
    assert "has changed since" in capsys.readouterr().err
    assert "Paid on Monday" in Path("page/fleet.csv").read_text()


@pytest.mark.parametrize("name", ["summary.md", "junit.xml", "report.html", "logs/inputs.zip"])
def test_a_run_does_not_start_where_it_would_overwrite(name, tmp_path):
    put(f"out/{name}")
    with pytest.raises(InputError, match=name):
        RunFolder("out", tmp_path)
    assert list(files("out")) == [Path("out", name)]


def test_a_refused_run_takes_away_only_its_own_files(tmp_path):
    folder = RunFolder("out", tmp_path)
    claim(folder.logs / "kernels.log")
    for name in ("logs/kernels.log", "logs/dmesg.log", "console.txt", "junit.xml"):
        put(f"out/{name}")
    folder.discard()
    assert set(files("out")) == {Path("out/logs/dmesg.log"), Path("out/console.txt")}


def test_the_users_output_of_nvidia_smi_stays(tmp_path, monkeypatch):
    put("bin/nvidia-smi", "#!/bin/sh\necho ours\n")
    Path("bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    put("runs/1/logs/nvidia-smi.txt")
    Path("other/logs").mkdir(parents=True)
    for run in ("runs/1", "other"):
        save_driver_dump(Path(run), 60)
    assert Path("runs/1/logs/nvidia-smi.txt").read_text() == THEIRS
    assert Path("other/logs/nvidia-smi.txt").read_text() == "ours\n"


def test_fetching_a_job_keeps_what_was_added_to_its_folder():
    put("output/run/dcgmi.txt")
    sent = io.BytesIO()
    with tarfile.open(fileobj=sent, mode="w") as archive:
        archive.add("runs/1", "run")
    unpack(io.BytesIO(sent.getvalue()), Path("output"))
    assert Path("output-earlier-1/run/dcgmi.txt").exists()
    assert Path("output/run/result.json").exists()


@pytest.mark.parametrize(
    ("name", "has_record"), [("dmesg.log", True), ("dmesg.log", False), ("host.log", True)]
)
def test_keep_leaves_a_run_with_a_users_log(name, has_record):
    put(f"runs/1/logs/{name}")
    if has_record:
        claim(Path("runs/1/logs/kernels.log"))
    put("runs/1/logs/kernels.log")
    before = files("runs/1")
    ours = add_run(2, hostname="node01")
    [line] = keep_last(1, Path("runs/2"), ours.start)
    assert f"it holds logs/{name}" in line
    assert files("runs/1") == before
    Path("runs/1/logs", name).unlink()
    keep_last(1, Path("runs/2"), ours.start)
    assert not Path("runs/1").exists()


def test_runs_that_end_together_do_not_delete_each_other():
    run, together = node_run(1).finish(), Barrier(2)

    def end(folder):
        together.wait()
        return keep_last(1, folder, run.start)

    with ThreadPoolExecutor(2) as threads:
        for attempt in range(50):
            pair = [run.write(Path(f"pair-{attempt}", name)) for name in "ab"]
            said = [line for lines in threads.map(end, pair) for line in lines]
            assert any((folder / "journal.jsonl").exists() for folder in pair)
            assert not any("left" in line for line in said)


def test_keep_leaves_a_run_that_is_still_writing_its_reports(tmp_path):
    run, ending = node_run(1).finish(), RunFolder("runs/ending", tmp_path)
    for entry in run.entries:
        ending.add(ending.journal.append(entry))
    ending.finish()
    assert keep_last(1, Path("runs/1"), run.start) == []
    ending.release()
    keep_last(1, Path("runs/1"), run.start)
    assert not ending.path.exists()


@pytest.fixture
def signed_page():
    if not shutil.which("ssh-keygen"):
        pytest.skip("no OpenSSH")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    put("signers", f"ops@example.com {Path('key.pub').read_text()}")
    put("runs/1/summary.md", "## PASS: as an older release worded it")
    assert gpuaccept(FLEET_REPORT) == gpuaccept("sign page --key=key") == 0


def test_nothing_writes_inside_a_signed_fleet(signed_page, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before, run = files("page"), "page/evidence/runs/1"
    assert gpuaccept(f"report {run}") == 0
    for command in (
        f"sign {run} --key=key",
        f"report {run} --out=page/new",
        f"baseline {run} --out=page/spec.toml",
        f"history {run} --out=page/history.html",
        f"fleet report {run} --out=page/new",
        "bundle --extras=none --python=3.12 --out=page",
        "hardware-check --out=page/check.tar.gz",
    ):
        assert gpuaccept(command) == REFUSED, command
    assert run_here(tmp_path, "--gpu-capture=example", out="page/new").code == REFUSED
    with pytest.raises(InputError, match="would break its signature"):
        RunFolder(None, tmp_path / "page")
    assert files("page") == before
    assert gpuaccept("verify page --signers=signers") == 0


def test_a_file_browsers_files_are_named_and_break_no_signature(signed_page, capsys):
    put("page/.DS_Store")
    put("page/certificates/Thumbs.db")
    put("page/._fleet.html", "\x00\x05\x16\x07")
    Path("page", RECORD_NAME).unlink()
    assert gpuaccept("verify page --signers=signers") == 0
    assert "not signed: .DS_Store, ._fleet.html, certificates/Thumbs.db." in capsys.readouterr().out


@pytest.mark.parametrize("name", ["._notes", ".DS_Store/notes", "Thumbs.db.html"])
def test_any_other_new_file_does(signed_page, name, capsys):
    put(f"page/{name}")
    assert gpuaccept("verify page --signers=signers") == 1
    assert f"{name} was added" in capsys.readouterr().out


def test_another_programs_signed_manifest_stops_no_run(tmp_path):
    put("manifest.json", '{"name": "app"}')
    put("manifest.json.sig")
    RunFolder("out", tmp_path).discard()


@pytest.mark.parametrize(
    "text", ["n1 n2 n3", "n1\tn[2, 3]", "n1; n2;n3", "n1 slots=8\nn2 slots=8 max_slots=8\nn3"]
)
def test_a_line_of_a_nodes_file_may_name_several(text):
    put("nodes", text)
    assert expand_hosts(["@nodes"]) == expand_hosts(["n1 n2 n3"]) == ("n1", "n2", "n3")
