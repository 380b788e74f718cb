"""Which cards a run may use. NVML shows them all, whatever CUDA_VISIBLE_DEVICES says."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import Absent, known

VARIABLE = "CUDA_VISIBLE_DEVICES"
CudaOrder = Callable[[], Sequence[str] | None]

_OLD_MIG_ID = re.compile(r"MIG-(GPU-[0-9a-f-]+)/\d+/\d+", re.I)


@dataclass(frozen=True)
class Visible:
    """A card that the run may use, with the value that selects it in CUDA_VISIBLE_DEVICES."""

    index: int  # NVML's
    cuda_id: str | None  # for a worker's CUDA_VISIBLE_DEVICES; None if CUDA cannot be given it


def visible_cards(
    cards: Sequence[Card],
    environ: Mapping[str, str],
    select: str | None = None,
    cuda_order: CudaOrder = lambda: None,
) -> tuple[Visible, ...]:
    """Return the cards to test, sorted by index. Lost ones are included, so that they fail."""
    usable = [card for card in cards if not _withheld(card)]
    if not usable:
        return ()
    if VARIABLE in environ:
        allowed = _allowed(usable, environ, cuda_order)
    else:
        allowed = [_whole(card) for card in usable]
    if select is not None:
        allowed = _selected(cards, select, allowed, environ.get(VARIABLE))
    # CUDA gives a process one MIG instance of a card: the first that is named.
    first_of_each = {visible.index: visible for visible in reversed(allowed)}
    return tuple(first_of_each[index] for index in sorted(first_of_each))


def _withheld(card: Card) -> bool:
    """Whether the job's cgroup denies access to this card, which NVML may still count."""
    return all(isinstance(mark, Absent) and mark.why == "denied" for mark in (card.uuid, card.name))


def _lost(card: Card) -> bool:
    marks = (card.uuid, card.name)
    return any(isinstance(mark, Absent) and mark.why in ("lost", "stuck") for mark in marks)


def _whole(card: Card) -> Visible:
    if card.mig_enabled is True:
        return Visible(card.index, next(iter(card.mig_uuids), None))
    return Visible(card.index, known(card.uuid))


def _allowed(cards: list[Card], environ: Mapping[str, str], cuda_order: CudaOrder) -> list[Visible]:
    entries = _entries(environ[VARIABLE], len(cards))
    ordinals = [entry for entry in entries if isinstance(entry, int)]
    assumed: list[Visible] = []  # if CUDA counts in bus order, as NVML does
    for entry in entries:
        if isinstance(entry, int):
            assumed.append(_whole(cards[entry]))
        else:
            assumed += _named(cards, entry)
    if len(set(assumed)) < len(assumed) and not any(map(_lost, cards)):
        return []  # CUDA shows nothing to a process that names a device twice
    if not ordinals or _order_is_known(cards, ordinals, environ):
        return assumed
    seen = cuda_order()
    if seen is None:
        return assumed
    # CUDA passes over a lost card, and a job that was given it must still hear of it.
    lost = {card.index for card in cards if _lost(card)}
    found = [visible for uuid in seen for visible in _matches(cards, uuid)]
    return found + [visible for visible in assumed if visible.index in lost]


def _entries(value: str, card_count: int) -> list[int | str]:
    """Parse CUDA_VISIBLE_DEVICES as CUDA does.

    Parsing stops at the first invalid entry, and any text after a number's digits is ignored.
    """
    entries: list[int | str] = []
    for entry in map(str.strip, value.split(",")):
        number = re.match(r"\+?([0-9]{1,9})", entry)
        if entry.startswith(("GPU-", "MIG-")):
            entries.append(entry)
        elif number and int(number[1]) < card_count:
            entries.append(int(number[1]))
        else:
            break
    return entries


def _order_is_known(cards: list[Card], ordinals: list[int], environ: Mapping[str, str]) -> bool:
    """Whether CUDA_VISIBLE_DEVICES's numbers can be matched to cards without starting CUDA.

    They can if they name every card, or if CUDA counts in bus order, unless a card is lost or in
    MIG mode. Starting CUDA can take seconds.
    """
    if any(_lost(card) or card.mig_enabled is True for card in cards):
        return False
    return len(ordinals) == len(cards) or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def _named(cards: list[Card], entry: str) -> list[Visible]:
    """Return the card that a UUID names, or else the lost cards that it might name.

    An unknown UUID is an error. Ignoring it, as CUDA does, would pass a job that lacks a card.
    """
    nameless = [_whole(card) for card in cards if _lost(card) and not _ids(card)]
    if nameless and not _matches(cards, entry):
        return nameless
    return [_only_match(cards, entry, VARIABLE)]


def _selected(
    cards: Sequence[Card], select: str, allowed: list[Visible], variable: str | None
) -> list[Visible]:
    words = re.findall(r"[^,;\s]+", select)
    if not words:
        raise InputError(f"The card selection names no card. {_inventory(cards)}")
    given = {visible.index: visible for visible in reversed(allowed)}
    chosen = []
    for word in words:
        wanted = _by_word(cards, word)
        instance = word.upper().startswith("MIG-")
        if wanted.index not in given or (instance and variable and wanted not in allowed):
            restriction = "this job's cgroup"
            if variable is not None:
                restriction = f"{VARIABLE}={variable!r}"
            raise InputError(
                f"The card selection names {word!r}, which {restriction} does not allow"
            )
        if not instance:
            wanted = given[wanted.index]
        chosen.append(wanted)
    return chosen


def _by_word(cards: Sequence[Card], word: str) -> Visible:
    number = re.fullmatch(r"(?:gpu)?([0-9]{1,3})", word, re.I)
    if not number:
        return _only_match(cards, word, "The card selection")
    for card in cards:
        if card.index == int(number[1]):
            return _whole(card)
    raise InputError(
        f"The card selection names {word!r}, which is no card here. {_inventory(cards)}"
    )


def _only_match(cards: Sequence[Card], prefix: str, where: str) -> Visible:
    matches = _matches(cards, prefix)
    if len(matches) != 1:
        trouble = "fits more than one card" if matches else "is no card here"
        raise InputError(f"{where} names {prefix!r}, which {trouble}. {_inventory(cards)}")
    return matches[0]


def _matches(cards: Sequence[Card], prefix: str) -> list[Visible]:
    old = _OLD_MIG_ID.fullmatch(prefix)
    if old:  # before driver 470: the card, then two ids
        return [Visible(parent.index, prefix) for parent in _matches(cards, old[1])]
    digits = _digits(prefix)
    matches = []
    for card in cards:
        for uuid in _ids(card):
            if not digits or not _digits(uuid).startswith(digits):
                continue
            if uuid in card.mig_uuids:
                matches.append(Visible(card.index, uuid))
            else:
                matches.append(_whole(card))
    return matches


def _ids(card: Card) -> list[str]:
    return [uuid for uuid in (known(card.uuid), *card.mig_uuids) if uuid]


def _digits(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-").removeprefix("mig-")


def _inventory(cards: Sequence[Card]) -> str:
    listed = (f"{card.index} ({', '.join(_ids(card)) or 'UUID unknown'})" for card in cards)
    return f"This machine has: {', '.join(listed)}"
