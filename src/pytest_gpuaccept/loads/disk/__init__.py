"""The loads that write and verify a temporary file on a disk, and read NVMe drives' health."""

from msgspec import Struct


class WrongBlock(Struct, frozen=True):
    """The first wrong byte of a block that was read back, and its wrong bits."""

    offset: int  # in the file, of its first wrong byte
    bits: int


class DiskPass(Struct, frozen=True, kw_only=True):
    """The result of writing and reading back one test file.

    If `obstacle` or `error` is set, the test did not finish.
    """

    file_system: str = ""
    is_on_network: bool = False
    is_direct: bool = True  # else the cache was flushed and dropped between writing and reading
    planned_bytes: int = 0
    checked_bytes: int = 0
    write_mbps: float = 0.0
    read_mbps: float = 0.0
    wrong: tuple[WrongBlock, ...] = ()  # the first that each thread met
    obstacle: str = ""  # why this folder cannot be tested, which is no fault of its disk
    error: str = ""  # the disk's own failure to write or read
