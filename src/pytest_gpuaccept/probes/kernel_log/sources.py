"""Reads this boot's kernel messages from /dev/kmsg, journalctl or dmesg.

Each reader raises OSError if this user may not use it.
"""

import os
import stat
import subprocess
import time
from contextlib import suppress

from pytest_gpuaccept.probes.system import is_simulation, system_path
from pytest_gpuaccept.record.reading import Absent

_TIMEOUT_S = 5
_JOURNAL = ("journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-iso")
_CURSOR = "-- cursor: "


class _Lines:
    """Reads the whole lines that a descriptor holds now, without waiting for more."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._unfinished = b""

    def read(self) -> str:
        pieces = [self._unfinished]
        deadline = time.monotonic() + _TIMEOUT_S
        while time.monotonic() < deadline:
            try:
                pieces.append(os.read(self._descriptor, 2**16))
            except BrokenPipeError:  # the kernel has overwritten the record that was next
                continue
            except BlockingIOError:
                break
            if not pieces[-1]:
                break
        whole, _, self._unfinished = b"".join(pieces).rpartition(b"\n")
        return whole.decode(errors="replace")


class Kmsg(_Lines):
    """Reads the kernel's messages from /dev/kmsg."""

    def __init__(self) -> None:
        path = system_path("/dev/kmsg")
        status = path.stat()
        # Containers link the name to /dev/console or /dev/null, which would read as a clean log.
        genuine = stat.S_ISCHR(status.st_mode) and status.st_rdev == os.makedev(1, 11)
        if is_simulation():
            genuine = stat.S_ISREG(status.st_mode)
        if not genuine:
            raise OSError("/dev/kmsg is not this machine's log")
        super().__init__(os.open(path, os.O_RDONLY))

    def close(self) -> None:
        os.close(self._descriptor)


class SystemdJournal(_Lines):
    """Follows journalctl. Ubuntu closes /dev/kmsg to users, but the adm group may read this."""

    def __init__(self) -> None:
        self._backlog, found, cursor = _output(*_JOURNAL, "--show-cursor").rpartition(_CURSOR)
        if not found or not self._backlog.strip():
            raise OSError("the journal shows no kernel messages")
        # One follower costs far less than a journalctl each second, and ends with its pipe.
        self._follower = subprocess.Popen(
            [*_JOURNAL, "--follow", "--no-tail", f"--after-cursor={cursor.strip()}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's hang-up
        )
        assert self._follower.stdout
        self._pipe = self._follower.stdout
        super().__init__(self._pipe.fileno())

    def read(self) -> str:
        ended = self._follower.poll() is not None
        text, self._backlog = self._backlog + super().read(), ""
        if ended and not text:
            raise OSError("journalctl has stopped")
        return text

    def close(self) -> None:
        self._follower.kill()
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._follower.wait(_TIMEOUT_S)


class Dmesg:
    """Polls dmesg. Where there is no /dev/kmsg, the syslog system call may still be allowed."""

    def __init__(self) -> None:
        self._last_line = ""
        text = _output("dmesg")
        if not text.strip() or "Starting gVisor" in text:  # that sandbox makes its log up
            raise OSError("dmesg shows no kernel messages")

    def read(self) -> str:
        text = _output("dmesg").rstrip()
        news = text
        if self._last_line:
            news = text.rpartition(self._last_line)[2]
        self._last_line = text.rpartition("\n")[2]
        return news

    def close(self) -> None:
        """Do nothing: each read runs dmesg anew, so nothing stays open."""


Source = Kmsg | SystemdJournal | Dmesg  # `read` gives the whole lines that are new


def open_log() -> Source | Absent:
    """Open the kernel log through the first of /dev/kmsg, journalctl and dmesg that works.

    Return Absent if none does. A simulation tries only its own /dev/kmsg.
    """
    sources: list[type[Source]] = [Kmsg]
    if not is_simulation():
        sources += [SystemdJournal, Dmesg]
    for source in sources:
        with suppress(OSError):
            return source()
    return Absent("denied", "this user or container may not read the kernel log")


def _output(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True
        )
    except subprocess.SubprocessError as error:
        raise OSError(f"{command[0]} failed") from error
    return done.stdout.decode(errors="replace")
