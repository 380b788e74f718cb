"""Runs a test's body in a fresh process under `gpuaccept simulate`, and wraps the driver for it."""

import atexit
import ctypes
import functools
import inspect
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver, nvjitlink

MIB = 1 << 20
DEADLINE_S = 300
PTX_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"


def simulated(*options, **environment):
    """The test runs on a machine with these options. Its parameters must be plain data."""

    def decorate(test):
        @functools.wraps(test)
        def run_there(**parameters):
            machine = _machine(options)
            request = [inspect.getfile(test), test.__name__, parameters, environment]
            print(json.dumps(request), file=machine.stdin, flush=True)
            status, output = json.loads(machine.stdout.readline())
            if status:
                pytest.fail(f"status {status}\n{output}", pytrace=False)

        return run_there

    return decorate


@functools.cache
def _machine(options):
    simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", *options]
    machine = subprocess.Popen(
        [*simulate, "--", sys.executable, __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    atexit.register(machine.communicate)
    return machine


def _serve():
    """Imports once and forks for each test. CUDA itself is started only in the children."""
    sys.path[0] = str(Path(__file__).parents[1])
    load = functools.cache(runpy.run_path)
    for line in sys.stdin:
        path, name, parameters, environment = json.loads(line)
        test = functools.partial(inspect.unwrap(load(path)[name]), **parameters)
        print(json.dumps(in_child(test, environment)), flush=True)


def in_child(function, environment=()):
    """The exit status and the output of a forked process that calls the function."""
    with tempfile.TemporaryFile("w+") as output:
        if (child := os.fork()) == 0:
            for stream in (1, 2):
                os.dup2(output.fileno(), stream)
            os.environ.update(environment)
            signal.alarm(DEADLINE_S)
            os._exit(_status_of(function))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return status, output.read()


def _status_of(function):
    try:
        function()
    except BaseException as error:
        report = traceback.TracebackException.from_exception(error, limit=-3, capture_locals=True)
        print(*report.format(), file=sys.stderr, flush=True)
        return 1
    return 0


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


if __name__ == "__main__":
    _serve()
