"""Classifies a framework's error as a fault of the card or of the software, by its message.

No framework's exception may leave the worker: reading it would import the framework.
"""

import re

from pytest_gpuaccept.installing.extras import DRIVER_FOR_TENSORFLOWS_PTX, HOPPER
from pytest_gpuaccept.loads.errors import CudaError, SoftwareError

from .setup import FRAMEWORK_NAMES, Framework, TrainingSetup, candidates, choose_framework

# By CUresult: the driver's name as TensorFlow prints it, and the runtime's words as PyTorch does.
_DEVICE_FAULTS = {
    214: "ECC_UNCORRECTABLE|uncorrectable ECC error",
    220: "NVLINK_UNCORRECTABLE|uncorrectable NVLink error",
    226: "ERROR_CONTAINED|peer GPU memory over nvlink or a hardware error",
    700: "ILLEGAL_ADDRESS|illegal memory access",
    702: "LAUNCH_TIMEOUT|launch timed out",
    714: "HARDWARE_STACK_ERROR|hardware stack error",
    715: "ILLEGAL_INSTRUCTION|illegal instruction",
    716: "MISALIGNED_ADDRESS|misaligned address",
    717: "INVALID_ADDRESS_SPACE|not supported on global/shared address space",
    718: "INVALID_PC|invalid program counter",
    719: "LAUNCH_FAILED|unspecified launch failure",
}
_NO_CODE = re.compile(
    "no kernel image|NO_BINARY_FOR_GPU|INVALID_PTX|UNSUPPORTED_PTX_VERSION|ARCH_MISMATCH"
    "|PTX JIT compilation failed|unsupported toolchain|invalid device function"
)
# TensorFlow goes on after the driver has refused a module's PTX, and this is what it then raises.
_REFUSED_PTX = "CUDA_ERROR_INVALID_HANDLE"
_NO_VIRTUAL_MEMORY = "does not support CUDA Virtual Memory Management"
_OUT_OF_MEMORY = re.compile(
    "ResourceExhausted|RESOURCE_EXHAUSTED|MemoryError|out of memory|OUT_OF_MEMORY|ALLOC_FAILED"
    "|ALLOCATION_FAILED|can't allocate memory|bad_alloc"
)
# PyTorch's only words when no convolution's workspace fits, but also when cuDNN is broken.
_NO_ALGORITHM = re.compile("unable to find an engine|Unable to find a valid cuDNN algorithm")
# How lines that name no cause begin: TensorFlow's frames and nodes, and PyTorch's hints.
_BOILERPLATE = (
    *("File ", "Detected at node", "[["),
    *("Search for `", "CUDA kernel errors might", "For debugging consider", "Compile with `"),
)
# TensorFlow numbers the errors of a graph, which its cards repeat, and tags each with its function.
_SECOND_ROOT_ERROR = "\n  (1) "
_TAGS = re.compile(r"\d+ root error\(s\) found\.\s+\(0\) [A-Z_]+: +|{{function_node \S+}} ")
_LONGEST_CAUSE = 400


def install_advice(framework: Framework) -> str:
    command = f"pip install '.[{framework}]'"
    if framework == "torch":
        command += " ('.[torch-cu12]' with a driver under 580)"
    return (
        f"In the clone, run: {command}. `gpuaccept doctor` gives the exact command for these cards."
    )


def _advice_for(setup: TrainingSetup, *, refused_ptx: bool = False) -> str:
    """Return advice on what to install: PyTorch, where TensorFlow's wheels do not suit the card."""
    unsuited = setup.capability >= HOPPER if setup.capability else refused_ptx
    if setup.framework == "torch" or setup.device == "cpu" or not unsuited:
        return install_advice(setup.framework)
    return (
        "From capability 9.0 on TensorFlow's wheels have only PTX, which takes driver "
        f"{DRIVER_FOR_TENSORFLOWS_PTX} or newer. Use PyTorch, in an environment without "
        f"TensorFlow. {install_advice('torch')}"
    )


def not_installed(capability: tuple[int, int] | None, wanted: str | None = None) -> SoftwareError:
    """Return the error that says that no framework is installed, and how to install one."""
    framework = candidates(capability, wanted)[0]
    advice = install_advice(framework)
    other = choose_framework(capability)
    if other and other != framework:
        advice = _second_environment_advice(framework, other)
    return SoftwareError(f"{FRAMEWORK_NAMES[framework]} is not installed. {advice}")


def _second_environment_advice(framework: Framework, other: Framework) -> str:
    """Say how to get a framework without breaking the other, whose CUDA wheels it overwrites."""
    extras = "tensorflow"
    if framework == "torch":
        extras = "torch,cu13"
    advice = (
        f"{FRAMEWORK_NAMES[framework]} needs an environment without {FRAMEWORK_NAMES[other]}. "
        "In a clone, put this before ./run: "
        f"GPUACCEPT_VENV=~/gpuaccept-{framework} GPUACCEPT_EXTRAS={extras}"
    )
    if framework == "torch":
        advice += " (with a driver under 580, use GPUACCEPT_EXTRAS=torch-cu12)"
    return advice


def too_few_devices(setup: TrainingSetup, seen: int) -> SoftwareError:
    name = FRAMEWORK_NAMES[setup.framework]
    return SoftwareError(
        f"{name} sees {seen} of the {setup.replicas} GPU(s) asked for, so it would train on the "
        f"CPU: it is a build without CUDA, or lacks a library. {_advice_for(setup)}"
    )


def without_nccl(error: Exception) -> str:
    """Return the note that says that NCCL failed, and that copies sum the gradients instead."""
    return (
        f"gradients are summed by plain copies, because NCCL failed: {cause_of(error)}. "
        "In a container, a larger /dev/shm usually fixes that (Docker's --shm-size=1g)"
    )


def is_out_of_memory(error: Exception) -> bool:
    return _fault_code(error) is None and bool(_OUT_OF_MEMORY.search(_words(error)))


def may_fit_if_smaller(error: Exception) -> bool:
    return is_out_of_memory(error) or bool(_NO_ALGORITHM.search(str(error)))


def refuses_determinism(error: BaseException) -> bool:
    """Whether TensorFlow says that an op has no deterministic kernel.

    The type alone does not tell: a missing cuDNN is an UnimplementedError too.
    """
    return type(error).__name__ == "UnimplementedError" and "determinis" in str(error).lower()


def explain(error: Exception, setup: TrainingSetup, *, has_trained: bool) -> Exception:
    """Return the SoftwareError or CudaError to raise in place of a framework's error.

    cuDNN reports a bare "execution failed" both for a sick card and for one that it no longer
    supports, so such an error counts against the card only once the same step has worked on it.
    """
    if isinstance(error, SoftwareError):
        return error
    name, cause = FRAMEWORK_NAMES[setup.framework], cause_of(error)
    code = _fault_code(error)
    if code is not None:
        return CudaError(f"the card failed under {name}: {cause}", code)
    if is_out_of_memory(error):
        return SoftwareError(f"{name} ran out of memory; is the card in use? {cause}")
    if _NO_VIRTUAL_MEMORY in str(error):
        return SoftwareError(
            f"From 2.22 on, TensorFlow cannot start on a vGPU: {cause}. Use TensorFlow 2.21, "
            f"which needs Python 3.13 or older, or PyTorch. {install_advice('torch')}"
        )
    refused_ptx = setup.framework == "tensorflow" and _REFUSED_PTX in str(error)
    advice = _advice_for(setup, refused_ptx=refused_ptx)
    if refused_ptx or _NO_CODE.search(str(error)):
        problem = "has no code for this card that the driver can load"
        return SoftwareError(f"{name} {problem}: {cause}. {advice}")
    if has_trained and setup.device == "gpu":
        return CudaError(f"the card stopped training under {name}: {cause}")
    return SoftwareError(f"{name} cannot train here: {cause}. {advice}")


def _words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _fault_code(error: Exception) -> int | None:
    words = str(error)
    return next((code for code, said in _DEVICE_FAULTS.items() if re.search(said, words)), None)


def cause_of(error: BaseException) -> str:
    """Return the error's type and cause in one line."""
    first_error = _TAGS.sub("", _words(error).partition(_SECOND_ROOT_ERROR)[0])
    lines = [line.strip() for line in first_error.splitlines()]
    told = [line for line in lines if line and not line.startswith(_BOILERPLATE)]
    return " ".join(told)[:_LONGEST_CAUSE].rstrip(". ")
