"""`gpuaccept bench --replay_seed`: reports whether repeated training steps give the same bits."""

from collections.abc import Iterator

from pytest_gpuaccept.loads.errors import CudaError
from pytest_gpuaccept.loads.training.results import Difference, Replayed


class ReplayFollower:
    """Turns the results of repeated training steps into lines. `labels` name the cards."""

    def __init__(self, labels: list[str]) -> None:
        self._labels = labels
        self._verified, self._sums_differed = 0, False
        self._first: tuple[int, str, str] | None = None  # its seed, fingerprint and conditions

    def add(self, found: Replayed | None) -> Iterator[str]:
        """Record a comparison of repeated training steps, and raise CudaError if a step differed.

        The exception is an all-reduce sum that differs before any cycle of steps has been
        reproduced. NCCL may have added in another order, so that only yields a note to print, once.
        """
        if found is None:
            return
        self._verified += found.verified
        for seed, digest in found.repeated.items():
            self._first = self._first or (seed, digest, found.conditions)
        for difference in found.differences:
            if difference.stage != "sum":
                cards = ", ".join(self._labels[replica] for replica in difference.replicas)
                raise CudaError(f"on {cards}, {difference}{self._doubt(found, difference)}")
            if self._first:
                raise CudaError(f"{difference}, though earlier all-reduces were reproduced exactly")
            if not self._sums_differed:
                self._sums_differed = True
                yield f"Note: {difference}, perhaps because NCCL added them in a different order."

    def _doubt(self, found: Replayed, difference: Difference) -> str:
        """Return a sentence on other possible causes of a differing step than the card, or ""."""
        if not self._first:
            return ". No whole repeat of the training had matched yet, so a library may be at fault"
        if set(found.near_memory_limit) & set(difference.replicas):
            return ". TensorFlow may have run short of memory, so try half the batch"
        return ""

    def closing_lines(self) -> Iterator[str]:
        yield f"Replay: {self._verified} steps were reproduced bit for bit"
        if self._first:
            yield "Fingerprint of seed {}: {} ({})".format(*self._first)
        else:
            yield (
                "Note: the run was too short to repeat its training in full. Raise --num_batches."
            )
