"""Made-up reports of replays, judged by the real verifier."""

from types import SimpleNamespace

from support.journals import made_up_card

from pytest_gpuaccept.loads.training.differences import REPLAY
from pytest_gpuaccept.loads.training.results import Replayed
from pytest_gpuaccept.loads.training.setup import TrainingSetup
from pytest_gpuaccept.loads.training.verifier import Trained, Verifier
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.rules.history import CardHistory
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.recorder import Recorder

_SETUP = TrainingSetup(framework="torch", precision="fp16", batch_size=96, replicas=2)
RESNET = Trained("ResNet-50", _SETUP.bench_flags, "warn")
DECODER = Trained("The transformer", "--model=transformer", "fail")


class Judging:
    """A verifier over like cards, which writes to a real recorder."""

    def __init__(self, cards):
        self.recorder, self.result_builder = Recorder(), ResultBuilder()
        self.recorder.listeners.append(self.result_builder.add)
        self.cards = [Dut(CardHistory(made_up_card(n), State())) for n in range(cards)]
        self.machine = SimpleNamespace(driver=Driver(version="580.1"))
        self.verifier = Verifier(SimpleNamespace(record=self.keep), self.machine, self.recorder)

    def keep(self, check, dut):
        self.recorder.record(check, dut.index if dut else None)

    def take(self, gpus, trained=RESNET, **found):
        usual = {"conditions": "batch 96", "verified": 20, "repeated": {}}
        self.verifier.take([self.cards[n] for n in gpus], trained, Replayed(**usual | found))

    def outcomes(self, name):
        untrained = Check(name=REPLAY, outcome="not-available")
        for check, dut in self.verifier.judge(self.cards, lambda _: untrained):
            self.keep(check, dut)
        return [self.recorder.outcome(name, dut.index) for dut in self.cards]
