"""The journal on a real file. tests/reports cuts one at every byte."""

import errno
import os
import resource
import time
from contextlib import closing, contextmanager

import pytest

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME, Journal, is_being_written, read_journal

START = e.Start(format=e.FORMAT, started="", source="hardware", scope="gate", hostname="node01")
END = b'{"kind":"end","how":"completed"}\n'


@contextmanager
def begun(folder):
    with closing(Journal(folder)) as journal:
        journal.append(START)
        yield journal


@contextmanager
def room_for(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_entry_can_be_read_as_soon_as_it_is_appended(tmp_path):
    with begun(tmp_path) as journal:
        written = journal.append(e.Sample(gpu=0, temperature_c=0))
        assert list(read_journal(tmp_path))[1:] == [written]
        assert is_being_written(tmp_path)
    assert not is_being_written(tmp_path)
    journal.close()


def test_earlier_journal_is_never_overwritten(tmp_path):
    with begun(tmp_path), pytest.raises(FileExistsError):
        Journal(tmp_path)


def test_steps_are_synced_at_once_and_samples_each_second(tmp_path, monkeypatch):
    now, syncs = [500.0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with begun(tmp_path) as journal:
        monkeypatch.setattr(os, "fsync", lambda _: syncs.append(journal.elapsed_s))
        sample, step = e.Sample(gpu=0), e.Step(name="Burn", tier="soak")
        for entry, gap_s in ((step, 0.25), (sample, 0.875), (sample, 0.125), (sample, 0.5)):
            now[0] += gap_s
            journal.append(entry)
    assert syncs == [0.25, 1.25, 1.75]


def test_full_disk_delays_entries_and_loses_none(tmp_path):
    with begun(tmp_path) as journal:
        with room_for((tmp_path / JOURNAL_NAME).stat().st_size + 10):
            written = [journal.append(x) for x in (e.Sample(gpu=0), e.Event(what="note"))]
        assert journal.problem.errno == errno.EFBIG
        assert len(list(read_journal(tmp_path))) == 1
        written.append(journal.append(e.End(how="completed")))
        assert journal.problem is None
    assert list(read_journal(tmp_path))[1:] == written


def test_disk_that_stays_full_costs_samples_but_no_finding(tmp_path):
    with begun(tmp_path) as journal, room_for(1):  # room comes back before the journal closes
        for _ in range(32):
            journal.append(e.Event(what="note", text="x" * (2 << 20)))
        journal.append(e.Sample(gpu=0))
        journal.append(e.End(how="completed"))
    assert [type(x) for x in read_journal(tmp_path)][-2:] == [e.Event, e.End]
    (tmp_path / JOURNAL_NAME).unlink()


def test_name_that_is_not_utf8_is_written_as_it_will_be_read(tmp_path):
    with begun(tmp_path) as journal:
        software = journal.append(e.Software(versions={"a\udcff": "b\udcff"}))
        plan = journal.append(e.Plan(required=(e.Requirement("c\udcff", 0, "gate"),)))
    assert (software.versions, plan.required[0].name) == ({"a?": "b?"}, "c?")
    assert list(read_journal(tmp_path))[1:] == [software, plan]


def test_wall_clock_that_jumps_has_no_effect(tmp_path, monkeypatch):
    with begun(tmp_path) as journal:
        stamps = []
        for wall_s in (4e9, 0.0):
            monkeypatch.setattr(time, "time", lambda wall_s=wall_s: wall_s)
            stamps.append(journal.append(e.Sample(gpu=0)).t)
    assert 0 <= stamps[0] <= stamps[1] < 3600


@pytest.mark.parametrize(
    ("rest", "kinds"),
    [
        (END[:-1], []),
        (b"\0" * 99, []),
        (b"\n" + END, [e.End]),
        (b"\0\0\0\n" + END, [type(None), e.End]),
        (b'{"kind":"end","how":"\xff"}\n', [type(None)]),
        (b'{"kind":"end","how":"completed","from":"a later release"}\r\n', [e.End]),
    ],
)
def test_torn_tail_is_no_damage_but_a_broken_line_is(tmp_path, rest, kinds):
    with begun(tmp_path):
        pass
    path = tmp_path / JOURNAL_NAME
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + rest)
    assert [type(x) for x in read_journal(tmp_path)] == [e.Start, *kinds]


@pytest.mark.parametrize(
    ("first", "words"),
    [(b'{"format":2}\n', "format 2: upgrade"), (END, "does not begin"), (None, "not a run's")],
)
def test_what_is_no_journal_of_ours_is_refused(tmp_path, first, words):
    if first:
        (tmp_path / JOURNAL_NAME).write_bytes(first)
    with pytest.raises(InputError, match=words):
        list(read_journal(tmp_path))


def test_journal_cut_in_its_first_line_is_empty(tmp_path):
    (tmp_path / JOURNAL_NAME).write_bytes(b'{"kind":"sta')
    assert list(read_journal(tmp_path)) == []
