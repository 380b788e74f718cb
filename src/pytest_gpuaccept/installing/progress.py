"""One line that shows how far uv's downloads are, worked out from its log."""

import re
from pathlib import Path

_BAR_WIDTH = 30
_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def received_bytes() -> int:
    """Return what the busiest network interface has received since boot; 0 where it is hidden."""
    try:
        table = Path("/proc/net/dev").read_text()
    except OSError:
        return 0
    return max(map(int, re.findall(r":\s*(\d+)", table)), default=0)


def download_sizes(log: str) -> dict[str, float]:
    """Return the bytes of each download that uv's log names, which is each one over 1 MiB."""
    started = re.findall(r"Downloading (\S+) \(([\d.]+)([KMG]iB)\)", log)
    return {name: float(number) * _BYTES[unit] for name, number, unit in started}


def progress_line(log: str, received: int, elapsed_s: float) -> str:
    """Return the progress bar's text, from uv's log and the bytes `received` since uv started.

    uv logs only the start and end of each large download, which can take minutes. In between, the
    network interface's byte count moves the bar.
    """
    sizes = download_sizes(log)
    finished = set(re.findall(r"Downloaded (\S+)", log))
    total = sum(sizes.values())
    done = max(sum(size for name, size in sizes.items() if name in finished), min(received, total))
    if re.search(r"^(Prepared|Installed) \d", log, re.M):
        share, doing = 1.0, "installing"
    elif total:
        share, doing = done / total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
    else:
        share, doing = 0.0, "finding the packages"
    bar = "#" * int(share * _BAR_WIDTH)
    return f"[{bar:-<{_BAR_WIDTH}}] {doing}, {elapsed_s:.0f} s"
