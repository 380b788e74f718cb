"""Chooses pyproject.toml's extras for a machine."""

import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.limits.cuda_drivers import DRIVER_FOR_CUDA

CONSTRAINTS = Path(__file__).with_name("constraints.txt")

TURING = (7, 5)  # CUDA 13 and cuDNN 9.11 serve nothing older
VOLTA = (7, 0)  # PyTorch's wheels serve nothing older
MAXWELL = (5, 0)  # CUDA 12 serves nothing older
HOPPER = (9, 0)  # from here on TensorFlow has only PTX for operations that training needs
BLACKWELL = (10, 0)  # where TensorFlow's PTX is known to fail
_CUDA_12_8_BLACKWELLS = ((10, 0), (10, 1), (12, 0))  # not the B300 or the GB10
DRIVER_FOR_TENSORFLOWS_PTX = 555  # the first to load PTX 8.5
TENSORFLOW_WITHOUT_VGPUS = (2, 22)  # needs CUDA's virtual memory management (openxla/xla#49252)
_PYTHON_OF_THAT_TENSORFLOW = (3, 14)  # no earlier release has wheels for it

Extras = tuple[str, ...]

# Roughly what each adds to the download, on x86-64.
_CONTENTS_MB = {
    "tensorflow": ("TensorFlow with its CUDA libraries", 4300),
    "torch": ("PyTorch with its CUDA libraries", 3200),
    "torch-cu12": ("PyTorch with its CUDA libraries", 4100),
    "tensorflow-cpu": ("TensorFlow without CUDA", 700),
    "sim": ("the simulator with NVIDIA's kernel compiler", 280),
    "cu12": ("NVIDIA's kernel compiler", 280),
    "cu13": ("NVIDIA's kernel compiler", 290),
    "burn": ("cuBLAS", 580),
    "burn-cu13": ("cuBLAS", 420),
    "nccl": ("NCCL", 340),
    "nccl-cu13": ("NCCL", 200),
    "dev": ("the development tools", 60),
    "test": ("the project's test tools", 40),
    "bundle": ("uv", 20),
}
_BASE_MB = 10


@dataclass(frozen=True)
class Target:
    """The machine to install for."""

    capabilities: tuple[tuple[int, int], ...] = ()
    driver: int | None = None  # the branch, such as 580; None where it is not known
    python: tuple[int, int] = sys.version_info[:2]
    architecture: str = platform.machine()
    linux: bool = sys.platform == "linux"
    is_vgpu: bool = False

    @property
    def is_arm(self) -> bool:
        return self.architecture == "aarch64"


def tensorflow_suits(capability: tuple[int, int], *, is_arm: bool) -> bool:
    """Whether TensorFlow's wheels have machine code for the card. On Arm they never do."""
    return capability < HOPPER and not is_arm


def tensorflow_runs(target: Target) -> bool:
    """Whether TensorFlow can train on every card, if need be from PTX that the driver compiles."""
    first_unserved = HOPPER
    if (target.driver or 0) >= DRIVER_FOR_TENSORFLOWS_PTX:
        first_unserved = BLACKWELL
    return max(target.capabilities) < first_unserved and not target.is_arm


def extras_for(target: Target) -> Extras:
    """Return the pip extras that a whole acceptance run needs on this machine.

    With no card they are those of a simulated run. Outside Linux there are none.
    """
    if not target.linux:
        return ()
    if not target.capabilities:
        return ("sim", "tensorflow-cpu")
    oldest = min(target.capabilities)
    suits = tensorflow_suits(max(target.capabilities), is_arm=target.is_arm)
    if target.is_vgpu and target.python >= _PYTHON_OF_THAT_TENSORFLOW:
        suits = False
    if suits or (oldest < VOLTA and tensorflow_runs(target)):
        if oldest < TURING:
            return ("tensorflow", "pascal-volta")
        return ("tensorflow",)
    if (target.driver or 0) >= DRIVER_FOR_CUDA[13] and oldest >= TURING:
        return ("torch", "cu13")
    return ("torch-cu12",)


def extras_for_gate(stack: Extras) -> Extras:
    """Return the pip extras that the gate tier needs: only the kernel compiler, and no framework.

    `stack` has the extras that a whole acceptance run would need on this machine.
    """
    if not stack:
        return ()
    return tuple(name for name in stack if name in ("cu13", "sim")) or ("cu12",)


def extras_for_burn(stack: Extras, cards: int) -> Extras:
    """Return the extras that a burn needs: the compiler, cuBLAS and, for several cards, NCCL."""
    if not stack or "sim" in stack:  # the simulator has its own cuBLAS and NCCL
        return extras_for_gate(stack)
    burn, nccl = "burn", "nccl"
    if "cu13" in stack:
        burn, nccl = "burn-cu13", "nccl-cu13"
    if cards > 1:
        return (burn, nccl)
    return (burn,)


def no_framework_warning(target: Target, extras: Extras) -> str | None:
    """Return a warning if the package index has no framework that works on this machine."""
    blackwells = [capability for capability in target.capabilities if capability >= BLACKWELL]
    if target.is_arm and "torch-cu12" in extras:
        return (
            "On Arm, the index has PyTorch with CUDA only for CUDA 13, which needs driver 580. "
            "Upgrade it, or use NVIDIA's PyTorch image (docs/install.md); until then the "
            "training cannot run."
        )
    if "torch-cu12" in extras and any(x not in _CUDA_12_8_BLACKWELLS for x in blackwells):
        return (
            "CUDA 12.8 cannot compile for these cards. They need CUDA 13, and so driver 580 and "
            "no card below capability 7.5 beside them."
        )
    return None


def parse_extras(words: str) -> Extras:
    """Parse a list such as "torch, cu13", or "none"."""
    return tuple(word for word in re.findall(r"[\w.-]+", words.lower()) if word != "none")


def extras_of(clone: Path) -> list[str]:
    """List pyproject.toml's extras, by pattern since Python 3.10 has no TOML reader."""
    table = (clone / "pyproject.toml").read_text().partition("[project.optional-dependencies]")[2]
    return re.findall(r"^([\w-]+) =", table.partition("\n[")[0], re.MULTILINE)


def unknown_extra(extras: Extras, known: list[str]) -> str | None:
    """Return the end of an error message if an extra is not in `known`. pip would only warn.

    The caller puts the option's or variable's name before it. Return None if all are known.
    """
    unknown = [name for name in extras if name not in known]
    if not unknown:
        return None
    return f"names {unknown[0]}. There are: {', '.join(known)}, none."


def with_extras(project: str, extras: Iterable[str]) -> str:
    """Format a requirement as pip takes it: .[torch,cu13]"""
    names = ",".join(extras)
    return f"{project}[{names}]" if names else project


def download_in_words(extras: Extras) -> str:
    """Say what these extras download, and roughly how large that is."""
    counted = [name for name in extras if not (name == "cu13" and "torch" in extras)]
    if "dev" in extras:
        counted += ["sim", "test"]
    if {"burn", "burn-cu13"} & set(extras):
        counted.insert(0, "cu12")
    parts = dict(_CONTENTS_MB[name] for name in counted if name in _CONTENTS_MB)
    size_mb = _BASE_MB + sum(parts.values())
    size = f"{size_mb} MB"
    if size_mb >= 1000:
        size = f"{size_mb / 1000:.1f} GB"
    return f"{', '.join(['pytest and a few small libraries', *parts])}: about {size}"
