"""Set-up for the repository's own tests. Users need none of it."""

import os
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import settings
from support.warm_start import warm_popen

from pytest_gpuaccept.plugin.options import settings_of

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Hundreds of processes start, and each would compile our source and pytest's plugins again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its other threads spin as numpy is imported
# The commands that a run suggests name their folder, unless it is on PATH.
os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")

# These folders' tests start first, so that short ones fill the end of the run.
LONGEST_FIRST = ("dry_run", "fleet", "cli", "setup", "matrix", "plugin", "loads")

pytest.register_assert_rewrite("support.runs")

SHARED = Path(__file__).parent.parent / "shared"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Many tests wait on a simulated machine's clock, so more processes than cores is quicker.

    This is not in addopts, which would also reach a user's `pytest --gpu-tier=gate their_test.py`.
    """
    if config.option.help or config.option.version:  # pytest has not parsed the rest
        return
    whole_suite = not config.option.file_or_dir and not settings_of(config.option).is_acceptance
    debugging = config.getoption("usepdb", False)
    unset = getattr(config.option, "numprocesses", 0) is None and not debugging
    if whole_suite and unset and not hasattr(config, "workerinput"):
        config.option.numprocesses, config.option.dist = 8, "loadgroup"


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        os.setsid()  # Linux may share time among sessions, and each of a run's workers has its own
        config.option.loadgroup = True  # a worker reads the command line, which does not say so
    elif sys.platform == "linux":
        config.add_cleanup(warm_popen.warm_start())


@pytest.fixture(autouse=True)
def _cold_start(request):
    if request.node.get_closest_marker("cold_start"):
        request.getfixturevalue("monkeypatch").delenv(warm_popen.FOLDER, raising=False)


def pytest_collection_modifyitems(config, items):
    places = {folder: place for place, folder in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))
    for item in items:
        if item.get_closest_marker("slow") and not config.option.slow:
            item.add_marker(pytest.mark.skip("takes minutes, or needs other programs: add --slow"))


def _shared_folder(name):
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/{name} is not beside this clone")
    return SHARED / name


@pytest.fixture(scope="session")
def captures():
    """Output of real machines, which is read in place and never copied here."""
    return _shared_folder("captures")


@pytest.fixture(scope="session")
def reference():
    """Published results that the floors are tested against."""
    return _shared_folder("reference")


@pytest.fixture(scope="session")
def more_captures():
    """A second collection of real machines' output."""
    return _shared_folder("more-captures")


@pytest.fixture(scope="session")
def cases():
    """Logs and sysfs trees that reproduce public reports, with the right result for each."""
    return _shared_folder("cases")


@pytest.fixture(scope="session")
def telemetry():
    """Readings of real cards under other people's loads."""
    return _shared_folder("telemetry")
