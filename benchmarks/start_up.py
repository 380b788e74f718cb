"""What the plugin costs: the gate beside a bare kernel test, and an unrelated run without it.

python benchmarks/start_up.py [ROUNDS]      on the simulator; add --hardware for this machine's card
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PYTEST = [sys.executable, "-m", "pytest", "-q"]
BARE_KERNEL = """
def test_kernel():
    import numpy as np
    from numba import cuda

    @cuda.jit
    def fill(values):
        values[cuda.grid(1)] = 1

    values = cuda.to_device(np.zeros(256))
    fill[1, 256](values)
    assert values.copy_to_host().all()
"""


def seconds(command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def compare(what, ours, theirs, folder, rounds, target):
    """The two alternate, after one round that fills the caches."""
    pairs = [(seconds(ours, folder), seconds(theirs, folder)) for _ in range(rounds + 1)][1:]
    ours_s, theirs_s = (median(column) for column in zip(*pairs, strict=True))
    ratio = median(a / b for a, b in pairs)
    print(f"{what}: {ours_s:.3f} s against {theirs_s:.3f} s, ratio {ratio:.2f} (target {target})")


def main():
    if "--hardware" not in sys.argv and "GPUACCEPT_SIMULATION" not in os.environ:
        simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", "--gpus=1", "--"]
        os.execv(sys.executable, [*simulate, sys.executable, *sys.argv])
    os.environ.pop("NUMBA_CACHE_DIR", None)  # the simulator sets it, and only the gate would gain
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each round would compile the plugin
    rounds = next((int(word) for word in sys.argv[1:] if word.isdigit()), 10)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_bare.py").write_text(BARE_KERNEL)
        Path(folder, "test_unrelated.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
        gate = [*PYTEST, "--gpu-tier=gate", "--gpu-select=0"]
        bare = [*PYTEST, "-p", "no:gpuaccept", "test_bare.py"]
        mark = "SIMULATED " if "GPUACCEPT_SIMULATION" in os.environ else ""
        compare(f"{mark}gate on one card / bare kernel test", gate, bare, folder, rounds, 1.5)
        unrelated = [*PYTEST, "test_unrelated.py"]
        without = [*unrelated, "-p", "no:gpuaccept"]
        compare("unrelated run / without the plugin", unrelated, without, folder, 3 * rounds, 1.05)


if __name__ == "__main__":
    main()
