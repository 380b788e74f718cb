"""A worker cannot import a test module or a conftest, so their functions travel whole."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cloudpickle
import pytest


@contextmanager
def pickled_by_value(item: pytest.Item) -> Iterator[None]:
    plugins = item.config.pluginmanager.get_plugins()
    conftests = [x for x in plugins if str(getattr(x, "__file__", "")).endswith("conftest.py")]
    with ExitStack() as undo:
        for module in filter(None, (getattr(item, "module", None), *conftests)):
            name = getattr(module, "__name__", "")
            if name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
