"""Test patterns for a card's buffers, and a counter on the card of the words that are wrong."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from . import kernels
from .device import Buffer, Device
from .kernels import THREADS, VECTOR_BYTES

ALL_BITS = (1 << 64) - 1
_BLOCKS_PER_SM = 32  # several times what an SM holds at once, so that none idles at the end


def blocks_for(device: Device, items: int) -> int:
    """Return the number of blocks for a kernel whose threads stride over `items`."""
    return max(1, min(device.sm_count * _BLOCKS_PER_SM, items // (4 * THREADS)))


def hash64(number: int) -> int:
    """Hash a number to 64 bits. Hashes of consecutive numbers differ in about half their bits."""
    return number * 0x9E3779B97F4A7C15 & ALL_BITS


@dataclass(frozen=True)
class Pattern:
    """A test pattern, in which each word is computed from its offset.

    `kind` is SOLID, ADDRESS, WALKING or RANDOM, from `kernels`.
    """

    kind: int
    seed: int = 0
    mask: int = 0  # XORed into every word

    def __invert__(self) -> "Pattern":
        return replace(self, mask=self.mask ^ ALL_BITS)

    def fill(self, buffer: Buffer, offset: int = 0) -> None:
        """Write the pattern. `offset` is the buffer's place in the whole tested memory."""
        vectors = buffer.size // VECTOR_BYTES
        kernels.fill(blocks_for(buffer.device, vectors), buffer, vectors, *self.arguments(offset))

    def arguments(self, offset: int) -> tuple[int, int, int, int]:
        return offset // VECTOR_BYTES, self.kind, self.seed, self.mask

    def on_host(self, size: int, offset: int = 0) -> NDArray[np.uint64]:
        """Return the pattern's words as the CPU works them out."""
        vectors = np.arange(offset // VECTOR_BYTES, (offset + size) // VECTOR_BYTES, dtype="u8")
        halves = kernels.pattern_words(vectors, self.kind, *np.array([self.seed, self.mask], "u8"))
        return np.stack(halves, axis=1).ravel()


@dataclass(frozen=True)
class Counts:
    """The errors that an ErrorCounter has found. A round is one call of its `compare`."""

    wrong_words: int
    wrong_bits: int
    first_offset: int | None
    wrong_rounds: int

    @classmethod
    def of(cls, words: NDArray[np.uint64]) -> "Counts":
        first_word = int(words[kernels.FIRST_WORD])
        first_offset = None if first_word == ALL_BITS else 8 * first_word
        return cls(
            wrong_words=int(words[kernels.WRONG_WORDS]),
            wrong_bits=int(words[kernels.WRONG_BITS]),
            first_offset=first_offset,
            wrong_rounds=int(words[kernels.WRONG_ROUNDS]),
        )


class ErrorCounter:
    """Counts, on the card, the words that differ from a pattern or from a reference buffer.

    Comparisons are only queued. The host waits for them when it calls `take`.
    """

    def __init__(self, device: Device) -> None:
        self._empty = np.zeros(len(kernels.ERROR_COUNT_FIELDS), np.uint64)
        self._empty[kernels.FIRST_WORD] = ALL_BITS
        self._rounds = 0
        self.buffer = device.holding(self._empty)

    def verify(
        self,
        buffer: Buffer,
        pattern: Pattern,
        offset: int = 0,
        *,
        descend: bool = False,
        invert: bool = False,
    ) -> None:
        vectors = buffer.size // VECTOR_BYTES
        arguments = (vectors, *pattern.arguments(offset), int(descend), int(invert), self.buffer)
        kernels.verify(blocks_for(buffer.device, vectors), buffer, *arguments)

    def compare(self, buffer: Buffer, reference: Buffer) -> None:
        vectors = buffer.size // VECTOR_BYTES
        self._rounds += 1
        arguments = (reference, vectors, self._rounds, self.buffer)
        kernels.compare(blocks_for(buffer.device, vectors), buffer, *arguments)

    def take(self) -> Counts:
        """Wait for the queued comparisons, return their counts, and reset the counts to zero."""
        counts = Counts.of(self.buffer.read(np.uint64))
        self.buffer.write(self._empty)
        return counts
