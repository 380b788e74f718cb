"""The tests' warm start is used where it should be. If it were not, they would only be slow."""

import pytest
from support.runs import run, write

LOOK = """
import os, sys

def test_worker(gpu):
    print("forked:", gpu.run(os.getppid) != os.getpid(), gpu.run(lambda: "numba" in sys.modules))
"""


@pytest.mark.parametrize("forked", [True, pytest.param(False, marks=pytest.mark.cold_start)])
def test_workers_are_forked_unless_the_test_asks_for_a_cold_start(tmp_path, forked):
    write(tmp_path, "test_mine.py", LOOK)
    done = run(tmp_path, "test_mine.py", "-s", machine=["--gpus=1"], out=None)
    assert f"forked: {forked} {forked}" in done.output
