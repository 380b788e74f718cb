"""Lists the installed packages, and builds pip's commands to add more."""

import re
import shlex
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from .extras import Extras, with_extras

PROJECT = "pytest-gpuaccept"

Versions = Mapping[str, str]  # by the distribution's normalised name


def installed_versions() -> Versions:
    found: dict[str, str] = {}
    for each in metadata.distributions():
        fields = each.metadata
        if fields is not None and "Name" in fields:  # an interrupted install leaves none
            found.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"])
    return found


def release(version: str) -> tuple[int, ...]:
    """Return a version's major and minor number: "2.5.1" gives (2, 5)."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def cuda_major(versions: Versions) -> int | None:
    """Return the major version of the CUDA that our GPU kernels use, which is cuda-bindings'.

    Return None if cuda-bindings is not among these `versions`.
    """
    if "cuda-bindings" not in versions:
        return None
    return release(versions["cuda-bindings"])[0]


def installed_cuda_major() -> int | None:
    """Return the major version of the installed cuda-bindings, or None if it is not installed."""
    try:
        return cuda_major({"cuda-bindings": metadata.version("cuda-bindings")})
    except metadata.PackageNotFoundError:
        return None


def clone() -> Path | None:
    """Return the clone that this code runs from, unless it was installed from a wheel."""
    top = Path(__file__).parents[2]
    if top.name == "src" and (top.parent / "pyproject.toml").exists():
        return top.parent
    return None


def pip_command(*arguments: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", *arguments])


def install_command(extras: Extras) -> str:
    """Return the pip command that installs these extras.

    It never asks the index for this project by name, which could be a stranger's package.
    """
    folder = clone()
    if folder:
        return pip_command("install", "-e", with_extras(str(folder), extras))
    from packaging.markers import Marker  # pytest brings it, but ./run comes before pytest

    wanted = []
    for line in metadata.requires(PROJECT) or ():
        requirement, _, marker = line.partition(";")
        if "extra" in marker and any(Marker(marker).evaluate({"extra": name}) for name in extras):
            wanted.append(requirement.strip())
    return pip_command("install", *dict.fromkeys(wanted))
