"""Finds the devices on which PyTorch, numba or CuPy allocate memory during a `with` block.

This tells which cards a user's code used, even if it has freed that memory again.
"""

import sys
from collections import Counter
from contextlib import ExitStack
from typing import Any


class AllocationWatch(ExitStack):
    """A context manager that notes the devices on which GPU libraries allocate memory.

    It watches only the libraries that have already been imported.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[int] = set()
        self._by_torch: Counter[int] = Counter()
        self._open_to_numba: set[int] = set()

    def __enter__(self) -> "AllocationWatch":
        self._by_torch = _torch_allocations()
        for device, context in _numba_contexts().items():
            self._open_to_numba.add(device)
            self._watch_numba(device, context)
        if sys.modules.get("cupy") is not None:
            self._watch_cupy(sys.modules["cupy"])
        return self

    def devices(self) -> set[int]:
        """Return the CUDA ordinals of the devices with an allocation since the `with` began.

        Memory that has since been freed counts, and so does a context that numba has opened.
        """
        by_torch = _torch_allocations() - self._by_torch
        opened_by_numba = _numba_contexts().keys() - self._open_to_numba
        return self._seen | set(by_torch) | opened_by_numba

    def _watch_numba(self, device: int, context: Any) -> None:
        """Wrap the context's `memalloc` to note allocations: numba has no counter or hook."""
        allocate = context.memalloc

        def noting(*args: object, **kwargs: object) -> object:
            self._seen.add(device)
            return allocate(*args, **kwargs)

        context.memalloc = noting
        self.callback(setattr, context, "memalloc", allocate)

    def _watch_cupy(self, cupy: Any) -> None:
        seen = self._seen

        class NotingHook(cupy.cuda.MemoryHook):  # type: ignore[misc]
            name = f"gpuaccept-{id(seen)}"  # CuPy refuses two hooks of one name

            def malloc_preprocess(self, **details: int) -> None:
                seen.add(details["device_id"])

        self.enter_context(NotingHook())


def _torch_allocations() -> Counter[int]:
    """Return how many allocations PyTorch has ever made on each device."""
    counts: Counter[int] = Counter()
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda is not None and torch_cuda.is_initialized():
        # `device_count` reads CUDA_VISIBLE_DEVICES, which may have changed since CUDA started.
        for device in range(len(torch_cuda.default_generators)):
            totals = torch_cuda.memory_stats_as_nested_dict(device)
            counts[device] = totals["allocation"]["all"]["allocated"]
    return counts


def _numba_contexts() -> dict[int, Any]:
    module = sys.modules.get("numba.cuda.cudadrv.driver")
    if module is None:
        return {}
    cards = getattr(module.driver, "devices", {}).items()  # NUMBA_ENABLE_CUDASIM's has none
    return {int(device): x.primary_context for device, x in cards if x.primary_context is not None}
