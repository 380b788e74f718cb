"""Runs a test's body in a new process on a simulated machine, and wraps the driver for it."""

import ctypes
import functools
import inspect
import os
import runpy

import numpy as np
from cuda.bindings import driver, nvjitlink
from support.simulated_loads import on_simulator

MIB = 1 << 20
PTX_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"


def simulated(*options, **environment):
    """The test runs on a machine with these options."""

    def decorate(test):
        path, name = inspect.getfile(test), test.__name__

        @functools.wraps(test)
        def run_there(**parameters):
            def body():
                os.environ.update(environment)
                inspect.unwrap(runpy.run_path(path)[name])(**parameters)

            on_simulator(body, *options)

        return run_there

    return decorate


def result(function, *arguments):
    return int(getattr(driver, function)(*arguments)[0])


def call(function, *arguments):
    status, *outputs = getattr(driver, function)(*arguments)
    assert int(status) == 0, f"{function} gave {status!r}"
    return outputs[0] if len(outputs) == 1 else outputs


def use_card(ordinal=0):
    call("cuInit", 0)
    context = call("cuDevicePrimaryCtxRetain", ordinal)
    call("cuCtxSetCurrent", context)
    return context


def allocate(size):
    return int(call("cuMemAlloc", size))


def upload(values):
    address = allocate(values.nbytes)
    call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)
    return address


def download(address, count, dtype=np.uint8):
    values = np.empty(count, dtype)
    call("cuMemcpyDtoH", values.ctypes.data, address, values.nbytes)
    return values


def pinned(size):
    address = int(call("cuMemHostAlloc", size, 0))
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def modelled_seconds(work):
    start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
    call("cuEventRecord", start, 0)
    work()
    call("cuEventRecord", end, 0)
    call("cuEventSynchronize", end)
    return call("cuEventElapsedTime", start, end) / 1e3


def link(ptx, architecture=80):
    """A cubin from NVIDIA's own linker, which refuses PTX that is not valid."""
    linker = nvjitlink.create(1, [f"-arch=sm_{architecture}"])
    text = (PTX_HEADER + ptx).encode() + b"\0"
    nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "test")
    nvjitlink.complete(linker)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
    nvjitlink.get_linked_cubin(linker, cubin)
    return bytes(cubin)


def load_kernel(ptx, name, architecture=80):
    library = call("cuLibraryLoadData", link(ptx, architecture), [], [], 0, [], [], 0)
    return call("cuLibraryGetKernel", library, name.encode())


def launch(kernel, *arguments, blocks=1, threads=1, stream=0):
    """The result of queuing a kernel whose parameters all have 64 bits."""
    values = np.array(arguments, np.uint64)
    pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
    shape = (blocks, 1, 1, threads, 1, 1)
    queued = result("cuLaunchKernel", kernel, *shape, 0, stream, pointers.ctypes.data, 0)
    values[:] = 0  # a driver that had not copied them would now be caught
    return queued
