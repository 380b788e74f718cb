"""The gate's own test functions, called in this process with no pytest around them."""

import inspect
import runpy
from pathlib import Path

from support.runs import RunFolder

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.running.recorder import Recorder
from pytest_gpuaccept.running.run import Run
from pytest_gpuaccept.running.session import Session
from pytest_gpuaccept.running.settings import Settings

SUITE = Path(__file__).parents[2] / "acceptance"
DETECTION, HEALTH, FIRST_KERNEL, ORDER = (
    [test for name, test in runpy.run_path(str(SUITE / file)).items() if name.startswith("test_")]
    for file in (
        "test_1_detection.py",
        "test_2_health.py",
        "test_3_first_kernel.py",
        "test_4_order.py",
    )
)


def call_tests(machine, tests):
    answering = [gpu for gpu in machine.gpus if gpu.dut.unreachable is None]
    for test in tests:
        for subject in answering if "gpu" in inspect.signature(test).parameters else [machine]:
            test(subject)


def certify(folder, capture):
    """Make a whole run of a capture, from its journal to its certificate."""
    done, run = RunFolder(folder / "out"), Run(Settings(capture=[str(capture)], out="out"), folder)
    try:
        run.open()
        run.begin_test("gate", shipped=True)
        call_tests(run.machine, DETECTION + HEALTH + FIRST_KERNEL + ORDER)
        done.code = run.finish()
    finally:
        run.close()
    return done


class Judged:
    """The checks of detection and health alone, which write no file."""

    def __init__(self, *paths):
        """With no path, workers read the cards of the machine that this process is on."""
        self.capture = read_captures(paths) if paths else None
        self.checks = []
        self.recorder = recorder = Recorder()
        recorder.listeners.append(lambda x: hasattr(x, "check") and self.checks.append(x.check))
        session = Session(Settings(tier="gate"), recorder)
        session.capture, session.in_shipped_test = self.capture, True
        self.machine, self.rig = session.machine, session.rig
        call_tests(self.machine, DETECTION + HEALTH)

    def outcomes(self, name):
        return {self.recorder.outcome(name, x.gpu) for x in self.checks if x.name == name}

    @property
    def findings(self):
        """Each check that warns or fails anywhere, with the worse of the two."""
        names = {check.name for check in self.checks if check.is_finding}
        return {name: "fail" if "fail" in self.outcomes(name) else "warn" for name in names}
