"""Parses the saved output of gpu-burn.

A long run prints millions of progress lines, so they are summed up as they are read.
"""

import re
from dataclasses import dataclass, field

from pytest_gpuaccept.record.card import Card, State

from ..refusal import MOST_CARDS, refuse_over
from ..snapshots import CardSnapshot
from .card_list import listed_card

_PROGRESS = re.compile(
    r"(\d{1,3}[.,]\d)% +proc.d: (.{1,4000}?) errors: (.{1,2000}?)(?: temps:(.{0,2000}))?"
)
_WORK = re.compile(r"(?<![\w(.])(-?\d{1,12})K?(?: +\((\w{1,20}) Gflop/s\))?")
_ERRORS = re.compile(r"(-?\d{1,12})(?: +\((\w+)!\))?")
_TEMPERATURE = re.compile(r"(\d{1,3}) C|--")
_LENGTH = re.compile(r"(?:Run length .*)?Burning for (\d{1,9}) sec.*")
_STARTED = re.compile(r"Initialized device (\d{1,4}) with .*?(?:, using ([A-Z]+.*))?")
_VERDICT = re.compile(r"GPU (\d{1,2}): (OK|FAULTY)")
_COMPLAINT = re.compile(r"(?:Failure during compute|Couldn.t init (?:CUDA|a GPU test)):.*")
_LOST_PIPE = re.compile(r"read\[\d+] error -?\d+")
_COMMAND = re.compile(r"gpu[_-]burn((?: +[\w%.-]+)*) *(?:$|[|>&])")
_CHATTER = re.compile(
    r"(?:Using compare file|Results are \d+ bytes|Summary at:|Killing processes|Freed memory for"
    r"|Uninitted cublas|cuInit returned|Run length not specified).*"
)


@dataclass
class BurnWorker:
    """What gpu-burn's process on one card reported."""

    products: int = 0
    wrong: int = 0  # the highest count: gpu-burn sets it back to 0 at each summary
    wrong_line: str = ""
    died_at_percent: float | None = None
    verdict: str = ""
    reports: int = 0
    reported_at_percent: float = 0.0
    longest_wait_percent: float = 0.0  # between two reports
    gflops: list[float] = field(default_factory=list)  # at most one for each 0.1% of the run


@dataclass
class BurnRun:
    """One run of gpu-burn: its cards, what each one's worker reported, and how far it got."""

    listed: list[Card] = field(default_factory=list)  # by nvidia-smi, at its start
    workers: list[BurnWorker] = field(default_factory=list)  # in CUDA's order
    devices: set[int] = field(default_factory=set)  # those that CUDA started
    was_given_a_device: bool = False
    precision: str = ""  # "FLOATS", "DOUBLES, using Tensor Cores"
    length_s: int | None = None
    percent: float | None = None  # how far it got
    complaints: list[str] = field(default_factory=list)
    # The highest of each card, in nvidia-smi's order, at each percentage that was printed.
    temperatures_c: dict[float, list[int]] = field(default_factory=dict)
    has_ended: bool = False

    @property
    def cards(self) -> list[CardSnapshot]:
        numbers = sorted(self.devices)
        if self.has_every_card:
            numbers = list(range(len(self.workers)))
        cards = self.listed or [Card(index=number) for number in numbers]
        return [CardSnapshot(card, State()) for card in cards]

    @property
    def has_every_card(self) -> bool:
        """Whether gpu-burn ran on all cards. If not, its temperatures may be of other cards."""
        if self.listed:
            return len(self.workers) == len(self.listed)
        return max(self.devices, default=0) < len(self.workers)

    def card_of(self, worker: int) -> int | None:
        """Return the position in `cards` of a worker's card, or None if the log does not show it.

        CUDA numbers cards as nvidia-smi does only if they are of one model and all are visible.
        """
        if len({card.name for card in self.listed}) > 1:
            return None
        if self.has_every_card:
            return worker
        if len(self.workers) != 1 or len(self.devices) != 1:
            return None
        if self.devices == {0} and not self.was_given_a_device:
            return None
        places = {card.index: place for place, (card, _) in enumerate(self.cards)}
        return places.get(min(self.devices))


class GpuBurnReader:
    def __init__(self) -> None:
        self._runs = [BurnRun()]
        self._last_line = ""

    @property
    def runs(self) -> list[BurnRun]:
        return [run for run in self._runs if run.workers or run.complaints]

    def take(self, raw: str) -> bool:
        line = raw.strip()
        if line == self._last_line and line:
            return True
        complaint = _COMPLAINT.search(line)  # it comes in the middle of another line
        line = _LOST_PIPE.sub("", _COMPLAINT.sub("", line)).strip()
        progress = _PROGRESS.fullmatch(line)
        if progress and self._take_progress(progress):
            self._last_line = line
        elif not self._take_other(" ".join(line.split())) and not complaint:
            return False
        if complaint and len(self._run().complaints) < 8:
            self._run().complaints.append(complaint[0][:300])
        return True

    def _run(self, *, is_new: bool = False) -> BurnRun:
        if is_new or self._runs[-1].has_ended:
            refuse_over(MOST_CARDS, len(self._runs), "runs of gpu-burn")
            self._runs.append(BurnRun())
            self._last_line = ""
        return self._runs[-1]

    def _take_other(self, line: str) -> bool:
        last = self._runs[-1]
        length, started, verdict = (x.fullmatch(line) for x in (_LENGTH, _STARTED, _VERDICT))
        card, command = listed_card(line), _COMMAND.search(line)
        if card:  # the reader of such lists takes the line
            run = self._run(is_new=bool(last.workers))
            run.listed = [*(x for x in run.listed if x.index < card.index), card]
        elif command:
            run = self._run(is_new=bool(last.workers))
            run.was_given_a_device = "-i" in command[1]
        elif length:
            self._run().length_s = int(length[1])
        elif started:
            self._run().devices.add(int(started[1]))
            self._run().precision = started[2] or ""
        elif re.fullmatch(r"Tested \d+ GPUs:", line):
            self._run().has_ended = True
        elif verdict and last.has_ended:
            last.workers += [BurnWorker() for _ in range(len(last.workers), int(verdict[1]) + 1)]
            last.workers[int(verdict[1])].verdict = verdict[2]
        elif line.startswith("No clients are alive"):
            last.has_ended = True
        else:
            return bool(_CHATTER.fullmatch(line) or (line == "done" and last.workers))
        return not card and not command

    def _take_progress(self, progress: re.Match[str]) -> bool:
        percent = float(progress[1].replace(",", "."))
        work, errors = _WORK.findall(progress[2]), _ERRORS.findall(progress[3])
        if len(work) != len(errors) or not work:
            return False
        last = self._runs[-1]
        is_new = percent < (last.percent or 0) or len(last.workers) not in (0, len(work))
        run = self._run(is_new=is_new)
        run.workers = run.workers or [BurnWorker() for _ in work]
        for worker, (products, gflops), (count, note) in zip(
            run.workers, work, errors, strict=True
        ):
            if note == "DIED" or int(products) == -1:
                # Its count of errors is from now on whatever was in gpu-burn's memory.
                if worker.died_at_percent is None:
                    worker.died_at_percent = percent
            else:
                _note_work(worker, percent, int(products), gflops)
                _note_errors(worker, abs(int(count)), progress[0])  # it can overflow
        read_c = [int(x or 0) for x in _TEMPERATURE.findall(progress[4] or "")]
        if len(read_c) == len(work):
            run.temperatures_c[percent] = list(
                map(max, read_c, run.temperatures_c.get(percent, read_c))
            )
        run.percent = percent
        return True


def _note_work(worker: BurnWorker, percent: float, products: int, gflops: str) -> None:
    if products == worker.products:
        return
    wait_percent = percent - worker.reported_at_percent
    # The first speed includes the time that CUDA took to start.
    if worker.reports and wait_percent and gflops.isdecimal():
        worker.gflops.append(float(gflops))
    worker.longest_wait_percent = max(worker.longest_wait_percent, wait_percent)
    worker.products, worker.reported_at_percent = products, percent
    worker.reports += 1


def _note_errors(worker: BurnWorker, count: int, line: str) -> None:
    if count > worker.wrong:
        worker.wrong, worker.wrong_line = count, " ".join(line.split())
