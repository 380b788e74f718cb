"""Finds missing or clashing packages and drivers, each with the command that fixes it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pytest_gpuaccept.limits.cuda_drivers import DRIVER_FOR_CUDA

from .extras import (
    BLACKWELL,
    DRIVER_FOR_TENSORFLOWS_PTX,
    HOPPER,
    MAXWELL,
    TENSORFLOW_WITHOUT_VGPUS,
    TURING,
    Extras,
    Target,
    extras_for,
    extras_for_burn,
    no_framework_warning,
    tensorflow_runs,
)
from .packages import Versions, cuda_major, install_command, pip_command, release

# The wheels of a framework or of CUDA. NVML's bindings and the tests' tools are neither.
_STACK = re.compile(
    r"(tensorflow|torch|triton|numba-cuda|cuda-.*|nvidia-(?!ml-py|nvml-dev|cuda-nvdisasm).*)"
)
_COMPILER_WHEELS = {
    12: ("nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
    13: ("nvidia-nvvm", "nvidia-nvjitlink"),
}


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with the installation or the machine, and how to fix it."""

    stops: Literal["gate", "burn", "standard", "nothing"]  # the shortest run that cannot pass
    seen: str
    fix: str


@dataclass(frozen=True)
class Installation:
    """What is installed. `libraries` are those found of nvvm, nvJitLink, cublas, cudnn, nccl."""

    target: Target
    versions: Versions
    libraries: frozenset[str]
    has_compiler: bool
    trains_on_cpu: bool = False  # as on the simulator, which has its own cuBLAS and NCCL
    trains: bool = True  # the gate and the burn need no framework

    @property
    def extras(self) -> Extras:
        """The pip extras that suit these cards. They include no framework if `trains` is false."""
        extras = extras_for(self.target)
        if self.trains:
            return extras
        return extras_for_burn(extras, len(self.target.capabilities))

    @property
    def frameworks(self) -> list[str]:
        return [name for name in ("tensorflow", "torch") if name in self.versions]

    @property
    def install(self) -> str:
        """The pip command that adds what is missing, keeping any PyTorch or CUDA that suits.

        If the installed major version of CUDA does not suit, it is `reinstall` instead.
        """
        extras, major = self.extras, cuda_major(self.versions)
        if not self.trains:
            if major and self.target.capabilities:
                extras = extras_for_burn((f"cu{major}",), len(self.target.capabilities))
            return install_command(extras)
        takes_13 = (self.target.driver or 0) >= DRIVER_FOR_CUDA[13] and self.oldest >= TURING
        if major == 13 and not takes_13:
            return self.reinstall
        if major == 13:
            return install_command(("torch",))
        if self.frameworks == ["torch"]:
            extras = ("torch-cu12",)
            if takes_13 and major is None:
                extras = ("torch",)
        if major == 12 and "cu13" in extras:
            return self.reinstall
        return install_command(extras)

    @property
    def reinstall(self) -> str:
        """The pip commands that remove the framework and CUDA wheels, and install fitting ones.

        Removal comes first, since wheels of two major versions of CUDA overwrite each other's
        files.
        """
        stack = sorted(filter(_STACK.fullmatch, self.versions))
        extras = self.extras
        if self.frameworks:  # a framework that is removed is replaced, even if it is not needed now
            extras = extras_for(self.target)
        install = install_command(extras)
        return f"{pip_command('uninstall', '-y', *stack)} && {install}"

    @property
    def oldest(self) -> tuple[int, int]:
        """The lowest compute capability among the cards."""
        return min(self.target.capabilities, default=TURING)


def problems(found: Installation) -> list[Problem]:
    """List what is missing from this installation, or clashes in it."""
    rules = [_driver, _kernels, _clashes]
    if found.trains:
        rules += [_framework_clashes, _framework, _vgpu, _slow_start]
    return [problem for rule in (*rules, _loads, _minor_problems) for problem in rule(found)]


def _driver(found: Installation) -> Iterator[Problem]:
    major = cuda_major(found.versions) or 12
    driver, needed = found.target.driver, DRIVER_FOR_CUDA.get(major, DRIVER_FOR_CUDA[13])
    if found.oldest < MAXWELL:
        seen = "CUDA 12 compiles nothing for a card below capability 5.0, so no load can run on it."
        fix = (
            "Leave that card out with --gpu-select, "
            "or judge its saved nvidia-smi output with --gpu-capture."
        )
        yield Problem("gate", seen, fix)
    elif driver is not None and driver < needed:
        fix = f"Upgrade the driver to {needed} or newer (in a container, the host's)."
        if driver >= DRIVER_FOR_CUDA[12]:
            fix += f" Or go back to CUDA 12: {found.reinstall}"
        seen = f"Driver {driver} is too old for CUDA {major}, which needs {needed} or newer."
        yield Problem("gate", seen, fix)
    elif major >= 13 and found.oldest < TURING:
        seen = f"CUDA {major} compiles nothing for a card below capability 7.5."
        yield Problem("gate", seen, found.reinstall)


def _kernels(found: Installation) -> Iterator[Problem]:
    major = cuda_major(found.versions)
    if "numba-cuda" not in found.versions or major is None:
        yield Problem(
            "gate", "numba-cuda, which runs the kernels, is not installed.", found.install
        )
        return
    missing = sorted({"nvvm", "nvJitLink"} - found.libraries)
    if missing:
        seen = f"The kernels' compiler lacks {' and '.join(missing)}."
        yield Problem("gate", seen, install_command((f"cu{major}",)))
    nvvm_wheel, linker_wheel = _COMPILER_WHEELS[min(max(major, 12), 13)]
    nvvm, linker = found.versions.get(nvvm_wheel), found.versions.get(linker_wheel)
    if nvvm and linker and release(linker) < release(nvvm):
        # The framework pins nvJitLink, so the fix is an older NVVM.
        fix = pip_command("install", "{}=={}.{}.*".format(nvvm_wheel, *release(linker)))
        seen = (
            f"nvJitLink {linker} is older than NVVM {nvvm}, and cannot link what that compiles. "
            "NVVM must be downgraded to match."
        )
        yield Problem("gate", seen, fix)


def _clashes(found: Installation) -> Iterator[Problem]:
    # From version 12 on, the distribution pynvml only depends on nvidia-ml-py.
    if release(found.versions.get("pynvml", "12")) < (12,):
        fix = (
            f"{pip_command('uninstall', '-y', 'pynvml')} && "
            f"{pip_command('install', '--upgrade', '--force-reinstall', 'nvidia-ml-py')}"
        )
        yield Problem("gate", "The distribution pynvml hides NVIDIA's module of that name.", fix)


def _framework_clashes(found: Installation) -> Iterator[Problem]:
    for library in ("cudnn", "nccl"):
        if {f"nvidia-{library}-cu12", f"nvidia-{library}-cu13"} <= found.versions.keys():
            seen = (
                f"nvidia-{library}-cu12 and nvidia-{library}-cu13 overwrite each other's files: "
                "an environment can hold only one framework with CUDA."
            )
            yield Problem("standard", seen, found.reinstall)
            return


def _framework(found: Installation) -> Iterator[Problem]:
    target = found.target
    if not found.frameworks:
        yield Problem("standard", "Neither TensorFlow nor PyTorch is installed.", found.install)
    elif found.trains_on_cpu or not target.capabilities:
        return
    elif _tensorflow_alone(found) and target.is_arm:
        yield Problem("standard", "TensorFlow's wheels for Arm have no CUDA.", found.reinstall)
    elif _tensorflow_alone(found) and max(target.capabilities) >= BLACKWELL:
        seen = "TensorFlow's wheels have no machine code for capability 10 and above."
        yield Problem("standard", seen, found.reinstall)
    elif _tensorflow_alone(found) and not tensorflow_runs(target):
        seen = (
            "For capability 9.0 TensorFlow's wheels have only PTX, which drivers under "
            f"{DRIVER_FOR_TENSORFLOWS_PTX} refuse (CUDA_ERROR_INVALID_HANDLE)."
        )
        yield Problem("standard", seen, found.reinstall)
    elif found.frameworks == ["torch"] and found.versions["torch"].endswith("+cpu"):
        yield Problem("standard", "This PyTorch is a build without CUDA.", found.reinstall)
    elif "cudnn" not in found.libraries:
        fix = no_framework_warning(target, extras_for(target)) or found.install
        yield Problem("standard", "The framework's CUDA libraries are missing (no cuDNN).", fix)
    elif found.oldest < TURING and release(found.versions.get("nvidia-cudnn-cu12", "")) >= (9, 11):
        seen = "cuDNN 9.11 and later do not serve cards below capability 7.5."
        yield Problem("standard", seen, install_command(("pascal-volta",)))


def _vgpu(found: Installation) -> Iterator[Problem]:
    if found.trains_on_cpu or not found.target.is_vgpu or not _tensorflow_alone(found):
        return
    version = found.versions["tensorflow"]
    if release(version) >= TENSORFLOW_WITHOUT_VGPUS:
        seen = f"TensorFlow {version} cannot start on a vGPU: it needs virtual memory management."
        yield Problem("standard", seen, found.reinstall)


def _slow_start(found: Installation) -> Iterator[Problem]:
    target = found.target
    if found.trains_on_cpu or not target.capabilities or not _tensorflow_alone(found):
        return
    needs_ptx = max(target.capabilities) >= HOPPER
    if needs_ptx and tensorflow_runs(target) and "tensorflow" not in extras_for(target):
        seen = "The driver must compile TensorFlow's PTX for these cards. PyTorch suits them."
        yield Problem("nothing", seen, found.reinstall)


def _tensorflow_alone(found: Installation) -> bool:
    """Whether PyPI's TensorFlow is the only framework that could train on the cards.

    NVIDIA's own build, whose version has +nv, does not count: it supports every card.
    """
    has_torch = not found.versions.get("torch", "+cpu").endswith("+cpu")
    return "+nv" not in found.versions.get("tensorflow", "+nv") and not has_torch


def _loads(found: Installation) -> Iterator[Problem]:
    major = cuda_major(found.versions)
    if found.trains_on_cpu or major is None:
        return
    if found.trains and "cudnn" not in found.libraries:  # the framework's command brings these
        return
    if "cublas" not in found.libraries:
        wheel = "nvidia-cublas-cu12" if major == 12 else "nvidia-cublas"
        seen = "cuBLAS, which the tensor-core burn needs, is not installed."
        yield Problem("burn", seen, pip_command("install", wheel))
    if "nccl" not in found.libraries and len(found.target.capabilities) > 1:
        seen = "NCCL is not installed, so the all-reduce goes untested."
        yield Problem("nothing", seen, pip_command("install", f"nvidia-nccl-cu{major}"))


def _minor_problems(found: Installation) -> Iterator[Problem]:
    if "numba-cuda" in found.versions and release(found.versions.get("numpy", "")) >= (2, 5):
        seen = "numpy 2.5 removed row_stack, which numba-cuda needs. Our kernels put it back."
        yield Problem("nothing", seen, pip_command("install", "numpy<2.5"))
    if not found.has_compiler:
        seen = "There is no C compiler. Only the simulator needs one."
        yield Problem("nothing", seen, "sudo apt install gcc")
