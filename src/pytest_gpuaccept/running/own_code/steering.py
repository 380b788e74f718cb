"""Makes CUDA code that a test runs in pytest's own process use the test's card.

Until CUDA has started there, the card is put first in CUDA_VISIBLE_DEVICES. After that its primary
context is made current, which numba, PyTorch and CuPy all follow. Code can still name another
device, so the other cards are watched too.
"""

import os
import sys
import threading
from contextlib import ExitStack, suppress
from functools import cache, partial

from pytest_gpuaccept.probes.nvml.compute_mode import read_is_exclusive
from pytest_gpuaccept.probes.visibility import VARIABLE
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.workers import Workers

from .allocations import AllocationWatch
from .driver import DriverError, Handle, StartedCuda

_NAMES_A_DEVICE = (
    'Its code, or a fixture that it shares with other cards, names a device, as "cuda:0" and '
    'select_device(0) do. Use the current one ("cuda"), or ask for the `machine` fixture to use '
    "several cards"
)
_OPEN_EVERY_CARD = ("tensorflow", "jax")


class Steering:
    """Directs CUDA calls in pytest's process to one test's card, from `begin` until `end`."""

    def __init__(self, rig: Rig, workers: Workers) -> None:
        self._rig, self._workers = rig, workers
        self._dut: Dut | None = None
        self._obstacle = ""  # why the test's card could not be made current
        self._retained: dict[Dut, Handle] = {}
        self._had_context: set[int] = set()
        self._allocations = AllocationWatch()
        self._undo = ExitStack()

    def begin(self, dut: Dut) -> None:
        self.end()
        self._dut, self._obstacle, self._had_context = dut, "", set()
        cuda = StartedCuda.find()
        if cuda is None:
            self._put_first(dut, self._ids_beside(dut))
        else:
            self._put_first(dut, [f"GPU-{x}" for x in cuda.uuids() if x != _uuid(dut)])
            self._switch(cuda, dut)
            self._had_context = _devices_in_use(cuda)
        self._allocations = self._undo.enter_context(AllocationWatch())

    def hide_unselected(self) -> None:
        """Limit CUDA_VISIBLE_DEVICES to the selected cards, for a test of the whole machine.

        The variable is left alone if CUDA has already started in this process.
        """
        self.end()
        selected = self._rig.answering
        if selected and StartedCuda.find() is None:
            self._put_first(selected[0], self._ids_beside(selected[0]))

    def end(self) -> None:
        self._undo.close()
        if self._dut is not None:
            self.make_room(self._dut)
        self._dut = None

    def strayed(self, *, may_share: bool) -> str:
        """Return a message if the test has used a card other than its own; else "".

        With `may_share`, using other cards is wrong only if its own card was not used at all.
        """
        dut, cuda = self._dut, StartedCuda.find()
        if dut is None or cuda is None:
            return ""
        used = self._allocations.devices()
        if may_share and (not used or _device_of(cuda, dut) in used):
            return ""
        with suppress(DriverError):  # after a fault in a kernel, every call gives that fault
            current = cuda.current_device()
            if current is not None:
                used.add(current)
        if not any(name in sys.modules for name in _OPEN_EVERY_CARD):
            used |= _devices_in_use(cuda) - self._had_context
        uuids = cuda.uuids()
        others = [self._name(uuids[x]) for x in sorted(used) if uuids[x] != _uuid(dut)]
        if not others:
            return ""
        why = self._obstacle or _NAMES_A_DEVICE
        return f"This test is for GPU {dut.index}, but it used {' and '.join(others)}. {why}."

    def holds(self, dut: Dut) -> bool:
        """Say whether pytest's process has a context on the card."""
        cuda = StartedCuda.find()
        if cuda is None:
            return False
        device = _device_of(cuda, dut)
        return device is not None and cuda.has_context(device)

    def make_room(self, dut: Dut) -> None:
        """Release pytest's CUDA context on a card in exclusive mode, so that a worker can open it.

        The context survives if the test's own code has retained it too.
        """
        if dut not in self._retained or not is_exclusive(dut):
            return
        context, cuda = self._retained.pop(dut), StartedCuda.find()
        assert cuda is not None
        device = cuda.uuids().index(_uuid(dut))
        with suppress(DriverError):
            cuda.release(device)
            if not cuda.has_context(device) and cuda.current_context() == context:
                cuda.make_current(None)
                self._obstacle = (
                    "The test's card is in exclusive mode, and was handed to its worker process"
                )

    def _ids_beside(self, dut: Dut) -> list[str]:
        """Return the CUDA ids of the selected cards that answer, other than `dut`.

        MIG instances are left out, because a process that is shown one sees no other device.
        """
        ids = (x.cuda_id for x in self._rig.answering if x is not dut)
        return [x for x in ids if x and not x.startswith("MIG-")]

    def _put_first(self, dut: Dut, others: list[str]) -> None:
        """Put the card first in CUDA_VISIBLE_DEVICES, which the test's subprocesses inherit."""
        if dut.cuda_id is None:
            return
        before, had_started = os.environ.get(VARIABLE), StartedCuda.find() is not None

        def restore() -> None:
            if not had_started and StartedCuda.find() is not None:
                return  # it now says how CUDA numbers the cards here, and PyTorch reads it again
            os.environ.pop(VARIABLE, None)
            if before is not None:
                os.environ[VARIABLE] = before

        os.environ[VARIABLE] = ",".join([dut.cuda_id, *others])
        self._undo.callback(restore)

    def _switch(self, cuda: StartedCuda, dut: Dut) -> None:
        """Make the card's primary context current, in this thread and in new ones.

        If the card cannot be opened, no context is made current, and `strayed` later reports any
        use of another card. No context is created for device 0, since CUDA uses that device by
        default.
        """
        context = None
        try:
            self._undo.callback(_restore, cuda, cuda.current_context())
            context = self._context_of(cuda, dut)
            cuda.make_current(context)
            if context is not None:
                _tell_pytorch(cuda.uuids().index(_uuid(dut)))
        except RuntimeError as error:
            self._obstacle = f"The test's card could not be opened in pytest's process: {error}"
            _restore(cuda, None)
        if context is not None and threading.getprofile() is None:
            threading.setprofile(partial(_begin_thread, cuda, context))
            self._undo.callback(threading.setprofile, None)

    def _context_of(self, cuda: StartedCuda, dut: Dut) -> Handle:
        device = _device_of(cuda, dut)
        if device is None:
            self._obstacle = "CUDA was started in pytest's process without that card: use gpu.run"
            return None
        if not cuda.has_context(device):
            if device == 0:
                return None  # code with no current context goes there by itself
            self._retained.pop(dut, None)  # the test's code has reset it
            self._rig.claim(dut)
            if dut.set_aside:
                self._obstacle = f"Its card gets no load: {dut.set_aside}"
                return None
            if is_exclusive(dut):
                self._workers.release([dut])
        if dut not in self._retained:
            self._retained[dut] = cuda.retain(device)
        return self._retained[dut]

    def _name(self, uuid: str) -> str:
        for dut in self._rig.present:
            if uuid in (_uuid(dut), str(dut.card.uuid).removeprefix("GPU-")):
                return f"GPU {dut.index}"
        return f"GPU-{uuid}"


@cache
def is_exclusive(dut: Dut) -> bool:
    """Say whether the card admits only one process at a time."""
    return dut.reader is not None and known_or(dut.reader.ask(read_is_exclusive), False)


def _uuid(dut: Dut) -> str:
    return (dut.cuda_id or "")[len("GPU-") :]


def _device_of(cuda: StartedCuda, dut: Dut) -> int | None:
    uuids = cuda.uuids()
    if _uuid(dut) not in uuids:
        return None
    return uuids.index(_uuid(dut))


def _devices_in_use(cuda: StartedCuda) -> set[int]:
    return {device for device in range(len(cuda.uuids())) if cuda.has_context(device)}


def _restore(cuda: StartedCuda, context: Handle) -> None:
    with suppress(DriverError):
        cuda.make_current(context)


def _tell_pytorch(device: int) -> None:
    """Set PyTorch's current device, if PyTorch has started CUDA.

    PyTorch usually follows the current context. But once it has been set to a device that has no
    context yet, it stays with that device until told otherwise.
    """
    module = sys.modules.get("torch.cuda")
    if module and module.is_initialized() and module.current_device() != device:
        module.set_device(device)


def _begin_thread(cuda: StartedCuda, context: Handle, *event: object) -> None:
    """Make the test's context current in a new thread.

    This is installed as a profile hook, since that is the first thing that a new thread runs.
    """
    sys.setprofile(None)
    _restore(cuda, context)
