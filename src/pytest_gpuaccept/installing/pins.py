"""Finds the files that pin the releases which ./run, bundles and containers install."""

from pathlib import Path

from .extras import CONSTRAINTS, Extras

# The extras need different releases of PyTorch and of NVIDIA's wheels, so .ci/pin writes a file for
# each. The first extra here that is asked for decides, since it bounds those wheels most tightly.
_FILE_OF_EXTRA = {
    "torch-cu12": "torch-cu12.txt",
    "torch": "torch.txt",
    "pascal-volta": "pascal-volta.txt",
    "tensorflow": "tensorflow.txt",
    "burn-cu13": "torch.txt",  # the framework's pins, so nothing is downloaded twice
    "nccl-cu13": "torch.txt",
    "burn": "tensorflow.txt",
    "nccl": "tensorflow.txt",
    "cu13": "cu13.txt",
    "cu12": "cu12.txt",
    "sim": "cu12.txt",
    "dev": "cu12.txt",
}


def pin_files(extras: Extras) -> list[Path]:
    """Return pip's constraint files for these extras."""
    for extra, name in _FILE_OF_EXTRA.items():
        if extra in extras:
            return [CONSTRAINTS, CONSTRAINTS.with_name("constraints") / name]
    return [CONSTRAINTS]
