"""Calls the CUDA driver in a process where a user's code has already initialised it."""

import ctypes
import os
import uuid
from collections.abc import Callable
from typing import Any

Handle = int | None  # of a context or an event


class DriverError(RuntimeError):
    """A call to the CUDA driver failed."""


class StartedCuda:
    """The CUDA driver's API through ctypes, in a process that has already initialised it."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    @classmethod
    def find(cls) -> "StartedCuda | None":
        """Return the CUDA driver if this process has already initialised it; else None."""
        try:
            library = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        except OSError:
            return None
        if library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 0:
            return None
        return cls(library)

    def call(self, name: str, *arguments: object) -> None:
        code = getattr(self._library, name)(*arguments)
        if code != 0:
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, ctypes.byref(text))
            raise DriverError(f"{name} gave {(text.value or b'error').decode()} ({code})")

    def ask(self, name: str, kind: Callable[[], Any], *arguments: object) -> Any:
        """Call a driver function whose first parameter is an output, and return that output."""
        answer = kind()
        self.call(name, ctypes.byref(answer), *arguments)
        return answer.value

    @property
    def version(self) -> int:
        return int(self.ask("cuDriverGetVersion", ctypes.c_int))

    def uuids(self) -> list[str]:
        """List the UUIDs of this process's devices, in CUDA's order, without "GPU-" or "MIG-"."""
        found = []
        for device in range(self.ask("cuDeviceGetCount", ctypes.c_int)):
            raw = (ctypes.c_ubyte * 16)()
            self.call("cuDeviceGetUuid_v2", raw, device)
            found.append(str(uuid.UUID(bytes=bytes(raw))))
        return found

    def has_context(self, device: int) -> bool:
        flags, active = ctypes.c_uint(), ctypes.c_int()
        self.call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    def retain(self, device: int) -> Handle:
        """Return the device's primary context, and make it if there is none."""
        context: Handle = self.ask("cuDevicePrimaryCtxRetain", ctypes.c_void_p, device)
        return context

    def release(self, device: int) -> None:
        self.call("cuDevicePrimaryCtxRelease_v2", device)

    def current_context(self) -> Handle:
        context: Handle = self.ask("cuCtxGetCurrent", ctypes.c_void_p)
        return context

    def current_device(self) -> int | None:
        if self.current_context() is None:
            return None
        return int(self.ask("cuCtxGetDevice", ctypes.c_int))

    def make_current(self, context: Handle) -> None:
        self.call("cuCtxSetCurrent", ctypes.c_void_p(context))
