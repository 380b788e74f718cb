"""Python runs this as it starts, in every process of the tests that has this folder on its path."""

import gc
import os

gc.set_threshold(50_000)  # by default a seventh of a short run's time goes to collecting

if "GPUACCEPT_SIMULATION" in os.environ and "WARM_START_FOLDER" in os.environ:
    import subprocess

    import warm_popen

    subprocess.Popen = warm_popen.Popen
