"""Which cards have tensor cores."""

import re

# The TU116 and TU117 chips have capability 7.5, yet no tensor cores.
_WITHOUT = re.compile(r"GTX|\bMX ?\d|\bT\d{3,4}\b")


def has_tensor_cores(capability: tuple[int, int], name: str) -> bool:
    return capability >= (7, 0) and not _WITHOUT.search(name)
