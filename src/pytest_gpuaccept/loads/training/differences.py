"""Decides whether a card is at fault when a repeated training step gives different bits.

A library that is not deterministic would differ on every repeat. So a difference fails a card only
if the same training has also been reproduced exactly, on this card or a comparable one. PyTorch is
known to be deterministic on real cards, so one reproduced cycle of steps is enough. TensorFlow is
not known to be, so the run must reproduce STEPS_OF_PROOF steps.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check

from .results import Difference

REPLAY = "training.replay"
STEPS_OF_PROOF = 100  # that one card must repeat under TensorFlow

NOT_VERIFIED_ADVICE = (
    "TensorFlow is not known to give reproducible results on every GPU, so the card may be sound. "
    "To verify training, run again under PyTorch, in an environment without TensorFlow."
)
_CARD_OR_LIBRARY = (
    "Either the card or a library is at fault. Try the command on another card of this model, "
    "or under another release of the framework."
)
_CARD_OR_MEMORY = (
    "Either the card computed wrongly, or TensorFlow changed an algorithm because memory was "
    "short. Run again under PyTorch, or with half the batch size: set batch_size under [resnet] "
    "in a --gpu-spec file."
)
_ALL_AT_ONCE = (
    "Several cards rarely fail at the same step. Suspect their power supply, or the software."
)
_LINKS_OR_LIBRARY = "Either a link between the cards or the all-reduce library is at fault."


@dataclass(frozen=True, kw_only=True)
class Circumstances:
    """The facts about a run that decide whom a non-repeating training step is blamed on."""

    cards: int  # that trained together
    same_training_repeated: bool  # a whole cycle of it, on this card or a like one
    is_proven: bool = True  # the framework has been seen to repeat on real cards
    # The rest matters only for a framework that has not.
    any_cycle_repeated: bool = False  # of any training, on this card or a like one
    repeated_steps: int = 0  # the most that this card or a like one has repeated
    was_near_memory_limit: bool = False
    differed_at_larger_batch: bool = False


def is_of_one_card(difference: Difference, cards: int) -> bool:
    """Say whether a repeated step's changed result can be traced to particular cards.

    `cards` is how many trained together. It cannot if the change was in the all-reduce, or if there
    were several cards and all of them showed it at once.
    """
    return difference.stage != "sum" and not 1 < cards == len(difference.replicas)


def judge_difference(model: str, difference: Difference, run: Circumstances) -> Check:
    """Return the check for a training step that gave different bits when it was repeated.

    It is "not-available" if only the all-reduce changed, on all of three or more cards, and it has
    never been reproduced: a healthy machine may add the gradients in a different order each time.
    """
    found = Check(name=REPLAY, outcome="fail", seen=f"{model}: {difference}")
    if difference.stage == "sum":
        return _judge_sum(found, difference, run)
    if not run.is_proven and not run.any_cycle_repeated:
        seen = (
            "Training is not verified: it never gave identical results twice, "
            f"on this card or a comparable one. {found.seen}"
        )
        return replace(
            found, outcome="warn", seen=seen, cause="software", advice=NOT_VERIFIED_ADVICE
        )
    if not is_of_one_card(difference, run.cards):
        return _undecided(found, "All cards differed at once", _ALL_AT_ONCE)
    if not run.same_training_repeated:
        why = "This training never gave identical results twice, on this card or a comparable one"
        return _undecided(found, why, _CARD_OR_LIBRARY)
    if run.is_proven:
        return found
    return _judge_under_tensorflow(found, run)


def _judge_under_tensorflow(found: Check, run: Circumstances) -> Check:
    if run.repeated_steps < STEPS_OF_PROOF:
        why = f"Neither this card nor a comparable one repeated {STEPS_OF_PROOF} steps bit for bit"
        return _undecided(found, why, _CARD_OR_LIBRARY)
    if run.differed_at_larger_batch:
        return replace(found, seen=f"{found.seen}, and a step also differed at a larger batch size")
    if run.was_near_memory_limit:
        why = "Memory may have been short, and no run at half the batch confirmed the difference"
        return _undecided(found, why, _CARD_OR_MEMORY)
    return replace(found, seen=f"{found.seen}, with memory to spare")


def _judge_sum(found: Check, difference: Difference, run: Circumstances) -> Check:
    """Judge an all-reduce whose result changed, although every card's own gradients were the same.

    It fails `collective.integrity` only if this training has also repeated exactly, and the order
    of addition cannot be the cause. An NVSwitch may add in another order each time, though it gives
    all cards the same sum (NVIDIA/nccl#1497). So order explains only a change on all of three or
    more cards.
    """
    may_be_the_order = 2 < run.cards == len(difference.replicas)
    if not run.same_training_repeated:
        if may_be_the_order:
            return replace(found, outcome="not-available")
        why = "Training on these cards together never gave identical results twice"
        return _undecided(found, why, _LINKS_OR_LIBRARY)
    if may_be_the_order:
        return _undecided(found, "Other all-reduces were reproduced exactly", _LINKS_OR_LIBRARY)
    return replace(found, name="collective.integrity")


def _undecided(found: Check, why: str, advice: str) -> Check:
    seen = f"{found.seen}. {why}"
    return replace(found, outcome="not-run", seen=seen, cause="software", advice=advice)
