"""Refuses a network test whose ranks would find no PyTorch, as far as that can be seen here."""

import importlib.util
import tarfile
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError

from ..state import Site

NEEDS_TORCH = (
    "The network test needs PyTorch on each node: pip install 'pytest-gpuaccept[torch]' "
    "(with a driver before 580, [torch-cu12]), or gpuaccept bundle --extras=torch."
)
_IN_ENVIRONMENT = "lib*/python*/site-packages/torch"


def require_torch(site: Site, bundle: Path | None, *, inherits_path: bool) -> None:
    """Raise if PyTorch is missing. Under an image, prefix or set-up, only the ranks can tell."""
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


def _may_hold_torch(environment: Path) -> bool:
    settings = environment / "pyvenv.cfg"
    if not settings.is_file() or b"system-site-packages = true" in settings.read_bytes():
        return True
    return any(environment.glob(_IN_ENVIRONMENT))
