"""The errors for a file that cannot be read as a capture. Each message follows the file's name."""

MAX_BYTES = 64 * 2**20  # of all that is held in memory: not of a series, or of gpu-burn's log
MOST_LINES = 2_000_000  # more than a kernel log of MAX_BYTES has
MOST_CARDS = 4096


class Unreadable(Exception):
    """Raised for a file that cannot be read as a capture. `remedy` says how to make one."""

    remedy = "Save a capture with: nvidia-smi -q -x > gpus.xml, or: sudo dmesg > kernel.log"


class BadSeries(Unreadable):
    """Raised for a telemetry log that cannot be used. `command` would make a good one."""

    def __init__(self, reason: str, command: str) -> None:
        super().__init__(reason)
        self.remedy = f"Make a log with: {command}"


class CutOff(Unreadable):
    """Raised for output that is incomplete. `sign` says what shows that."""

    def __init__(self, sign: str) -> None:
        super().__init__(f"is cut off: {sign}")


def refuse_over(most: int, count: int, things: str) -> None:
    """Refuse a count over its limit. Call it before the work, so that a refusal is quick."""
    if count > most:
        raise Unreadable(f"is too large: the limit is {most:,} {things}")
