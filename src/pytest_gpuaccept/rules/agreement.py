"""Compares the training hashes of cards of one model, to find one that is consistently wrong.

Two faulty cards would not get the same wrong bits. So cards with equal hashes are taken to be
right, however many others differ. If two groups each agree within themselves, the likely cause is a
difference in software.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.fingerprint import Fingerprint

K = TypeVar("K")

AGREEMENT = "training.agreement"
_MOST_NAMED = 4

_COMPARE_SOFTWARE = (
    "Faulty cards would not give identical wrong results. Find what differs between the groups, "
    "such as a library, a variable, the VBIOS or the CPU, make it the same, and run again."
)
_RUN_THE_TRANSFORMER = (
    "Healthy cards are known to agree only on the transformer. Run again under PyTorch, "
    "which trains it, and return any card that still disagrees with the others."
)
_COMPARE_ANOTHER_CARD = (
    "Compare the fingerprint with that of one more card of this model, under the same software. "
    "Return a card whose fingerprint still differs from the others'."
)


def shared_digests(ballots: Iterable[Fingerprint]) -> dict[str, int]:
    """Map each digest that two or more cards gave to their number, the commonest first."""
    counts = Counter(ballot.digest for ballot in ballots)
    return {digest: count for digest, count in counts.most_common() if count > 1}


def vote(
    ballots: Mapping[K, Fingerprint], label: Callable[[K], str], *, have_agreed: bool = False
) -> dict[K, Check]:
    """Return each card's check of whether its training fingerprint matches the other cards'.

    `ballots` maps each card to its fingerprint, and `label` gives a card's name for messages. The
    fingerprints must be of one seed, under equal conditions. A single card gets no check.
    `have_agreed` says that cards of this model gave equal hashes for another seed of this training.
    """
    if len(ballots) < 2:
        return {}
    groups = shared_digests(ballots.values())
    checks = {}
    for key, ballot in ballots.items():
        if ballot.digest in groups:
            checks[key] = _check_in_group(ballot, groups, len(ballots))
        elif groups:
            checks[key] = _check_outside_groups(ballot, groups, len(ballots))
        else:
            others = islice((label(other) for other in ballots if other != key), _MOST_NAMED)
            checks[key] = _check_without_groups(ballot, ", ".join(others), have_agreed)
    return checks


def _check_in_group(ballot: Fingerprint, groups: dict[str, int], voters: int) -> Check:
    sharing = f"{groups[ballot.digest]} of {voters} comparable cards"
    if len(groups) == 1:
        seen = f"{ballot.model}: identical results on {sharing}"
        return Check(name=AGREEMENT, outcome="pass", seen=seen)
    rival = next(digest for digest in groups if digest != ballot.digest)
    seen = f"{_describe(ballot)} on {sharing}, but {groups[rival]} others agree on {rival}"
    return _undecided(seen, _COMPARE_SOFTWARE)


def _check_outside_groups(ballot: Fingerprint, groups: dict[str, int], voters: int) -> Check:
    commonest = next(iter(groups))
    seen = (
        f"{_describe(ballot)}, "
        f"where {groups[commonest]} of {voters} comparable cards have {commonest}"
    )
    if ballot.must_agree:
        return Check(name=AGREEMENT, outcome="fail", seen=seen)
    return _undecided(seen, _RUN_THE_TRANSFORMER)


def _check_without_groups(ballot: Fingerprint, others: str, have_agreed: bool) -> Check:
    seen = f"{_describe(ballot)} differs from that of {others}, and no two cards agree"
    if ballot.must_agree:
        return _undecided(seen, _COMPARE_ANOTHER_CARD)
    if have_agreed:
        return _undecided(f"{seen}, though some did on another seed", _RUN_THE_TRANSFORMER)
    return replace(_undecided(seen, _RUN_THE_TRANSFORMER), outcome="warn")


def _describe(ballot: Fingerprint) -> str:
    return f"{ballot.model}, seed {ballot.seed}: fingerprint {ballot.digest}"


def _undecided(seen: str, advice: str) -> Check:
    return Check(name=AGREEMENT, outcome="not-run", seen=seen, cause="software", advice=advice)
