"""Python runs this as it starts, in every process of the tests that has this folder on its path."""

import os

if "GPUACCEPT_SIMULATION" in os.environ and "WARM_START_FOLDER" in os.environ:
    import subprocess

    import warm_popen

    subprocess.Popen = warm_popen.Popen
