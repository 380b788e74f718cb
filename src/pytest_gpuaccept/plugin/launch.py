"""Runs the built-in acceptance suite without the pytest configuration of the current folder.

A project's addopts can drop checks, or name tests of its own that then pass in the suite's
place. By the time that a plugin is asked, pytest has chosen that project's configuration, so
the suite gets a second pytest with its own.
"""

import os
from pathlib import Path

import pytest

from .options import settings_of

_RELAUNCH = pytest.StashKey[bool]()
_MARKER = "gpuaccept-suite"


class _SecondPytest:
    """A plugin that identifies the nested pytest run, and holds the user's typed arguments."""

    __name__ = _MARKER

    def __init__(self, typed: tuple[str, ...]) -> None:
        self.typed = typed


def suite_folder() -> Path:
    """Return the built-in acceptance suite's folder: in the package, or at the top of a clone."""
    package = Path(__file__).resolve().parent.parent
    shipped = package / "acceptance"
    if shipped.is_dir():
        return shipped
    return package.parents[1] / "acceptance"


def is_shipped_suite(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin(_MARKER)


def typed_arguments(config: pytest.Config) -> tuple[str, ...]:
    return getattr(config.pluginmanager.get_plugin(_MARKER), "typed", config.invocation_params.args)


def ignore_project(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """If the built-in suite is asked for, ignore the project's conftest and addopts.

    Also note that `run_shipped_suite` must then run that suite in a nested pytest.
    """
    if is_shipped_suite(config) or not settings_of(config.known_args_namespace).is_acceptance:
        return
    typed = list(config.invocation_params.args)
    asked = parser.parse_known_args(typed)
    if settings_of(asked).is_acceptance and not asked.file_or_dir:
        config.stash[_RELAUNCH] = True
        config.known_args_namespace.noconftest = True
        args[:] = typed


def run_shipped_suite(config: pytest.Config) -> int | None:
    """Run the built-in suite in a nested pytest, and return its exit code.

    Return None unless this is an acceptance run that names no tests of its own.
    """
    if not config.stash.get(_RELAUNCH, False):
        return None
    suite, typed = suite_folder(), config.invocation_params.args
    ours = [f"--config-file={suite / 'pytest.ini'}", f"--rootdir={suite.parent}"]
    if config.getoption("verbose", 0) <= 0:  # the tests are hidden, and so is their percentage
        ours += ["-o", "console_output_style=classic"]
    plugins = [*(config.invocation_params.plugins or ()), _SecondPytest(typed)]
    addopts = os.environ.pop("PYTEST_ADDOPTS", None)
    try:
        return pytest.main([*typed, *ours, f"--confcutdir={suite}", str(suite)], plugins)
    finally:
        if addopts is not None:
            os.environ["PYTEST_ADDOPTS"] = addopts
