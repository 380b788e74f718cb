"""Refuses a network test whose ranks would find no PyTorch, as far as that can be seen here."""

import importlib.util
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept.fleet.jobs.state import Site
from pytest_gpuaccept.installing.extras import VOLTA
from pytest_gpuaccept.record.errors import InputError

NEEDS_TORCH = (
    "The network test needs PyTorch on each node: pip install 'pytest-gpuaccept[torch]' "
    "or, for a V100 or a driver before 580, [torch-cu12]. Keep it apart from an environment that "
    "has TensorFlow. For a bundle, give torch or torch-cu12 to gpuaccept bundle --extras."
)
_IN_ENVIRONMENT = "lib*/python*/site-packages/torch"


def require_torch(site: Site, bundle: Path | None, *, inherits_path: bool) -> None:
    """Raise InputError if the bundle or environment that the nodes will use has no PyTorch.

    Nothing is raised where that cannot be known from here: with --image, --prefix or --setup, or if
    there is no bundle and the nodes do not share this machine's software (`inherits_path`).
    """
    if site.image or site.prefix or site.setup:
        return
    environment = Path(site.environment)
    if bundle:
        with tarfile.open(bundle, "r|gz") as members:
            found = any(Path(member.name).name.startswith("torch-") for member in members)
        where = str(bundle)
    elif not inherits_path:
        return
    elif site.environment:
        found, where = _may_hold_torch(environment), site.environment
    else:
        found, where = bool(importlib.util.find_spec("torch")), "This environment"
    if not found:
        raise InputError(f"{where} has no PyTorch. {NEEDS_TORCH}")


def lacks_code_for(capability: tuple[int, int], architectures: Sequence[str]) -> str:
    """Return a message if the card is older than all that PyTorch was built for, or else "".

    `architectures` is PyTorch's own list, with names such as "sm_75".
    """
    numbers = [int(number) for number in re.findall(r"_(\d+)", " ".join(architectures))]
    oldest = divmod(min(numbers, default=0), 10)
    if capability >= oldest:
        return ""
    why = "its PyTorch starts at compute capability {}.{}, and a card has {}.{}"
    if capability >= VOLTA:
        advice = "install the extra torch-cu12 in its place"
    else:
        advice = "none of our extras has a PyTorch for such cards, so use --network-device=cpu"
    return f"{why.format(*oldest, *capability)}: {advice}"


def _may_hold_torch(environment: Path) -> bool:
    settings = environment / "pyvenv.cfg"
    if not settings.is_file() or b"system-site-packages = true" in settings.read_bytes():
        return True
    return any(environment.glob(_IN_ENVIRONMENT))
