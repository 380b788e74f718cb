"""Runs pytest as a user does, in a process of its own, and reads what it left."""

import json
import os
import struct
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
from support.warm_start.warm_popen import TAG

from pytest_gpuaccept.simulator.layout import STRUCTS

NO_FRAMEWORK = ("-p", "without_frameworks")
NO_KERNEL = ("-k", "not runs_a_kernel")
SOAK_ONLY = ("--gpu-minutes=0.1", *NO_FRAMEWORK, "-k", "test_8 or test_9")
LATE = "@9000"  # after a fault's name: it waits for begin_late_faults
_SUPPORT = Path(__file__).parent


def begin_late_faults(pid):
    """Begin the LATE faults of the simulated machine on which this process runs."""
    folder = psutil.Process(pid).environ()["GPUACCEPT_SIMULATION"]
    with Path(folder, "machine").open("r+b") as machine:
        machine.seek(STRUCTS["machine"].faults_early_s.offset)
        machine.write(struct.pack("d", float(LATE[1:])))


class RunFolder:
    """What a run has written so far."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def certificate(self):
        return (self.folder / "certificate.html").read_text()

    def entries(self, kind):
        with suppress(FileNotFoundError):
            lines = (self.folder / "journal.jsonl").read_text().split("\n")[:-1]
            return [entry for entry in map(json.loads, lines) if entry["kind"] == kind]
        return []

    def check(self, name, gpu=None):
        [found] = [x for x in self.result["checks"] if (x["name"], x["gpu"]) == (name, gpu)]
        return found

    def judged(self, name, gpu):
        """Each time that the check was judged. The result has only the worst."""
        checks = (entry["check"] for entry in self.entries("check"))
        return [x for x in checks if (x["name"], x["gpu"]) == (name, gpu)]

    def with_outcome(self, *outcomes):
        return {(x["name"], x["gpu"]) for x in self.result["checks"] if x["outcome"] in outcomes}


class Run(RunFolder):
    """`machine` holds the simulator's options; with None the run meets this machine's driver."""

    def __init__(self, folder, *arguments, machine=(), env=None, out="out", **popen):
        super().__init__(folder / out if out else None)
        self._tag = str(uuid.uuid4())
        self.command = [sys.executable, "-m", "pytest", *map(str, arguments)]
        if out:
            self.command.append(f"--gpu-out={self.folder}")
        if machine is not None:
            simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", *machine, "--"]
            self.command[:0] = simulate
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "CUDA_"))}
        environment = {
            **inherited,
            TAG: self._tag,
            "PYTHONPATH": f"{_SUPPORT}:{_SUPPORT / 'warm_start'}",
            "OPENBLAS_NUM_THREADS": "1",
            **(env or {}),
        }
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **popen}
        self.process = subprocess.Popen(
            self.command, cwd=folder, env=environment, text=True, **streams
        )
        self.output = ""

    def wait(self, timeout_s=800):
        try:
            self.output = self.process.communicate(timeout=timeout_s)[0] or ""
        finally:
            self.process.kill()
        print(self.output)
        assert self.survivors() == []
        return self

    @property
    def code(self):
        return self.process.returncode

    def wait_for(self, condition, timeout_s=300):
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert self.process.poll() is None, self.wait().output
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def wait_for_step(self, name):
        self.wait_for(lambda: any(step["name"] == name for step in self.entries("step")))

    def wait_for_burn(self, cards):
        """Return once each of these many cards has given a result in the soak."""
        self.wait_for(lambda: len({rate["gpu"] for rate in self.entries("rate")}) >= cards)

    @property
    def machine_root(self):
        """The simulated machine's own files, while it runs."""
        return Path(self.environment_inside()["GPUACCEPT_SIMULATION"], "root")

    def environment_inside(self):
        """What another process needs in order to join this run's simulated machine."""
        variables = psutil.Process(self.process.pid).environ()
        return {name: value for name, value in variables.items() if name != TAG}

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(TAG) == self._tag:
                    found.append(process)
        return found

    def survivors(self):
        _, alive = psutil.wait_procs(self.processes(), timeout=20)
        return [process.cmdline() for process in alive if process in self.processes()]


def run(folder, *arguments, **options):
    return Run(folder, *arguments, **options).wait()


def write(folder, name, text):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
