"""Starting NVML, and what its errors mean."""

import importlib
import warnings
from functools import cache
from typing import Any, Literal

from msgspec.structs import replace

from pytest_gpuaccept.probes.plausible import BLOCKED, CORRUPT_INFOROM, FALLEN_OFF, NEEDS_RESET
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading

_MEANINGS = {
    "NVML_ERROR_NOT_SUPPORTED": UNSUPPORTED,
    "NVML_ERROR_FUNCTION_NOT_FOUND": UNSUPPORTED,  # the driver is older than the call
    "NVML_ERROR_INVALID_ARGUMENT": UNSUPPORTED,  # no such link, fan, field or threshold
    "NVML_ERROR_ARGUMENT_VERSION_MISMATCH": UNSUPPORTED,
    "NVML_ERROR_DEPRECATED": UNSUPPORTED,
    "NVML_ERROR_NOT_FOUND": UNSUPPORTED,
    "NVML_ERROR_VGPU_ECC_NOT_SUPPORTED": UNSUPPORTED,
    "NVML_ERROR_NO_PERMISSION": Absent("denied"),
    "NVML_ERROR_OPERATING_SYSTEM": BLOCKED,
    "NVML_ERROR_GPU_IS_LOST": FALLEN_OFF,
    "NVML_ERROR_GPU_NOT_FOUND": FALLEN_OFF,
    "NVML_ERROR_RESET_REQUIRED": NEEDS_RESET,
    "NVML_ERROR_CORRUPTED_INFOROM": CORRUPT_INFOROM,
}
Problem = Literal["no-library", "not-loaded", "mismatch", "denied", "unknown"]
_START_PROBLEMS: dict[str, Problem] = {
    "NVML_ERROR_LIBRARY_NOT_FOUND": "no-library",
    "NVML_ERROR_DRIVER_NOT_LOADED": "not-loaded",
    "NVML_ERROR_LIB_RM_VERSION_MISMATCH": "mismatch",
    "NVML_ERROR_NO_PERMISSION": "denied",
    "NVML_ERROR_OPERATING_SYSTEM": "denied",  # "GPU access blocked by the operating system"
}
_MEND_BINDINGS = (
    "The distribution named pynvml hides NVIDIA's own module of that name. "
    "Run: pip uninstall -y pynvml && pip install --upgrade --force-reinstall nvidia-ml-py"
)


@cache
def bindings() -> Any:
    """Import NVIDIA's pynvml. Raise ImportError if an old or foreign module has that name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the retired pynvml distribution warns on import
        module = importlib.import_module("pynvml")
    if not hasattr(module, "nvmlDeviceGetMarginTemperature"):
        raise ImportError(f"{module.__file__} is older than nvidia-ml-py 12.570")
    return module


@cache
def start() -> Driver | None:
    """Start NVML, once in a process. Return None, or on failure a Driver with the problem."""
    try:
        bindings()
    except Exception as error:  # two distributions mixed in one folder fail in any way
        return Driver(problem="no-library", detail=f"{error}. {_MEND_BINDINGS}")
    try:
        bindings().nvmlInit()
    except Exception as error:
        problem = _START_PROBLEMS.get(_code_name(error), "unknown")
        return Driver(problem=problem, detail=_words(error))
    return None


def read_driver() -> Driver:
    failed = start()
    if failed:
        no_answer = Absent("error", "the driver does not answer")
        return replace(failed, version=no_answer, cuda=no_answer)
    version = call("nvmlSystemGetDriverVersion")
    if version == "":
        version = Absent("error", "the driver gave an empty version")
    cuda = call("nvmlSystemGetCudaDriverVersion")  # 12040 is 12.4
    if not isinstance(cuda, Absent) and cuda:
        cuda = (cuda // 1000, cuda % 1000 // 10)
    elif not isinstance(cuda, Absent):
        cuda = UNSUPPORTED
    count = call("nvmlDeviceGetCount")
    if isinstance(count, Absent):
        detail = f"the driver cannot count its cards: {count}"
        return Driver(version=version, cuda=cuda, problem="unknown", detail=detail)
    return Driver(version=version, cuda=cuda, card_count=count)


def call(function: str, *arguments: object) -> Reading[Any]:
    """Call one of pynvml's functions. An error comes back as an absent reading."""
    try:
        if not hasattr(bindings(), function):
            return Absent("unsupported", "the installed nvidia-ml-py is too old to ask for it")
        return getattr(bindings(), function)(*arguments)
    except UnicodeDecodeError:  # WSL 2 with driver 555 gives junk bytes for a name
        return Absent("unsupported", "the driver's answer is not text")
    except Exception as error:
        return _meaning(error)


def meaning_of(code: int) -> Absent:
    """Turn an NVML error code into an absent reading."""
    return _meaning(bindings().NVMLError(code))


def words_for(code: int) -> str:
    return _words(bindings().NVMLError(code))


def _meaning(error: Exception) -> Absent:
    known = _MEANINGS.get(_code_name(error))
    if known is None:
        return Absent("error", _words(error))
    return known


def _code_name(error: Exception) -> str:
    code, names = getattr(error, "value", None), (*_MEANINGS, *_START_PROBLEMS)
    return next((name for name in names if getattr(bindings(), name, -1) == code), "")


def _words(error: Exception) -> str:
    try:
        return str(error)
    except Exception:  # pynvml asks the library for the words, and the library may be gone
        return f"NVML error {getattr(error, 'value', type(error).__name__)}"
