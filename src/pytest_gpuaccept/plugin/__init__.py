"""The pytest plugin. Every pytest run imports this, so all else is imported on first use."""

from __future__ import annotations

import re
import shutil
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import pytest

from . import launch, markers, options

if TYPE_CHECKING:
    from pytest_gpuaccept.running.handles import Gpu, Machine, OwnSoak, Soak
    from pytest_gpuaccept.running.session import Session

    from .hooks import GpuHooks

_HOOKS = "gpuaccept-session"
_LENT_MARK = pytest.StashKey[pytest.Mark]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> None:
    launch.ignore_project(early_config, parser, args)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if config.option.help or config.option.version:
        return None
    settings = options.settings_of(config.option)
    with options.as_usage_error():
        options.refuse_repeats(launch.typed_arguments(config))
        settings.validate()
        if settings.is_acceptance:
            options.refuse_for_acceptance(config, shipped=launch.is_shipped_suite(config))
    return launch.run_shipped_suite(config)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in markers.MARKERS:
        config.addinivalue_line("markers", marker)
    if config.option.help or config.option.version:
        return
    settings = options.settings_for(config)
    is_judged_whole = settings.given("spec", "min_images_per_sec", "max_temp", "baseline", "out")
    if settings.is_acceptance:
        from pytest_gpuaccept.quick_import import without_collecting

        with without_collecting():
            from .acceptance import begin_acceptance

        config.pluginmanager.register(begin_acceptance(config), _HOOKS)
    elif is_judged_whole and not hasattr(config, "workerinput"):
        from .own_suite import SUMMARY, SuiteSummary

        config.pluginmanager.register(SuiteSummary(config), SUMMARY)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Under xdist, arrange to delete the workers' folder of card locks when the run ends."""
    folder = options.turns_folder({"testrunuid": node.nodemanager.testrunuid})
    node.config.add_cleanup(partial(shutil.rmtree, folder, ignore_errors=True))


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Make one test for each card, unless the name `gpu` is the user's own fixture or parameter."""
    # `_calls` is private: nothing public tells what another hook has parametrized.
    own_parameter = any("gpu" in call.params for call in metafunc._calls)
    if "_gpuaccept_gpu" in metafunc.fixturenames and not own_parameter:
        _hooks(metafunc.config).parametrize(metafunc)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None, None, None]:
    with options.as_usage_error():
        if config.pluginmanager.has_plugin(_HOOKS) or any(map(markers.needs_gpu, items)):
            _hooks(config).see_collected(items)
        else:
            options.settings_of(config.option).refuse_without_gpu_tests()
    yield
    for item in items:
        if _LENT_MARK in item.stash:
            item.own_markers.remove(item.stash[_LENT_MARK])


@pytest.hookimpl(specname="pytest_collection_modifyitems")
def pytest_collection_modifyitems_for_m(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Give the tests that need a card a temporary `gpu` marker, so that `-m gpu` selects them.

    It is added after a project's own hooks have run, and removed after collection, since the
    project may use a marker called `gpu` for something else.
    """
    if re.search(r"\bgpu\b", config.getoption("markexpr", "")):
        for item in filter(markers.needs_gpu, items):
            item.stash[_LENT_MARK] = pytest.mark.gpu.mark
            item.own_markers.append(item.stash[_LENT_MARK])


@pytest.fixture(scope="session")
def gpu(request: pytest.FixtureRequest, _gpuaccept_gpu: None) -> Gpu:
    """One NVIDIA card. The test runs once for each. A fixture of any scope can take it."""
    parameter = getattr(request, "param", None)
    if not isinstance(parameter, markers.CardParameter) or parameter.index is None:
        pytest.fail("name `gpu` among the test's arguments, so that it runs once for each card")
    return _hooks(request.config).set_up_card(parameter.index, request.scope)


@pytest.fixture
def any_gpu(request: pytest.FixtureRequest, _gpuaccept_any_gpu: None) -> Gpu:
    """One NVIDIA card that is free. The test runs once."""
    index = markers.gpu_of(request.node)
    if index is None:
        pytest.fail("name `any_gpu` among the test's arguments, so that a card is chosen for it")
    return _hooks(request.config).set_up_card(index, "function")


@pytest.fixture(scope="session")
def machine(_gpuaccept_machine: Machine) -> Machine:
    """The machine with all its selected cards."""
    return _gpuaccept_machine


@pytest.fixture(scope="session")
def soak(_gpuaccept_soak: Soak) -> Soak:
    """The telemetry of the soak, a long run of all cards under load.

    The first test to use this runs the soak, for its share of the remaining time budget.
    """
    return _gpuaccept_soak


@pytest.fixture(scope="session")
def soak_with(_gpuaccept_own_soak: OwnSoak) -> OwnSoak:
    """A callable that soaks every card with your own function, in place of the built-in loads."""
    return _gpuaccept_own_soak


# The public fixtures can be overridden, so it is these that tell whether a test uses ours.


@pytest.fixture(scope="session")
def _gpuaccept_session(pytestconfig: pytest.Config) -> Session:
    return _hooks(pytestconfig).session


@pytest.fixture(scope="session")
def _gpuaccept_gpu(_gpuaccept_session: Session) -> None:
    pass


@pytest.fixture(scope="session")
def _gpuaccept_any_gpu(_gpuaccept_session: Session) -> None:
    pass


@pytest.fixture(scope="session")
def _gpuaccept_machine(_gpuaccept_session: Session) -> Machine:
    return _gpuaccept_session.machine


@pytest.fixture(scope="session")
def _gpuaccept_soak(_gpuaccept_session: Session) -> Soak:
    return _gpuaccept_session.run_soak()


@pytest.fixture(scope="session")
def _gpuaccept_own_soak(_gpuaccept_session: Session) -> OwnSoak:
    return _gpuaccept_session.own_soak()


def _hooks(config: pytest.Config) -> GpuHooks:
    """Return this session's GPU hooks. In a user's own suite, the first call registers them."""
    if not config.pluginmanager.has_plugin(_HOOKS):
        from .own_suite import OwnSuiteHooks

        config.pluginmanager.register(OwnSuiteHooks(config), _HOOKS)
    return cast("GpuHooks", config.pluginmanager.get_plugin(_HOOKS))
