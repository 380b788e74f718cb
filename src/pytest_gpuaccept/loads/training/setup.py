"""The settings of ResNet-50 training, and their defaults for a card."""

import platform
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from pytest_gpuaccept.installing.extras import tensorflow_suits
from pytest_gpuaccept.limits.batches import default_batch
from pytest_gpuaccept.limits.tensor_cores import has_tensor_cores
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import known, known_or

Framework = Literal["tensorflow", "torch"]
Precision = Literal["fp16", "fp32"]
DataFormat = Literal["NCHW", "NHWC"]

FRAMEWORK_NAMES: dict[Framework, str] = {"tensorflow": "TensorFlow", "torch": "PyTorch"}

_ALL_BLOCKS = 16
_SIMULATED_BLOCKS = 4  # these hold every kind of layer
_SIMULATED_BATCH = 4
_SIMULATED_PX = 32


class ReplayPlan(Struct, frozen=True, kw_only=True):
    """The seeds and cycle length for checking that training repeats bit for bit.

    A cycle trains `cycle_steps` steps from the initial weights on a seed's data, and later cycles
    of that seed must match the first. Short cycles also keep the gradients, and so the power draw,
    high.
    """

    seed: int = 0  # the first
    cycle_steps: int = 10
    cycles_a_seed: int | None = 4  # None stays with the first seed


class TrainingSetup(Struct, frozen=True, kw_only=True):
    """One way to train ResNet-50. `batch_size` is for each replica."""

    framework: Framework
    precision: Precision = "fp32"
    batch_size: int = 64
    xla: bool = False  # TensorFlow only
    data_format: DataFormat = "NHWC"
    device: Literal["gpu", "cpu"] = "gpu"
    image_px: int = 224
    blocks: int = _ALL_BLOCKS
    replicas: int = 1
    tries_nccl: bool = True  # otherwise replicas sum their gradients by copies
    learning_rate: float = 0.001
    momentum: float = 0.9  # Nesterov's; 0 is plain gradient descent
    weight_decay: float = 4e-5
    capability: tuple[int, int] | None = None  # the cards', for the advice when training fails
    replay: ReplayPlan | None = None  # without one, the libraries may choose any algorithm

    @property
    def variant(self) -> str:
        """The setup in words, such as "TensorFlow, fp16, NHWC, batch 256"."""
        words = [FRAMEWORK_NAMES[self.framework], self.precision, self.data_format]
        if self.xla:
            words.append("XLA")
        words.append(f"batch {self.batch_size}")
        if self.blocks < _ALL_BLOCKS:
            words.append(f"{self.blocks} of {_ALL_BLOCKS} blocks")
        if self.device == "cpu":
            words.append(f"{self.image_px} px on the CPU")
        return ", ".join(words)

    @property
    def bench_flags(self) -> str:
        """The flags that make `gpuaccept bench` train with this setup."""
        flags = [f"--framework={self.framework}", f"--batch_size={self.batch_size}"]
        flags += [f"--data_format={self.data_format}", "--optimizer=momentum"]
        if self.precision == "fp16":
            flags.append("--use_fp16")
        if self.xla:
            flags.append("--xla")
        if self.replicas > 1:
            flags.append(f"--num_gpus={self.replicas}")
        if self.learning_rate != TrainingSetup(framework=self.framework).learning_rate:
            flags.append(f"--init_learning_rate={self.learning_rate}")
        return " ".join(flags)


def choose_framework(
    capability: tuple[int, int] | None, wanted: str | None = None
) -> Framework | None:
    """Return the framework to train with, or None if it is not installed.

    That is `wanted` if given, and otherwise the installed one that best suits this card.
    """
    installed = list(filter(find_spec, candidates(capability, wanted)))
    if len(installed) > 1 and torch_lacks_cuda():
        return "tensorflow"
    return next(iter(installed), None)


def candidates(capability: tuple[int, int] | None, wanted: str | None) -> list[Framework]:
    preferred: list[Framework] = ["tensorflow", "torch"]
    if capability and not tensorflow_suits(capability, is_arm=platform.machine() == "aarch64"):
        preferred.reverse()
    return [name for name in preferred if wanted in (None, name)]


def default_setup(
    card: Card,
    framework: Framework,
    *,
    precision: Precision | None = None,
    batch_size: int | None = None,
    xla: bool | None = None,
) -> TrainingSetup:
    """Return the setup that published results use for such a card, with the given overrides."""
    if precision is None:
        mixed = has_tensor_cores(known_or(card.capability, (0, 0)), known_or(card.name, ""))
        precision = "fp16" if mixed and not is_simulation() else "fp32"
    data_format: DataFormat = "NHWC" if precision == "fp16" else "NCHW"  # tensor cores read NHWC
    setup = TrainingSetup(
        framework=framework,
        capability=known(card.capability),
        precision=precision,
        batch_size=batch_size or default_batch(card, precision),
        xla=bool(xla) and framework == "tensorflow",
        data_format=data_format,
    )
    return for_this_machine(setup)


def for_this_machine(setup: TrainingSetup) -> TrainingSetup:
    """Adapt a setup to what can run here. Simulated cards train a small model on the CPU."""
    if setup.device == "gpu" and is_simulation():
        setup = structs.replace(
            setup,
            device="cpu",
            batch_size=min(setup.batch_size, _SIMULATED_BATCH),
            image_px=_SIMULATED_PX,
            blocks=_SIMULATED_BLOCKS,
        )
    if setup.device == "cpu" and setup.framework == "tensorflow" and not setup.xla:
        return structs.replace(setup, data_format="NHWC")  # its CPU kernels pool no other way
    return setup


def torch_lacks_cuda() -> bool:
    """Whether the PyTorch that would be imported is a build for the CPU alone."""
    spec = find_spec("torch")
    folders = [str(Path(x).parent) for x in (spec and spec.submodule_search_locations) or ()]
    return any(
        x.version.endswith("+cpu") for x in metadata.distributions(name="torch", path=folders)
    )
