"""ResNet-50's default batch for a card. The load and its floors must agree on it."""

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import known_or

# The published results behind the floors used about this many fp16 images a GiB, half in fp32.
_IMAGES_PER_GIB = 12
_LARGEST_BATCH = 512  # more is no faster, and takes cuDNN longer to tune
_UNIFIED_MEMORY_MIB = 12 * 1024  # a card that reports no memory shares the host's


def default_batch(card: Card, precision: str) -> int:
    gib = round(known_or(card.vram_mib, _UNIFIED_MEMORY_MIB) / 1024)
    batch = min(max(gib * _IMAGES_PER_GIB // 32 * 32, 16), _LARGEST_BATCH)
    if precision == "fp16":
        return batch
    return batch // 2
