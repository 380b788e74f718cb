"""Tells whether this is the machine of an earlier run, and what has changed in it."""

import socket
from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_gpuaccept.probes.nvml import read_card, read_driver
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.reports.clearing.runs import RunRecord, identity
from pytest_gpuaccept.running.processes.worker import Worker, WorkerError

_CALL_S = 30


class Fitted(NamedTuple):
    """The driver's version and the cards that are in the machine now."""

    driver: str | None
    cards: tuple[Card, ...]

    @property
    def identities(self) -> set[str]:
        return set(filter(None, map(identity_of, self.cards)))


def identity_of(card: Card) -> str | None:
    return known(card.uuid) or known(card.serial)


def read_fitted() -> Fitted:
    """Read the driver's version and the list of cards.

    If a read hangs or crashes, return the cards that were read before it, and None as the version.
    """
    worker, version = Worker("fitted"), None
    cards: list[Card] = []
    try:
        driver = worker.call(read_driver, timeout_s=_CALL_S)
        version = known(driver.version)
        for index in range(driver.card_count):
            cards.append(worker.call(read_card, index, timeout_s=_CALL_S))
    except WorkerError:
        version = None
    finally:
        worker.close()
    return Fitted(version, tuple(cards))


def is_same_machine(run: RunRecord, suspects: Collection[str], fitted: Fitted) -> bool:
    """Say whether the machine described by `fitted` is the one on which `run` was made.

    It is if at least half of the run's cards other than the `suspects` are still here, or if both
    the host name and one card match. A host name alone is weak evidence, since a container's
    changes. Where every card is a suspect, or there is no driver, the name or one card is enough.
    """
    sound, here = run.cards - set(suspects), fitted.identities
    has_name, has_a_card = run.hostname == socket.gethostname(), bool(run.cards & here)
    if sound and fitted.driver:
        return 2 * len(sound & here) >= len(sound) or (has_name and has_a_card)
    return has_name or has_a_card


def changes_since(result: Result, fitted: Fitted) -> Iterator[str]:
    """Yield a sentence for each card that is new or gone, and for another driver."""
    before = {identity(gpu) for gpu in result.gpus}
    gone = {x.pci: x for x in result.gpus if identity(x) and identity(x) not in fitted.identities}
    for card in fitted.cards:
        if identity_of(card) and identity_of(card) not in before:
            new = f"card {known(card.serial) or known(card.uuid)}"
            old = gone.pop(known(card.pci), None)
            if old:
                yield f"GPU {card.index}: card {old.serial or old.uuid} was replaced by {new}."
            else:
                yield f"GPU {card.index}: {new} is there now. Before, it was not found."
    for old in gone.values():
        yield f"GPU {old.index}: card {old.serial or old.uuid} is no longer found."
    if result.driver and fitted.driver and result.driver != fitted.driver:
        yield f"The driver changed from {result.driver} to {fitted.driver}."
