"""Saved output of nvidia-smi and other tools, and kernel logs, read as if they were the machine.

The readers interpret a capture in these ways:
- Boots are told apart by the kernel's first line, the journal's marks, a bug report's headings,
  and commands such as `journalctl -b -1`.
- A failure of nvidia-smi gives a note, and no finding, if an answer follows it, or if a service
  logged it and the capture has a dump.
- A card in nvidia-smi's table is lost if its temperature and performance state both read ERR!.
- A pending channel or TPC repair counts as a pending row remap, and unrepairable memory as a
  failed one. A fabric that reports any trouble counts as not ready.
"""

from collections.abc import Iterable
from pathlib import Path

from .contents import Capture

__all__ = ["Capture", "read_captures"]


def read_captures(paths: Iterable[Path | str]) -> Capture:
    """Read the files as one machine. The readers are imported here, so a live run loads none."""
    from .gather import read_files

    return read_files(paths)
