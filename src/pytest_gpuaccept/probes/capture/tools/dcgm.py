"""Holds the results of `dcgmi diag`, whether they were saved as a table or as JSON."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card, State

from ..refusal import refuse_over
from ..snapshots import CardSnapshot

_MOST_RESULTS = 2000
_NAMED_CARD = re.compile(r"\bGPU[ :]?(\d{1,4})\b")


@dataclass
class DiagResult:
    """One test's result on one card, or with no `gpu` its overall result."""

    test: str
    gpu: int | None
    status: str  # pass, warn, fail, skip or not run
    messages: list[str] = field(default_factory=list)
    is_of_all: bool = False  # the table says so of every card


@dataclass
class DiagRun:
    """One run of `dcgmi diag`: its cards, and each test's results."""

    version: str = ""
    driver_version: str = ""
    device_ids: list[str] = field(default_factory=list)
    serials: dict[int, str] = field(default_factory=dict)
    results: list[DiagResult] = field(default_factory=list)
    error: str = ""  # why it did not run, or not to its end

    @property
    def cards(self) -> list[CardSnapshot]:
        """The cards of this run of `dcgmi diag`, numbered as DCGM numbers them."""
        numbers = {result.gpu for result in self.results if result.gpu is not None}
        numbers |= set(self.serials)
        if len(numbers) < len(self.device_ids) and max(numbers, default=0) < len(self.device_ids):
            numbers = set(range(len(self.device_ids)))
        ids = {}
        if len(numbers) == len(self.device_ids):
            ids = dict(zip(sorted(numbers), self.device_ids, strict=True))
        return [CardSnapshot(self._card(x, ids.get(x, "")), State()) for x in sorted(numbers)]

    def cards_of(self, result: DiagResult) -> list[int | None]:
        """Return the numbers of the cards that a result is about, or [None] for the whole machine.

        A result that is given for all cards goes to each that has none of its own. Any other
        overall result is dropped if it only repeats that of a card. Otherwise it is the machine's
        or, in a run of one card, that card's.
        """
        if result.gpu is not None:
            return [result.gpu]
        own = [x for x in self.results if x.test == result.test and x.gpu is not None]
        numbers = [card.index for card, _ in self.cards]
        if result.is_of_all and numbers:
            return [number for number in numbers if all(x.gpu != number for x in own)]
        if own and not result.messages and any(x.status == result.status for x in own):
            return []
        if len(numbers) == 1:
            return list(numbers)
        return [None]

    def add(self, test: str, gpu: int | None, status: str) -> DiagResult:
        refuse_over(_MOST_RESULTS, len(self.results) + 1, "test results in one dcgmi diag run")
        self.results.append(DiagResult(test, gpu, status.lower().replace("skipped", "skip")))
        return self.results[-1]

    def add_message(self, of_test: list[DiagResult], gpu: int | None, message: str) -> None:
        """Attach a message to its card's result. Before DCGM 4, only the text names the card."""
        named = _NAMED_CARD.search(message)
        if gpu is None and named:
            gpu = int(named[1])
        own = [result for result in of_test if result.gpu == gpu]
        shared = [result for result in of_test if result.gpu is None]
        if not own and shared and gpu is not None:
            own = [self.add(shared[0].test, gpu, shared[0].status)]
            of_test += own
        unpassed = [result for result in of_test if result.status in ("fail", "warn")]
        for result in own or unpassed or of_test:
            if message not in result.messages:
                result.messages.append(message)

    def _card(self, number: int, device_id: str) -> Card:
        card = Card(index=number)
        if re.fullmatch(r"[0-9a-fA-F]{4}", device_id):
            card = replace(card, pci_device_id=int(device_id, 16))
        serial = self.serials.get(number, "")
        if serial.isalnum():
            card = replace(card, serial=serial)
        return card
