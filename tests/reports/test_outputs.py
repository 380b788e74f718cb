import json
import resource
import socket
import threading
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.journals import MadeUpRun

from pytest_gpuaccept import reports
from pytest_gpuaccept.probes.host import boot_id
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import Journal
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.reports.outputs import Outputs, rebuild, recover_cut_off
from pytest_gpuaccept.reports.results import read_result

SCHEMA = Path(reports.__file__).with_name("result.schema.json")
FORMAT_1 = Path(__file__).with_name("format-1")
WHOLE = MadeUpRun(1).soak(6).finish().journal()
HERE = socket.gethostname()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_shipped_schema_is_the_results_own():
    """To renew it, put msgspec.json.schema(Result) after the file's "$schema" key."""
    shipped = json.loads(SCHEMA.read_text())
    del shipped["$schema"]
    assert shipped == json.loads(json.dumps(msgspec.json.schema(Result)))


def test_a_written_result_fits_the_schema_and_reads_back(tmp_path):
    result = rebuild(MadeUpRun().measure().fail("pcie.width", 1, value=1).finish().write(tmp_path))
    written = json.loads((tmp_path / "result.json").read_text())
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    validator.validate(written)
    assert not validator.is_valid(written | {"verdict": "fine"})
    assert read_result(tmp_path) == result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_again_on_windows_reads_the_same(tmp_path, encoding):
    result = rebuild(MadeUpRun(1).finish().write(tmp_path))
    path = tmp_path / "result.json"
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert read_result(path) == result


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "upgrade"), ("[", "not a run's")])
def test_a_result_that_cannot_be_read_is_refused(tmp_path, text, cause):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_result(tmp_path)


@given(
    cut=st.integers(0, len(WHOLE) - 1) | st.integers(len(WHOLE) - 60, len(WHOLE) - 1),
    zeros=st.sampled_from([0, 1, 4096]),
)
def test_a_journal_cut_at_any_byte_opens_and_never_passes(tmp_path_factory, cut, zeros):
    folder = tmp_path_factory.mktemp("cut")
    (folder / "journal.jsonl").write_bytes(WHOLE[:cut] + bytes(zeros))
    assert rebuild(folder).verdict == "fail"
    assert "<title>FAIL" in (folder / "certificate.html").read_text()


def test_the_whole_journal_passes_and_one_with_a_damaged_line_does_not(tmp_path):
    (tmp_path / "journal.jsonl").write_bytes(WHOLE)
    assert rebuild(tmp_path).verdict == "pass"
    (tmp_path / "journal.jsonl").write_bytes(WHOLE.replace(b'"sample"', b"\0" * 8, 1))
    assert rebuild(tmp_path).verdict == "incomplete"


def test_writing_on_the_way_from_another_thread_changes_nothing(tmp_path):
    run = MadeUpRun().soak(700).finish()
    live = Outputs(run.write(tmp_path / "live"))
    writers = []
    for place, entry in enumerate(run.entries):
        live.add(entry)
        if place % 701 == 300:
            writers.append(threading.Thread(target=live.write))
            writers[-1].start()
    for writer in writers:
        writer.join()
    live.write()
    rebuild(run.write(tmp_path / "rebuilt"))
    assert contents(tmp_path / "live") == contents(tmp_path / "rebuilt")


def test_a_write_that_runs_out_of_room_keeps_the_earlier_files(tmp_path):
    outputs = Outputs(tmp_path)
    outputs.write()
    earlier = contents(tmp_path)
    for entry in MadeUpRun().finish().entries:
        outputs.add(entry)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            outputs.write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == earlier


@pytest.mark.parametrize(
    ("hostname", "boot", "ending"),
    [
        (HERE, boot_id(), "process-died"),
        (HERE, "an earlier boot", "rebooted"),
        (HERE, "", "cut-off"),
        ("another machine", "its boot", "cut-off"),
    ],
    ids=["same boot", "new boot", "no boot id", "elsewhere"],
)
def test_a_dead_run_says_what_died(tmp_path, hostname, boot, ending):
    assert rebuild(MadeUpRun(hostname=hostname, boot_id=boot).write(tmp_path)).ending == ending


def test_what_the_machine_knew_of_a_crash_survives_a_copy_elsewhere(tmp_path):
    run = MadeUpRun(hostname="another machine", boot_id="its boot")
    outputs = Outputs(run.write(tmp_path))
    for entry in run.entries:
        outputs.add(entry)
    outputs.write("rebooted")
    assert rebuild(tmp_path).ending == "rebooted"


def test_only_this_hosts_dead_runs_are_recovered_and_only_once(tmp_path):
    Outputs(MadeUpRun(hostname=HERE).write(tmp_path / "dead")).write()
    MadeUpRun(hostname=HERE).write(tmp_path / "died-before-writing")
    MadeUpRun(hostname="another machine").write(tmp_path / "foreign")
    rebuild(MadeUpRun(hostname=HERE).finish().write(tmp_path / "whole"))
    (tmp_path / "stray-file").touch()
    (tmp_path / "alive").mkdir()
    journal = Journal(tmp_path / "alive")
    journal.append(MadeUpRun(hostname=HERE).start)
    assert rebuild(tmp_path / "alive").ending == "in-progress"
    recovered = {folder.name: result.verdict for folder, result in recover_cut_off(tmp_path)}
    assert recovered == {"dead": "fail", "died-before-writing": "fail"}
    assert recover_cut_off(tmp_path) == []
    journal.close()


def test_a_run_of_format_1_still_opens(tmp_path):
    """These files are never renewed: every later release must read them."""
    (tmp_path / "journal.jsonl").write_bytes((FORMAT_1 / "journal.jsonl").read_bytes())
    kept, rebuilt = read_result(FORMAT_1), rebuild(tmp_path)
    assert (
        (kept.verdict, kept.reason) == (rebuilt.verdict, rebuilt.reason) == ("fail", "pcie.width")
    )
    assert kept.gpus == rebuilt.gpus
    assert kept.measurements == rebuilt.measurements
    assert {(x.name, x.gpu, x.outcome) for x in kept.checks} == {
        (x.name, x.gpu, x.outcome) for x in rebuilt.checks
    }
