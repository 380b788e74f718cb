"""What the suite's tests share. A load runs on all cards at once, when it is first asked for."""

import pytest


@pytest.fixture
def spec(machine):
    return machine.rig.recorder.spec


@pytest.fixture
def everyone(machine):
    """The history of every card in the machine, for rules that compare like cards."""
    return machine.rig.histories
