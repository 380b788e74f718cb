"""Runs the NVML probe on a simulated machine, in a process of its own, and brings the readings."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

from pytest_gpuaccept.probes import nvml


def run_simulated(options, *python_arguments):
    simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", *options, "--"]
    return subprocess.check_output([*simulate, sys.executable, *python_arguments])


def read_simulated(*options):
    return pickle.loads(run_simulated(options, __file__))


if __name__ == "__main__":
    driver = nvml.read_driver()
    indexes = range(driver.card_count)
    readout = SimpleNamespace(
        driver=driver,
        watching=[nvml.watch_xids(index) for index in indexes],
        cards=[nvml.read_card(index) for index in indexes],
        states=[nvml.read_state(index) for index in indexes],
        pulses=[nvml.read_pulse(index) for index in indexes],
    )
    pickle.dump(readout, sys.stdout.buffer)
