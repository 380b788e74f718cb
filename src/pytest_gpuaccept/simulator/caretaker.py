"""The simulator's background process, which logs Xids on time and removes the state folder.

`gpuaccept simulate` replaces itself with the user's command, so that signals and the exit code need
no passing on, and so cannot clear up afterwards. The caretaker keeps the command's output open
until it has removed the folder: whoever reads that output to its end finds nothing left.
"""

import ctypes
import os
import shutil
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE

from .blueprint import Xid

_POLL_S, _XID_POLL_S = 0.1, 0.02


def start_caretaker(folder: Path, machine_library: Path, xids: Sequence[Xid]) -> None:
    """Start the background process that logs Xids on time and later removes the state folder.

    Return once it has logged the Xids that are scheduled for the machine's start.
    """
    command_pid = os.getpid()

    def detach() -> None:
        os.setsid()  # a signal to the command's whole group must not end it
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        os.environ[SIMULATION_VARIABLE] = str(folder)
        machine = ctypes.CDLL(str(machine_library))
        machine.machine_open.restype = machine.machine_is_due.restype = ctypes.c_bool
        if not machine.machine_open():
            raise RuntimeError("the simulator's libraries cannot map the simulated machine's state")
        waiting = _raise_due(machine, xids)
        # A second fork, so that the command has no child that it did not start.
        _fork(lambda: _watch(command_pid, folder, machine, waiting))

    if os.waitpid(_fork(detach), 0)[1]:
        raise RuntimeError("the simulator's caretaker did not start")


def _fork(work: Callable[[], None]) -> int:
    pid = os.fork()
    if pid:
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _raise_due(machine: ctypes.CDLL, xids: Sequence[Xid]) -> Sequence[Xid]:
    """Log the Xids whose scheduled time has come, and return those that are still to come."""
    while xids and machine.machine_is_due(ctypes.c_double(xids[0].at_s)):
        machine.machine_raise_xid(xids[0].gpu, xids[0].code, xids[0].text.encode())
        xids = xids[1:]
    return xids


def _watch(command_pid: int, folder: Path, machine: ctypes.CDLL, xids: Sequence[Xid]) -> None:
    os.closerange(0, 1)  # the command alone reads its input, which may be closed already
    while _is_running(command_pid):
        xids = _raise_due(machine, xids)
        pause_s = _XID_POLL_S if xids else _POLL_S
        time.sleep(pause_s)
    shutil.rmtree(folder, ignore_errors=True)


def _is_running(pid: int) -> bool:
    """Whether the process is alive. It reads /proc, since some kernels lack pidfd_open."""
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return False
    return status.rpartition(b")")[2].split()[0] not in (b"Z", b"X")
