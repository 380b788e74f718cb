"""Compares the cards' training fingerprints for each seed, and finds any that is outvoted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, worst
from pytest_gpuaccept.record.fingerprint import Fingerprint
from pytest_gpuaccept.rules.agreement import shared_digests, vote


@dataclass(frozen=True)
class Ballot:
    """One card's training fingerprint, to be compared with those of the other cards."""

    fingerprint: Fingerprint
    command: str  # that gives it again
    was_near_memory_limit: bool = False


class BallotBox:
    """Collects the cards' training fingerprints, and finds any that differs from the majority."""

    def __init__(self) -> None:
        # By seed and conditions, and then by the card's index.
        self._votes: dict[tuple[int, str], dict[int, Ballot]] = defaultdict(dict)

    def cast(self, ballot: Ballot) -> None:
        fingerprint = ballot.fingerprint
        self._votes[fingerprint.seed, fingerprint.conditions][fingerprint.gpu] = ballot

    def of_seed(self, seed: int) -> Iterator[Fingerprint]:
        for (vote_seed, _), ballots in self._votes.items():
            if vote_seed == seed:
                yield from _fingerprints(ballots).values()

    def withdraw_if_memory_may_explain(self) -> set[int]:
        """Discard training fingerprints whose disagreement may be due to a shortage of memory.

        If cards disagree and one was near its memory limit, all fingerprints made under the same
        conditions are discarded. Return the indexes of their cards. TensorFlow skips an algorithm
        whose workspace does not fit, so a healthy card with less free memory may compute other
        bits.
        """
        doubted = set()
        for (_, conditions), ballots in self._votes.items():
            digests = {ballot.fingerprint.digest for ballot in ballots.values()}
            if len(digests) > 1 and any(x.was_near_memory_limit for x in ballots.values()):
                doubted.add(conditions)
        withdrawn = [self._votes.pop(key) for key in list(self._votes) if key[1] in doubted]
        return {gpu for ballots in withdrawn for gpu in ballots}

    def count(self) -> dict[int, Check]:
        """Compare the fingerprints seed by seed, and return each card's worst check, by its index.

        A card that has been outvoted is left out of the later comparisons.
        """
        agreed_on = {
            conditions
            for (_, conditions), ballots in self._votes.items()
            if shared_digests(_fingerprints(ballots).values())
        }
        checks: dict[int, Check] = {}
        lost: set[int] = set()
        for (_, conditions), ballots in sorted(self._votes.items()):
            voters = {gpu: x for gpu, x in _fingerprints(ballots).items() if gpu not in lost}
            outcomes = vote(voters, "GPU {}".format, have_agreed=conditions in agreed_on)
            has_winner = any(check.outcome == "pass" for check in outcomes.values())
            for gpu, check in outcomes.items():
                if check.outcome != "pass":
                    seen = f"{check.seen}. To repeat it: {ballots[gpu].command}"
                    check = replace(check, seen=seen)
                    if has_winner:
                        lost.add(gpu)
                checks[gpu] = worst(checks.get(gpu, check), check)
        return checks


def _fingerprints(ballots: dict[int, Ballot]) -> dict[int, Fingerprint]:
    return {gpu: ballot.fingerprint for gpu, ballot in ballots.items()}
