"""Checks that a card's PCI id, capability, SM count and memory match the model it claims to be."""

from collections.abc import Iterator, Sequence

from pytest_gpuaccept.limits.models import (
    Model,
    boards_named,
    is_laptop,
    models_with_pci_id,
    short_name,
)
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Outcome, worst
from pytest_gpuaccept.record.reading import Absent, known

_Finding = tuple[Outcome, str]


def judge_identity(card: Card) -> Check:
    """Check the card's PCI id, capability, SM count and memory against its model's."""

    def check(outcome: Outcome, seen: str) -> Check:
        return Check(name="gpu.identity", gpu=card.index, outcome=outcome, seen=seen)

    if isinstance(card.name, Absent):
        if card.name.why in ("lost", "stuck", "not-run"):
            return check("not-run", f"No name: {card.name}")
        return check("not-available", f"No name: {card.name}")
    name, boards = short_name(card.name), boards_named(card.name)
    if known(card.vgpu):
        return check("not-available", f"{name} is a vGPU, which hides its card")
    if not boards:
        return check("not-available", f"{name} is not in the card table")
    findings = list(_compare(card, boards))
    outcome = worst(check("not-available", ""), *(check(*found) for found in findings)).outcome
    if outcome in ("warn", "fail"):
        wrong = "; ".join(words for each, words in findings if each != "pass")
        return check(outcome, f"Named {name}, but {wrong}")
    if is_laptop(card):
        return check("not-available", f"The laptop {name} is not in the card table")
    if not findings:
        return check(
            "not-available", f"The card gave no readings that could confirm its name, {name}"
        )
    return check("pass", f"{name}, by its {', '.join(words for _, words in findings)}")


def _compare(card: Card, boards: Sequence[Model]) -> Iterator[_Finding]:
    # A laptop part may have a desktop card's name, and share nothing with it but its architecture.
    if is_laptop(card):
        yield from _capability(card, boards[0])
        return
    yield from _pci_id(card, boards[0])
    yield from _capability(card, boards[0])
    if not known(card.mig_enabled):  # an instance shows only its share
        yield from _sm_count(card, boards)
        if "unified" not in boards[0].marks:  # its size is whatever the host's kernel leaves
            yield from _memory(card, boards)


def _pci_id(card: Card, model: Model) -> Iterator[_Finding]:
    device_id = known(card.pci_device_id)
    if device_id is None or device_id in (0, 0xFFFF):  # blanked, or read from a dead link
        return
    if device_id in model.pci_device_ids:
        yield "pass", "PCI id"
        return
    others = models_with_pci_id(device_id)
    if others:
        names = " or ".join(other.name for other in others)
        yield "fail", f"its PCI id {device_id:04X} is that of the {names}"
    else:
        yield "warn", f"the card table does not know its PCI id {device_id:04X}"


def _capability(card: Card, model: Model) -> Iterator[_Finding]:
    found = known(card.capability)
    if found == model.capability:
        yield "pass", "compute capability"
    elif found:
        yield "fail", "its compute capability is {}.{}, not {}.{}".format(*found, *model.capability)


def _sm_count(card: Card, boards: Sequence[Model]) -> Iterator[_Finding]:
    counts = sorted({board.sm_count for board in boards})
    found = known(card.sm_count)
    if found in counts:
        yield "pass", "SM count"
    elif found:
        words = f"it has {found} SMs, not {' or '.join(map(str, counts))}"
        outcome: Outcome = "warn" if "unsure-sms" in boards[0].marks else "fail"
        yield outcome, words


def _memory(card: Card, boards: Sequence[Model]) -> Iterator[_Finding]:
    """Yield a warning if the card's memory size fits none of `boards`, the models it claims to be.

    The right size yields nothing, since too many models share a size for it to prove the model.
    """
    vram_mib = known(card.vram_mib)
    if vram_mib is not None and not any(board.has_vram(vram_mib) for board in boards):
        sizes = " or ".join(map(str, sorted({board.vram_gib for board in boards})))
        yield "warn", f"it has {vram_mib / 1024:.1f} GiB of memory, not {sizes}"
