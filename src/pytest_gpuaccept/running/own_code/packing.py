"""Pickles a test's function, its arguments and its result.

Functions and data go by value, so the worker sees what the test sees. What cannot, such as a Triton
kernel, goes by name, and the worker imports its module.
"""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module, util
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

import cloudpickle

from pytest_gpuaccept.probes.visibility import VARIABLE
from pytest_gpuaccept.running.processes.messages import LARGE_BYTES, Packet, pack

from . import arrays

_ADVICE = "Create that object inside the function, or at the top level of the test's module."


def pack_call(call: object) -> Packet:
    """Pickle a function with its arguments. Arrays on a card are copied to the worker's card."""
    __tracebackhide__ = True
    try:
        return pack(call, _CallPickler)
    except (TypeError, RuntimeError, pickle.PickleError):
        names = dict(_unpicklable_globals())
    try:
        return pack(call, type("NamingPickler", (_CallPickler,), {"names": names}))
    except (TypeError, RuntimeError, pickle.PickleError) as error:
        why = f"an object that the function uses cannot be pickled for the card's process ({error})"
        raise TypeError(f"{why}. {_ADVICE}") from None


def pack_result(result: object) -> Packet:
    """Pickle a result. GPU arrays are copied to the host, so that pytest need not start CUDA."""
    return pack(result, _ResultPickler)


class _ArrayPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that sends large NumPy arrays and tensors as out-of-band buffers, uncopied."""

    def reducer_override(self, value: Any) -> Any:
        library = arrays.library_of(value)
        if library == "torch" and _is_large_dense_cpu_tensor(value):
            as_bytes = value.reshape(-1).view(sys.modules["torch"].uint8).numpy()
            return arrays.tensor_of, (as_bytes, value.dtype, tuple(value.shape))
        if library == "numpy" and value.nbytes >= LARGE_BYTES and not value.flags.forc:
            return _same, (value.copy(),)
        if isinstance(value, CodeType):  # cloudpickle drops its file's name, and so its source
            return _code_of_file, (self.dispatch_table[CodeType](value)[1], value.co_filename)
        return super().reducer_override(value)


class _ResultPickler(_ArrayPickler):
    def reducer_override(self, value: Any) -> Any:
        if arrays.is_on_card(value):
            return _same, (arrays.to_host(value),)
        return super().reducer_override(value)


class _CallPickler(_ArrayPickler):
    names: ClassVar[dict[int, tuple[ModuleType, str]]] = {}  # more to send by name, by their id

    def reducer_override(self, value: Any) -> Any:
        home = self.names.get(id(value))
        if home is None and _is_numba_kernel(value):
            return _compiled_once, (_pickled_kernel(value),)
        home = home or _home_of_kernel(value)
        if home:
            module, name = home
            is_test_module = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            if is_test_module:
                return _global_of_file, (module.__name__, module.__file__, name)
            return _global_of_module, (module.__name__, name)
        if arrays.is_on_card(value):
            return arrays.copy_on_card(value)
        return super().reducer_override(value)


def _is_large_dense_cpu_tensor(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or vars(tensor):
        return False
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested
    if special or tensor.is_conj() or tensor.is_neg():
        return False
    return bool(tensor.is_cpu and tensor.is_contiguous() and tensor.nbytes >= LARGE_BYTES)


def _pickled_kernel(kernel: object) -> bytes:
    file = io.BytesIO()
    _ArrayPickler(file).dump(kernel)
    return file.getvalue()


def _is_numba_kernel(value: object) -> bool:
    return type(value).__name__ == "CUDADispatcher"


def _home_of_kernel(value: Any) -> tuple[ModuleType, str] | None:
    """Return the module and name of a decorated kernel, such as Triton's; else None."""
    if not callable(value) or isinstance(value, type | FunctionType):
        return None
    function = value
    while "fn" in getattr(function, "__dict__", ()):  # where Triton's tuners keep it
        function = function.fn
    module = sys.modules.get(str(getattr(function, "__module__", "")))
    name = str(getattr(function, "__name__", ""))
    if module is not None and vars(module).get(name) is value:
        return module, name
    return None


def _unpicklable_globals() -> Iterator[tuple[int, tuple[ModuleType, str]]]:
    """Yield the id, module and name of each global of a test module that cannot be pickled.

    The worker gets these by importing the module.
    """
    for module_name in cloudpickle.list_registry_pickle_by_value():
        module = sys.modules[module_name]
        for name, value in list(vars(module).items()):
            # A function or class of the module's own fails only for what it uses.
            is_own = isinstance(value, FunctionType | type) and not hasattr(value, "__wrapped__")
            if is_own or name.startswith("__") or arrays.library_of(value):
                continue
            try:
                pack(value, _CallPickler)
            except Exception:
                yield id(value), (module, name)


def _same(value: object) -> object:
    return value


def _code_of_file(arguments: tuple[Any, ...], path: str) -> CodeType:
    return CodeType(*arguments).replace(co_filename=path)


@lru_cache(maxsize=256)
def _compiled_once(pickled_kernel: bytes) -> object:
    """Unpickle a numba kernel, and cache it so that it is compiled only once."""
    return pickle.loads(pickled_kernel)


def _global_of_module(module_name: str, name: str) -> object:
    return getattr(import_module(module_name), name)


def _global_of_file(module_name: str, path: str, name: str) -> object:
    return getattr(_import_file(module_name, path), name)


@cache
def _import_file(module_name: str, path: str) -> ModuleType:
    """Import a test module or conftest in the worker, where its name alone may not find it."""
    module = sys.modules.get(module_name)
    if module is not None and module.__file__ == path:
        return module
    spec = util.spec_from_file_location(module_name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[module_name] = util.module_from_spec(spec)
    cards = os.environ.get(VARIABLE, "")
    try:
        spec.loader.exec_module(module)
    finally:
        os.environ[VARIABLE] = cards  # many a module sets it at its top
    return module
