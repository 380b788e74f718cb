"""Says whether an NVIDIA GPU machine is fit for work. docs/interface.md lists what is public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .record.reading import Absent
    from .running.handles import Gpu, Machine, Soak

__version__ = "0.2.0"
__all__ = ["Absent", "Gpu", "Machine", "Soak", "__version__"]


def __getattr__(name: str) -> object:
    """Import a public name on its first use, since every pytest run imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = ".record.reading" if name == "Absent" else ".running.handles"
    return getattr(import_module(home, __name__), name)
