"""Two steps of `hardware-check`: record the driver's replies, and compare the simulator's.

Errors count as replies. Run as a module, this prints a recording of the first card.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.nvml.library import bindings

from .steps import StepCheck, StepInput, holds, not_measured

RECORDING_NAME = "replies.json"
# NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, TIMEOUT, FUNCTION_NOT_FOUND, ARGUMENT_VERSION_MISMATCH:
# with these and success, the answer to a proper query depends on the card, driver or user.
_VARIES = {0, 3, 4, 6, 10, 13, 25}


class Reply(Struct, frozen=True, omit_defaults=True):
    code: int
    type: str = ""
    value: str = ""


class Recording(Struct, frozen=True):
    """The driver's replies to our usual NVML calls (`queries`) and to invalid calls (`misuses`).

    The invalid calls go to NVML and, where they are installed, to CUDA and cuBLAS.
    """

    queries: dict[str, Reply]
    misuses: dict[str, Reply]


def recording(given: StepInput) -> StepCheck:
    """Record the driver's replies to proper and to invalid calls, and save them."""
    replies = record(given.cards[0].index)
    (given.folder / RECORDING_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(replies)))
    seen = f"{len(replies.queries)} queries and {len(replies.misuses)} misuses in {RECORDING_NAME}"
    seen = f"driver {nvml.read_driver().version}: {seen}"
    return holds(any(reply.code == 0 for reply in replies.queries.values()), seen)


def simulator_replies(given: StepInput) -> StepCheck:
    path = given.folder / RECORDING_NAME
    if not path.exists():
        return not_measured("there is no recording")
    return compare_with_simulator(msgspec.json.decode(path.read_bytes(), type=Recording))


def compare_with_simulator(recorded: Recording) -> StepCheck:
    """Make the recorded calls on the simulator, and compare its return codes and types.

    They must be those that the driver gave. Values are not compared.
    """
    simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", "--gpus=1", "--"]
    command = [*simulate, sys.executable, "-m", __spec__.name]
    environment = {name: x for name, x in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    if done.returncode:
        why = done.stderr.strip().rpartition("\n")[2]
        return not_measured(f"the simulator cannot run here: {why}")
    simulated = msgspec.json.decode(done.stdout.splitlines()[-1], type=Recording)
    shared = [name for name in recorded.misuses if name in simulated.misuses]
    shared += [name for name in recorded.queries if name in simulated.queries]
    found = differences(recorded, simulated)
    return holds(bool(shared) and not found, "; ".join([f"{len(shared)} replies compared", *found]))


def differences(recorded: Recording, simulated: Recording) -> list[str]:
    """List the calls to which the driver and the simulator gave different codes or types.

    Values are not compared, since they differ from card to card. Nor is the code of a valid query,
    if the driver's is one that depends on the card, the driver or the user.
    """
    found = []
    for name, real in (recorded.misuses | recorded.queries).items():
        ours = (simulated.misuses | simulated.queries).get(name)
        if ours is None:
            continue
        may_vary = name in recorded.queries and real.code in _VARIES
        if real.code != ours.code and not may_vary:
            found.append(f"{name}: the driver gives {real.code}, the simulator {ours.code}")
        elif real.code == ours.code and real.type != ours.type:
            found.append(f"{name}: the driver gives {real.type}, the simulator {ours.type}")
    return found


def record(index: int) -> Recording:
    """Record a card's replies. Call it in a new process: some calls must precede the first init."""
    misuses = {"NVML: count before init": _nvml_reply(bindings().nvmlDeviceGetCount)}
    queries = _queries(index)
    misuses |= _nvml_misuses(index)
    with suppress(ImportError):  # the base install has NVML alone
        from .cuda_misuses import cuda_misuses

        misuses |= {name: Reply(code) for name, code in cuda_misuses()}
    return Recording(queries, misuses)


def _nvml_reply(function: Callable[..., Any], *arguments: Any) -> Reply:
    try:
        return _described(function(*arguments))
    except bindings().NVMLError as error:
        return Reply(error.value)


def _described(value: Any) -> Reply:
    if hasattr(value, "_length_") and hasattr(value[0], "nvmlReturn"):
        shown = [(x.fieldId, x.nvmlReturn, x.valueType, x.value.ullVal) for x in value]
    else:
        shown = value
    with suppress(Exception):  # pynvml cannot print every structure of its own
        return Reply(0, type(value).__name__, str(shown)[:2000])
    return Reply(0, type(value).__name__)


def _queries(index: int) -> dict[str, Reply]:
    """Run the probes, and return NVML's reply to each call that they made."""
    pynvml, replies = bindings(), {}

    def listening(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            key = f"{name}({', '.join(str(x) for x in arguments if isinstance(x, int | list))})"
            try:
                result = function(*arguments, **options)
            except pynvml.NVMLError as error:
                replies[key] = Reply(error.value)
                raise
            replies[key] = _described(result)
            return result

        return call

    prefixes = ("nvmlDeviceGet", "nvmlDeviceValidate", "nvmlDeviceRegister", "nvmlSystemGet")
    originals = {name: x for name, x in vars(pynvml).items() if name.startswith(prefixes)}
    vars(pynvml).update({name: listening(name, x) for name, x in originals.items()})
    try:
        nvml.read_driver()
        for probe in (nvml.read_card, nvml.read_state, nvml.watch_xids, nvml.read_pulse):
            probe(index)
    finally:
        vars(pynvml).update(originals)
    return replies


def _nvml_misuses(index: int) -> dict[str, Reply]:
    pynvml = bindings()
    card = pynvml.nvmlDeviceGetHandleByIndex(index)
    cases: dict[str, tuple[Any, ...]] = {
        "index past the last": (pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetCount()),
        "null handle": (pynvml.nvmlDeviceGetName, None),
        "unknown clock": (pynvml.nvmlDeviceGetClockInfo, card, 99),
        "unknown threshold": (pynvml.nvmlDeviceGetTemperatureThreshold, card, 99),
        "unknown structure version": (pynvml.nvmlDeviceGetMemoryInfo, card, 1),
        "no event in time": (pynvml.nvmlEventSetWait_v2, pynvml.nvmlEventSetCreate(), 1),
    }
    return {f"NVML: {name}": _nvml_reply(*case) for name, case in cases.items()}


if __name__ == "__main__":
    print(msgspec.json.encode(record(0)).decode())
