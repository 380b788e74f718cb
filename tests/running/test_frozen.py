"""A run that was stopped or suspended blames no card."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest
from support.histories import history
from support.parts import Captured

from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.running.jobs.host_jobs import beside
from pytest_gpuaccept.running.recorder import Recorder

JOB = Job("Work", print, ("compute.gemm",), Role("plain"), timeout_s=7, start_s=0)
# The worker stops its parent for longer than the deadline, and answers only after that.
FREEZE = """
import os, signal, time
from pytest_gpuaccept.running.processes.worker import Worker
def freeze():
    time.sleep(0.7)
    os.kill(os.getppid(), signal.SIGSTOP)
    time.sleep(3)
    os.kill(os.getppid(), signal.SIGCONT)
    time.sleep(0.1)
worker = Worker("frozen")
worker.call(os.getpid, timeout_s=60)
worker.call(freeze, timeout_s=3)
"""


@pytest.fixture
def captured():
    card = history(0)
    capture = Capture(
        Driver(version="580.65.06", card_count=1), (card.card,), (card.state,), (), ()
    )
    with closing(Captured(capture)) as captured:
        yield captured


def test_freeze_does_not_use_up_a_workers_deadline():
    assert subprocess.run([sys.executable, "-c", FREEZE], timeout=120).returncode == 0


def test_worker_held_by_a_stop_signal_is_no_hung_card(captured):
    def stop_itself():
        os.kill(os.getpid(), signal.SIGSTOP)

    assert captured.start().runner.run(captured.rig.duts, replace(JOB, work=stop_itself))
    check = captured.recorder.worst("compute.gemm", 0)
    assert (check.outcome, "stop signal" in check.seen) == ("not-run", True)
    assert not captured.recorder.any_failure


def test_hang_that_a_networks_set_up_can_cause_fails_nothing(captured):
    job = replace(JOB, work=time.sleep, timeout_s=6.5, hang_advice="Check the network.")
    check = captured.start().runner.run(captured.rig.duts, job, (600,))
    assert (check.outcome, check.advice) == ("not-run", "Check the network.")
    assert not captured.recorder.any_failure


def test_host_worker_that_dies_beside_the_soak_leaves_no_pass(captured):
    job = replace(JOB, work=signal.raise_signal, checks=("host.memory",))
    with beside(
        captured.rig, captured.recorder, captured.workers, job, (signal.SIGBUS,), print
    ) as errors:
        while not errors:
            time.sleep(0.05)
    assert captured.recorder.outcome("host.memory", None) == "not-run"


def test_what_a_load_finds_after_the_machine_slept_is_not_believed(captured, monkeypatch):
    real, results = time.clock_gettime, []

    def two_results():
        yield from ("before", "after")

    def sleep_after(result):
        results.append(result)
        monkeypatch.setattr(
            time, "clock_gettime", lambda x: real(x) + 900 * (x == time.CLOCK_BOOTTIME)
        )

    runner, job = captured.start().runner, replace(JOB, work=two_results)
    assert runner.run(captured.rig.duts, job, (), sleep_after)
    check = captured.recorder.worst("compute.gemm", 0)
    assert (results, check.outcome, "suspended" in check.seen) == (["before"], "not-run", True)


def test_recorder_knows_of_a_gap_before_and_after_the_next_entry(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    recorder, answers = Recorder(), []
    for now[0] in (1, 2, 60, 61, 64):
        answers.append(recorder.had_gap_within(3))
        recorder.write(Sample(gpu=0))
    assert answers == [False, False, True, True, False]
