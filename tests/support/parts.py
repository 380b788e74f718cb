"""A rig on a capture, with all that works on it, and no pytest session."""

from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.parts import start_parts
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder


class Captured:
    def __init__(self, capture, recorder=None):
        self.capture, self.recorder = capture, recorder or Recorder()
        self.workers, self.deadlines = Workers(None), Deadlines()
        self.rig = Rig(self.recorder, self.workers, self.deadlines, capture=capture)

    def start(self):
        """Return the rig's runner, checker and other parts."""
        given = (self.rig, self.recorder, self.workers, self.deadlines)
        return start_parts(*given, capture=self.capture)

    def close(self):
        self.rig.close()
