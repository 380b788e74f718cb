"""The kernel's one-value files. Any of them may be missing or unreadable."""

import re
from pathlib import Path


def read_value(path: Path) -> str:
    """The file's text without its line end, or "" where it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def read_integer(path: Path, base: int = 10) -> int | None:
    try:
        return int(read_value(path), base)
    except ValueError:
        return None


def entries(folder: Path) -> list[Path]:
    """List a folder in order of name, or return [] if it cannot be read."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def cpu_list(text: str) -> tuple[int, ...]:
    """Parse the kernel's notation for a set of CPUs, such as 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return tuple(cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1))
