"""Runs the NVML probe on a simulated machine, in a process of its own, and brings the readings."""

import subprocess
import sys
from types import SimpleNamespace

from support.simulated_machine import on_machine

from pytest_gpuaccept.probes import nvml


def run_simulated(options, *python_arguments):
    simulate = [sys.executable, "-m", "pytest_gpuaccept", "simulate", *options, "--"]
    return subprocess.check_output([*simulate, sys.executable, *python_arguments])


def read_simulated(*options):
    return on_machine(options, _read)


def _read(bench):
    driver = nvml.read_driver()
    indexes = range(driver.card_count)
    return SimpleNamespace(
        driver=driver,
        watching=[nvml.watch_xids(index) for index in indexes],
        cards=[nvml.read_card(index) for index in indexes],
        states=[nvml.read_state(index) for index in indexes],
        pulses=[nvml.read_pulse(index) for index in indexes],
    )
