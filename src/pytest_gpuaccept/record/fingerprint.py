"""The data type for a hash of a card's training results, which other cards should match."""

from msgspec import Struct

from .check import Severity


class Fingerprint(Struct, frozen=True, kw_only=True):
    """The hash of a fixed series of training steps, which the card reproduced on a repeat."""

    gpu: int
    model: str  # what was trained
    conditions: str  # the card's model, the shapes and the versions: only equal ones compare
    seed: int
    digest: str
    lost_vote: Severity = "warn"  # "fail" only where healthy cards have been seen to agree

    @property
    def must_agree(self) -> bool:
        """Whether the card fails, and does not only warn, if identical cards get another hash."""
        return self.lost_vote == "fail"
