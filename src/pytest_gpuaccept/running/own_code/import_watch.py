"""Tells when code in this process is about to import a library that can load a card."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CUDA_LIBRARIES = ("numba.cuda", "torch", "cupy", "tensorflow", "jax", "pycuda", "cuda.bindings")


def has_cuda_library() -> bool:
    """Say whether this process has imported a library that can use CUDA, such as PyTorch."""
    return any(sys.modules.get(name) is not None for name in _CUDA_LIBRARIES)


@contextmanager
def before_cuda_import(callback: Callable[[], None]) -> Iterator[None]:
    """Within the block, call `callback` just before a library that can use CUDA is imported.

    If the callback raises, the import fails with that error.
    """
    finder = _WatchingFinder(callback)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]


class _WatchingFinder:
    """An import hook that gives each CUDA library a `_WatchingLoader`.

    The callback is left to the loader because a finder is also called by code that only asks
    whether a library is installed.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _CUDA_LIBRARIES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):  # an old kind, which Python tolerates
                continue
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if spec.loader is not None:
                loader: Any = _WatchingLoader(spec.loader, self._callback)
                spec.loader = loader
            return spec
        return None


class _WatchingLoader:
    """Wraps a module's loader, to call `callback` just before the module is created."""

    def __init__(self, loader: Any, callback: Callable[[], None]) -> None:
        self._loader, self._callback = loader, callback

    def create_module(self, spec: ModuleSpec) -> Any:
        self._callback()
        if isinstance(spec.loader, _WatchingLoader):
            spec.loader = self._loader
        return self._loader.create_module(spec)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
