"""C library calls for the host's memory and disk tests. They release the GIL and need no numpy."""

import ctypes
import mmap
from functools import cache


@cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    library.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    library.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    return library


def page_aligned(size_bytes: int) -> tuple[mmap.mmap, int]:
    """Allocate private, page-aligned memory, and return it with its address."""
    memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    return memory, ctypes.addressof(ctypes.c_char.from_buffer(memory))


def first_difference(found: bytes, expected: bytes) -> tuple[int, int] | None:
    """Return the offset of the first byte that differs and its wrong bits, or None if none does."""
    pairs = enumerate(zip(found, expected, strict=True))
    return next(((offset, x ^ y) for offset, (x, y) in pairs if x != y), None)
