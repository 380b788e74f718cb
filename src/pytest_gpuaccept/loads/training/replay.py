"""Verifies training by repeating it: each cycle of steps must give the same bits as the first.

The card lays an array's 64-bit words out as a table, and sums each row and each column. One changed
bit changes a row's sum. Two swapped words lie in different rows or different columns, so they
change a sum too. The host hashes those sums into a fingerprint.
"""

import hashlib
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .results import ChecksumStage, Difference, Replayed
from .setup import ReplayPlan

Sums = tuple[ChecksumStage, list[NDArray[np.int64]]]  # an array for each replica

# Raise it with any change to a model, its data or these fingerprints: only one version votes.
_VERSION = 1
_DIGEST_DIGITS = 16


class Replayable(Protocol):
    """The methods that a model must have for its training to be repeated and compared."""

    def step(self) -> None:
        """Queue one training step on every replica.

        If the training is being checked by repetition, also queue checksums of its gradients.
        """

    def restart(self) -> None:
        """Go back to the first weights, and clear the optimiser's state."""

    def reseed(self, seed: int) -> None:
        """Generate new training data on the card from this seed."""

    def sum_weights(self) -> None:
        """Queue the checksums of the weights."""

    def take_sums(self) -> list[Sums]:
        """Wait for the checksums that were queued since the last call, and return them in order."""

    def memory_shortages(self) -> int:
        """Count the failed allocations after which a library may have chosen another algorithm."""

    def conditions(self) -> str:
        """Describe everything besides the seed that the exact results may depend on."""


def table_shape(words: int) -> tuple[int, int]:
    """Return the rows and columns of a near-square table of at most this many 64-bit words.

    A checksum sums each row and each column. Words that do not fill a row are left over.
    """
    columns = 1 << (words.bit_length() - 1) // 2
    return words // columns, columns


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_DIGITS]


class Replay:
    """Trains a model in repeated cycles from the same weights, and compares their checksums."""

    def __init__(
        self,
        model: Replayable,
        plan: ReplayPlan,
        trial_steps: int,
        on_unequal_sums: Callable[[], None] = lambda: None,
    ) -> None:
        """Train for `trial_steps`, so that libraries choose their algorithms, and then restart.

        The results of those steps are not compared.
        """
        self._model, self._plan, self._on_unequal_sums = model, plan, on_unequal_sums
        self._seed = plan.seed
        model.reseed(self._seed)
        for _ in range(trial_steps):
            model.step()
        model.sum_weights()
        model.take_sums()
        model.restart()
        self._conditions = f"{model.conditions()}; {plan.cycle_steps} steps; version {_VERSION}"
        self._shortages = model.memory_shortages()
        self._first: dict[tuple[int, ChecksumStage], list[str]] = {}  # the seed's first cycle
        self._step = self._cycles = self._verified = 0
        self._abandoned = False
        self._repeated: dict[int, str] = {}
        self._differences: list[Difference] = []

    def train(self, steps: int) -> None:
        while steps:
            if self._abandoned or self._step == self._plan.cycle_steps:
                self._begin_cycle()
            count = min(steps, self._plan.cycle_steps - self._step)
            for _ in range(count):
                self._model.step()
            if self._step + count == self._plan.cycle_steps:
                self._model.sum_weights()
            self._compare(self._model.take_sums())
            steps -= count

    def report(self) -> Replayed:
        """Return the verified steps, fingerprints and differences since the last report."""
        found = Replayed(
            conditions=self._conditions,
            verified=self._verified,
            repeated=self._repeated,
            differences=tuple(self._differences),
            may_vote=not self._shortages,
        )
        self._verified, self._repeated, self._differences = 0, {}, []
        return found

    def _begin_cycle(self) -> None:
        self._cycles += 1
        is_seed_done = self._cycles == self._plan.cycles_a_seed and not self._abandoned
        if is_seed_done:
            self._seed += 1
            self._model.reseed(self._seed)
        if is_seed_done or self._abandoned:  # after a difference, the first may be the wrong one
            self._first, self._cycles = {}, 0
        self._step, self._abandoned = 0, False
        self._model.restart()

    def _compare(self, all_sums: list[Sums]) -> None:
        """Compare the steps' checksums with the first cycle's. If one differs, abandon the cycle.

        Only the first difference counts, since it spreads to every replica and every later step.
        """
        before = self._step
        found = [(stage, [_digest(x.tobytes()) for x in each]) for stage, each in all_sums]
        if any(stage == "sum" and len(set(prints)) > 1 for stage, prints in found):
            self._on_unequal_sums()
        shortages = self._model.memory_shortages()
        if shortages != self._shortages:
            self._shortages, self._abandoned = shortages, True
            return
        for stage, prints in found:
            self._step += stage == "gradients"
            first = self._first.setdefault((self._step, stage), prints)
            if first != prints:
                replicas = tuple(n for n, each in enumerate(prints) if each != first[n])
                self._differences.append(Difference(self._seed, self._step, stage, replicas))
                self._abandoned = True
                break
        if self._cycles:  # the second cycle also verifies the steps of the first
            matched = self._step - before - self._abandoned
            self._verified += matched * (2 if self._cycles == 1 else 1)
        if self._cycles == 1 and self._step == self._plan.cycle_steps and not self._abandoned:
            whole = "".join(each for prints in self._first.values() for each in prints)
            self._repeated[self._seed] = _digest(whole.encode())
