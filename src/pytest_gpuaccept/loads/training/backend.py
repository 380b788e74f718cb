"""The interface that the PyTorch and TensorFlow backends offer to the training loop."""

from importlib import import_module
from typing import NamedTuple, Protocol, cast

from pytest_gpuaccept.loads.errors import SoftwareError

from .failures import install_advice
from .network import Floats, Weights
from .replay import Replayable
from .setup import FRAMEWORK_NAMES, Framework, TrainingSetup


class Product(NamedTuple):
    """The result of multiplying a matrix by its inverse, and the device that computed it."""

    values: Floats
    device: str
    on_card: bool


class Trainer(Replayable, Protocol):
    """Trains replicas of ResNet-50, one on each device, each on a fixed batch of its own."""

    notes: list[str]  # slower ways that it had to take

    def loss(self) -> float:
        """Return the last step's cross-entropy, once every replica has finished it."""

    def squared_kernels(self) -> float:
        """Return the sum of the squares of the weights that decay."""

    def row_sums(self) -> list[Floats]:
        """Return, for each replica, the sum of every `network.ROW` consecutive weights.

        These are compared to tell whether the replicas' weights have diverged.
        """

    def reset_memory_peaks(self) -> None:
        """Reset the peak memory statistics, which the tuning in the first steps inflates."""

    def near_memory_limit(self) -> tuple[int, ...]:
        """Return the replicas so near their memory limit that an allocation may have failed."""

    def on_card(self) -> bool:
        """Whether every replica has trained on the device that the setup asked for."""


class Backend(Protocol):
    """The functions that the modules `with_tensorflow` and `with_torch` both provide."""

    def versions(self) -> dict[str, str]: ...

    def times_inverse(self, setup: TrainingSetup, matrix: Floats) -> Product:
        """Multiply a matrix by its inverse on the device, and return the product.

        The product also goes through an identity convolution, to show that cuDNN works.
        """

    def trainer(self, setup: TrainingSetup, weights: Weights) -> Trainer: ...

    def release_memory(self) -> None: ...


def load_backend(framework: Framework) -> Backend:
    try:
        return cast(Backend, import_module(f"{__package__}.with_{framework}"))
    except Exception as error:  # a broken installation raises every kind
        problem = f"{FRAMEWORK_NAMES[framework]} cannot be imported: {error}"
        raise SoftwareError(f"{problem}. {install_advice(framework)}") from error
