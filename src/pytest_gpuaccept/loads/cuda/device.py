"""Wraps the CUDA driver API: a card's properties, memory, copies and events.

numba frees memory only at garbage collection, which a test of nearly all memory cannot wait for.
A Device's work goes to one stream, so it runs in the order in which it was queued.
"""

import ctypes
import functools
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike, NDArray

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.probes.system import system_path

from .failures import driver_error, install_advice
from .settings import cuda_settings

MIB = 1 << 20
GIB = 1 << 30
STREAM = 0
CUDA_MAJOR: int = driver.CUDA_VERSION // 1000


def call(function: str, *arguments: Any) -> Any:
    """Call the driver, and return its one or several outputs."""
    result, *outputs = getattr(driver, function)(*arguments)
    if result != driver.CUresult.CUDA_SUCCESS:
        raise driver_error(f"{function} gave {result.name} ({int(result)})", int(result))
    return outputs[0] if len(outputs) == 1 else outputs


def driver_version() -> tuple[int, int]:
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    return major, minor


@functools.cache
def device_count() -> int:
    """Initialise the CUDA driver, and return the number of cards that it sees.

    If numba did this, it would obscure the cause of an error.
    """
    os.environ.update(cuda_settings())
    major, minor = driver_version()
    if major < CUDA_MAJOR:
        mend = "Update the driver to 525 or newer."
        if major >= 12:
            mend = install_advice(major)
        raise SoftwareError(
            f"The driver supports CUDA {major}.{minor}, "
            f"but the installed libraries are for CUDA {CUDA_MAJOR}. {mend}"
        )
    call("cuInit", 0)
    return int(call("cuDeviceGetCount"))


@functools.cache
def _primary_context(ordinal: int) -> Any:
    """Return the card's primary context, which numba, cuBLAS and NCCL share. It is never freed."""
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))


class Device(ExitStack):
    """One open card. Its buffers, streams and events are freed when the `with` block ends.

    With `own_stream`, its work overlaps that of the card's default stream.
    """

    def __init__(self, ordinal: int = 0, *, own_stream: bool = False) -> None:
        super().__init__()
        device_count()
        self.handle = call("cuDeviceGet", ordinal)
        self.context = _primary_context(ordinal)
        self.sm_count = self.attribute("MULTIPROCESSOR_COUNT")
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.integrated = bool(self.attribute("INTEGRATED"))
        self.stream = STREAM
        if own_stream:
            stream = self.call("cuStreamCreate", int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self.callback(self._release, "cuStreamDestroy", stream)
            self.stream = int(stream)

    def attribute(self, name: str) -> int:
        code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", code, self.handle))

    def activate(self) -> None:
        call("cuCtxSetCurrent", self.context)

    def call(self, function: str, *arguments: Any) -> Any:
        self.activate()
        return call(function, *arguments)

    @property
    def name(self) -> str:
        padded: bytes = call("cuDeviceGetName", 256, self.handle)
        return padded.partition(b"\0")[0].decode(errors="replace")

    @property
    def uuid(self) -> str:
        return f"GPU-{uuid.UUID(bytes=bytes(call('cuDeviceGetUuid', self.handle).bytes))}"

    @property
    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    @property
    def total_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[1])

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def queue(self, function: str, *arguments: Any) -> None:
        """Call a function of the driver whose last argument is the stream."""
        self.call(function, *arguments, self.stream)

    def copy_in_order(self, function: str, *arguments: Any) -> None:
        """Call a blocking copy function of the driver, after the work queued on this stream."""
        if self.stream == STREAM:
            self.call(function, *arguments)
        else:
            self.queue(f"{function}Async", *arguments)
            self.queue("cuStreamSynchronize")

    def load_kernel(self, cubin: bytes, name: str) -> Any:
        """Load machine code that was compiled for this capability, and return one function."""
        no_options = (None, None, 0)
        library = self.call("cuLibraryLoadData", cubin, *no_options, *no_options)
        self.callback(self._release, "cuLibraryUnload", library)
        kernel = self.call("cuLibraryGetKernel", library, name.encode())
        return self.call("cuKernelGetFunction", kernel)

    def launch(self, function: Any, blocks: int, threads: int, *buffers: "Buffer") -> None:
        """Queue a launch of a loaded function whose parameters are all pointers."""
        addresses = tuple(buffer.address for buffer in buffers)
        parameters = (addresses, (ctypes.c_void_p,) * len(addresses))
        grid, block, shared_bytes = (blocks, 1, 1), (threads, 1, 1), 0
        self.call(
            "cuLaunchKernel", function, *grid, *block, shared_bytes, self.stream, parameters, 0
        )

    def allocate(self, size: int) -> "Buffer":
        address = self.call("cuMemAlloc", size)
        self.callback(self._release, "cuMemFree", address)
        return Buffer(self, int(address), size)

    def holding(self, values: NDArray[Any]) -> "Buffer":
        buffer = self.allocate(values.nbytes)
        buffer.write(values)
        return buffer

    def pinned_words(self, count: int) -> NDArray[np.uint64]:
        """Allocate page-locked host memory as 64-bit words. It is freed when the Device closes."""
        address = self.call("cuMemHostAlloc", 8 * count, 0)
        self.callback(self._release, "cuMemFreeHost", address)
        return np.ctypeslib.as_array((ctypes.c_uint64 * count).from_address(int(address)))

    def stopwatch(self) -> "Stopwatch":
        # A blocking event lets the core sleep while it waits, where the default would spin.
        blocking = int(driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
        events = [self.call("cuEventCreate", blocking) for _ in range(2)]
        for event in events:
            self.callback(self._release, "cuEventDestroy", event)
        return Stopwatch(self, *events)

    def _release(self, function: str, handle: Any) -> None:
        # After a fault every call fails, and those failures must not hide the first one.
        driver.cuCtxSetCurrent(self.context)
        driver.cuCtxSynchronize()
        getattr(driver, function)(handle)


@dataclass(frozen=True)
class Buffer:
    """A range of addresses in a card's memory. Sizes and offsets are in bytes."""

    device: Device
    address: int
    size: int

    def part(self, offset: int, size: int) -> "Buffer":
        """Return the part of `size` bytes from `offset`, cut short at the buffer's end."""
        return Buffer(self.device, self.address + offset, min(size, self.size - offset))

    def write(self, values: NDArray[Any]) -> None:
        """Fill the buffer with `values`, repeated or cut short as needed."""
        values = np.ascontiguousarray(values)
        filled = min(values.nbytes, self.size)
        self.device.copy_in_order("cuMemcpyHtoD", self.address, values.ctypes.data, filled)
        while filled < self.size:
            rest = self.part(filled, filled)
            self.device.queue("cuMemcpyDtoDAsync", rest.address, self.address, rest.size)
            filled += rest.size

    def read(self, dtype: DTypeLike) -> NDArray[Any]:
        """Copy the buffer to the host, after all queued work."""
        values = np.empty(self.size, np.uint8)
        self.device.copy_in_order("cuMemcpyDtoH", values.ctypes.data, self.address, self.size)
        return values.view(dtype)

    def poison(self) -> None:
        """Fill the buffer with 0xFF bytes, so that a result which is never written looks wrong.

        Those bytes are a NaN in every float format.
        """
        self.device.queue("cuMemsetD8Async", self.address, 0xFF, self.size)

    def queue_write(self, pinned: NDArray[Any]) -> None:
        self.device.queue("cuMemcpyHtoDAsync", self.address, pinned.ctypes.data, self.size)

    def queue_read(self, pinned: NDArray[Any]) -> None:
        self.device.queue("cuMemcpyDtoHAsync", pinned.ctypes.data, self.address, self.size)


@dataclass(frozen=True)
class Stopwatch:
    """Times queued work on the card, with a pair of CUDA events."""

    device: Device
    start: Any
    end: Any

    @contextmanager
    def running(self) -> Iterator[None]:
        self.device.queue("cuEventRecord", self.start)
        yield
        self.device.queue("cuEventRecord", self.end)

    def seconds(self) -> float:
        """Wait for the timed work to finish, and return how long it took."""
        self.device.call("cuEventSynchronize", self.end)
        milliseconds = float(call("cuEventElapsedTime", self.start, self.end))
        return max(milliseconds / 1e3, 1e-9)  # never 0, so that a speed can be worked out


def usable_bytes(device: Device) -> int:
    """Return how much of the card's memory a load may allocate.

    With unified memory that is half of what the host has available, since more can freeze it.

    There CUDA's free figure is the kernel's MemFree, which leaves out the page cache that an
    allocation reclaims (unslothai/unsloth#10705).
    """
    if device.integrated:
        return _available_host_bytes() // 2
    return device.free_bytes


def _available_host_bytes() -> int:
    (kib,) = re.findall(r"MemAvailable:\s*(\d+)", system_path("/proc/meminfo").read_text())
    return 1024 * int(kib)


def seconds_each(device: Device, queue: Callable[[], object], least_s: float = 0.1) -> float:
    """Return how long the card takes for the work of one call of `queue`.

    Ever larger batches are timed until one lasts `least_s`. The early ones warm the card up.
    """
    queue()  # the first call loads the library's code
    device.synchronize()
    watch, count = device.stopwatch(), 1
    while True:
        began = time.monotonic()
        with watch.running():
            for _ in range(count):
                queue()
        seconds = watch.seconds()
        if time.monotonic() - began >= least_s:
            return seconds / count
        count *= 2
