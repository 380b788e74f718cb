"""Calls a function in a new process on a new simulated machine, as a worker would be called.

One server under `gpuaccept simulate` imports numba and forks for each call. It never starts CUDA.
"""

import atexit
import ctypes
import functools
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import cloudpickle
from support.simulated_machine import blueprint_of

from pytest_gpuaccept.loads.job import KERNELS
from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE
from pytest_gpuaccept.simulator.drivers import nvml_library
from pytest_gpuaccept.simulator.launch import fill_state_folder

DEADLINE_S = 300


def simulate(*options):
    return [sys.executable, "-m", "pytest_gpuaccept", "simulate", *options, "--"]


def on_simulator(function, *options, overlay=None, fresh=False):
    """`function` is nested or a lambda, so that it travels by value. Its error is raised here.

    With `fresh`, it runs under a `gpuaccept simulate` of its own, where numba is not yet imported.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "call").write_bytes(cloudpickle.dumps(function))
        if fresh:
            options += (f"--overlay={overlay}",) if overlay else ()
            subprocess.run(_command(options, f"_call({name!r})"), check=True)
        else:
            pickle.dump((name, options, overlay), _server().stdin)
            _server().stdin.flush()
            status, output = pickle.load(_server().stdout)
            print(output)
            assert status == 0
        outcome = pickle.loads((folder / "outcome").read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def in_child(function, environment=()):
    """Return the exit status and the output of a forked process that calls the function."""
    with tempfile.TemporaryFile("w+") as output:
        if (child := os.fork()) == 0:
            for stream in (1, 2):
                os.dup2(output.fileno(), stream)
            os.environ.update(environment)
            signal.alarm(DEADLINE_S)
            try:
                function()
            except BaseException as error:
                _print_error(error)
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        return status, output.read()


def _command(options, call):
    tests = str(Path(__file__).parents[1])
    script = f"import sys; sys.path[0] = {tests!r}; import {__name__} as x; x.{call}"
    return [*simulate(*options), sys.executable, "-c", script]


@functools.cache
def _server():
    server = subprocess.Popen(
        _command((), "_serve()"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(server.communicate)
    return server


def _serve():
    import pytest  # noqa: F401  (most calls need it)

    KERNELS.warm_up()
    gc.freeze()
    while sys.stdin.buffer.peek():
        call = functools.partial(_call_on_new_machine, *pickle.load(sys.stdin.buffer))
        pickle.dump(in_child(call), sys.stdout.buffer)
        sys.stdout.flush()


def _call_on_new_machine(folder, options, overlay):
    blueprint = blueprint_of(options)
    assert not blueprint.xids(), "only a fresh machine logs them"
    ctypes.CDLL(str(nvml_library(blueprint.branch)))  # pynvml asks by this library's name
    os.environ[SIMULATION_VARIABLE] = folder
    fill_state_folder(Path(folder), blueprint, [], overlay)
    _call(folder)


def _call(folder):
    try:
        outcome = pickle.loads(Path(folder, "call").read_bytes())()
    except Exception as error:
        _print_error(outcome := error)
    Path(folder, "outcome").write_bytes(pickle.dumps(outcome))


def _print_error(error):
    report = traceback.TracebackException.from_exception(error, limit=-3, capture_locals=True)
    print(*report.format(), file=sys.stderr, flush=True)
