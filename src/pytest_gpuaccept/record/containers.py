"""Record types for Docker's storage, and for the cards that NVIDIA's toolkit gives a container."""

from typing import Literal

from msgspec import Struct

from .reading import Absent

# What Docker's storage shares with the root file system.
Sharing = Literal["nothing", "drive", "file-system"]


class DockerStorage(Struct, frozen=True, kw_only=True, tag="docker"):
    folder: str
    size_gb: float | Absent
    on_ssd: bool | Absent
    shares: Sharing | Absent


class Toolkit(Struct, frozen=True, kw_only=True):
    """The cards that NVIDIA's toolkit would give a container, or why it would give none."""

    asked: str = ""  # the command that listed them
    cards: tuple[str, ...] = ()  # UUIDs and indexes
    problem: str = ""
    remedy: str = ""  # for the problem, or for a card that is not listed
