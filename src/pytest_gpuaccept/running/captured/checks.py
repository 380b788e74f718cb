"""Judges a capture's telemetry logs and test tools' output, and merges that with nvidia-smi's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.nvlinks import is_module
from pytest_gpuaccept.loads.links.floor import best_link_floor
from pytest_gpuaccept.loads.products.floor import published_flops_floor
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.probes.capture.series.log import SeriesLog
from pytest_gpuaccept.probes.capture.tools.dcgm import DiagRun
from pytest_gpuaccept.probes.capture.tools.gpu_burn import BurnRun
from pytest_gpuaccept.probes.capture.tools.nccl_tests import CollectiveRun
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent
from pytest_gpuaccept.rules import adapters, driver
from pytest_gpuaccept.rules.other_tools import cuda_errors, dcgm, gpu_burn, ibstat, nccl_tests
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.recorder import Recorder

from .series import SeriesJudge

_WHOLE_BOARD = 8  # cards; only its all-reduce has a floor that needs no more than their model
_MAY_REPEAT = Absent("not-run", "The files may list a card twice")
_MAY_BE_CONTAINED = "If nvidia-smi ran in a container that has only some cards, this is no fault"


class CapturedChecks:
    """Makes and records the checks that a capture's logs and test tools allow."""

    def __init__(self, rig: Rig, recorder: Recorder, capture: Capture) -> None:
        """Judge every log among the saved files (`capture`) now, and record the checks.

        This cannot wait for the tests, since no test asks for most of these checks.
        """
        self._rig, self._capture, self._recorder = rig, capture, recorder
        self._histories = {dut.index: dut.history for dut in rig.present}
        self._series = SeriesJudge(rig, recorder)
        self._found: dict[tuple[str, int | None], list[Check]] = defaultdict(list)
        selected = {None, *(dut.index for dut in rig.duts)}
        for check in self._all():
            if check.gpu in selected:
                self._found[check.name, check.gpu].append(check)
                self._recorder.record(check, check.gpu)

    def beside(self, name: str, gpu: int | None, dumped: Sequence[Check | None]) -> list[Check]:
        """Merge the results of the check `name` on a card: `dumped`, then those of other logs.

        `dumped` holds the results from the saved nvidia-smi output. One that only says that a
        reading is missing is dropped if another log has that reading.
        """
        capture, checks = self._capture, list(filter(None, dumped))
        if name == "gpu.reachable" and checks and gpu not in capture.answered:
            checks = [unmeasured(name, NOT_CAPTURED)]
        if name == "gpu.identity" and gpu in capture.named_by_bus:
            checks = [unmeasured(name, NOT_CAPTURED)]
        if name == "gpu.count" and capture.may_repeat_a_card:
            for place, check in enumerate(checks):
                if check.outcome != "fail":
                    checks[place] = unmeasured(name, _MAY_REPEAT)
        others = self._found.get((name, gpu), [])
        if any(check.outcome != "not-available" for check in others):
            checks = [
                check for check in checks if check.outcome not in ("not-run", "not-available")
            ]
        elif others:
            checks = [check for check in checks if check.outcome != "not-run"]
        return [*checks, *others]

    def _all(self) -> Iterator[Check]:
        for file, content, places in self._capture.runs:
            gpus = [gpu for gpu in places if gpu is not None]
            if isinstance(content, SeriesLog):
                yield from self._series.series(file, content, gpus)
            elif isinstance(content, BurnRun):
                yield from self._burn(file, content, gpus)
            elif isinstance(content, DiagRun):
                yield from self._diagnosis(file, content, gpus)
            else:
                yield from self._collective(file, content)
        yield from self._ports()
        yield from self._bus()

    def _burn(self, file: str, run: BurnRun, gpus: list[int]) -> Iterator[Check]:
        if not run.workers:
            yield gpu_burn.unproven(f"gpu-burn did not start: {run.complaints[0]}")
        yield from _of_no_named_card("gpu-burn", run.complaints)
        speeds = {}
        for device, worker in enumerate(run.workers):
            place = run.card_of(device)
            for check in gpu_burn.results(run, worker):
                if place is None:
                    yield replace(check, part=f"gpu-burn's device {device}")
                else:
                    yield replace(check, gpu=gpus[place])
            tflops = gpu_burn.tflops(worker)
            if place is None:
                self._recorder.note(
                    f"{file} does not show which card each of gpu-burn's devices is: CUDA puts "
                    "the fastest first, and counts only those that it is shown."
                )
            elif tflops:
                speeds[self._histories[gpus[place]]] = tflops
        for history in speeds:
            for check in gpu_burn.speeds(run, history, speeds, published_flops_floor):
                yield replace(check, gpu=history.card.index)
        if run.has_every_card:
            yield from self._series.temperatures(file, run, gpus)

    def _diagnosis(self, file: str, diagnosis: DiagRun, gpus: list[int]) -> Iterator[Check]:
        numbers = dict(zip((card.index for card, _ in diagnosis.cards), gpus, strict=True))
        if diagnosis.error:
            self._recorder.note(f"{file}: dcgmi diag's result is not whole. {diagnosis.error}")
        skipped = dict.fromkeys(x.test for x in diagnosis.results if x.status == "skip")
        if skipped:
            self._recorder.not_tested(f"Skipped by dcgmi diag: {', '.join(skipped)}.")
        for result in diagnosis.results:
            for check in dcgm.judge_result(result, diagnosis.results):
                if check.outcome == "not-run" and check.name == "compute.kernels":
                    self._recorder.note(f"{file}: {check.seen}")  # of its own set-up
                    continue
                for number in diagnosis.cards_of(result):
                    if CATALOGUE[check.name].per == "machine":
                        yield check
                    elif number is None:
                        yield replace(check, part="a card that dcgmi diag does not name")
                    else:
                        yield replace(check, gpu=numbers[number])

    def _collective(self, file: str, run: CollectiveRun) -> Iterator[Check]:
        yield nccl_tests.integrity(run)
        yield from _of_no_named_card("nccl-tests", [run.failure])
        if len(run.hosts) > 1:
            self._recorder.note(
                f"{file}: nccl-tests ran on {len(run.hosts)} machines, so a fault may be any one's."
            )
        bus_gbps = nccl_tests.all_reduce_gbps(run)
        cards = [Card(index=0, name=rank.name) for rank in run.ranks]
        if bus_gbps and len(cards) == _WHOLE_BOARD and all(map(is_module, cards)):
            floor = best_link_floor(cards[0], collective=True)
            if floor.has_bounds:
                yield nccl_tests.speed(bus_gbps, floor)
                return
        self._recorder.not_tested(
            "The speed in nccl-tests' log: a minimum is known only for an all-reduce of 1 GiB or "
            "more, over a board of eight cards."
        )

    def _ports(self) -> Iterator[Check]:
        if isinstance(self._capture.adapters, Absent):
            return
        order = self._recorder.spec.order
        ports = adapters.fabric_ports(self._rig.host, order)
        yield from ibstat.links(ports, order)
        in_use = {each.kind for each in ports if each.port.has_link}
        if in_use:
            yield from adapters.firmware([each for each in ports if each.kind in in_use])
        dark = [x.name for x in ports if not x.port.has_link and not x.port.lost_link]
        if dark:
            self._recorder.not_tested(
                f"Ports with no link in ibstat: {', '.join(dark)}. A spec can require them."
            )
        if ports:
            yield unmeasured(
                "network.errors", Absent("not-captured", "There are no error counts in ibstat")
            )

    def _bus(self) -> Iterator[Check]:
        """Yield a `gpu.count` check if lspci shows more GPUs than nvidia-smi lists.

        It fails if a GPU has no driver bound to it. Otherwise it warns, since in a container lspci
        also shows the host's other GPUs.
        """
        on_bus, cards = self._capture.gpus_on_bus, self._capture.cards
        check = driver.count(cards, Host(pci_gpus=on_bus), None, whole_machine=True)
        if not on_bus or check.outcome != "fail":
            return
        seen = f"By lspci: {check.seen}"
        if all(gpu.driver for gpu in on_bus):
            yield replace(check, outcome="warn", seen=f"{seen}. {_MAY_BE_CONTAINED}")
        else:
            yield replace(check, seen=seen)


def _of_no_named_card(tool: str, messages: Sequence[str]) -> Iterator[Check]:
    """Yield a check for each CUDA error in a tool's messages, whose card is unknown."""
    for check in cuda_errors.faults(tool, messages):
        yield replace(check, part=f"a card that {tool} does not name")
