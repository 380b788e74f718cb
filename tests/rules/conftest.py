import pytest
from support.adapter_trees import Tree

from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """An empty sysfs, in place of this machine's, to which a test adds adapters."""
    monkeypatch.setenv(SIMULATION_VARIABLE, str(tmp_path))
    return Tree(tmp_path / "root")
