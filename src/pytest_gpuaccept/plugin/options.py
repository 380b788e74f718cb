"""Defines the `--gpu-` options, and refuses pytest options that conflict with them."""

import argparse
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.running.settings import Settings, refuse

_REPEATABLE = {
    "--gpu-capture": ("FILE", "judge saved output of nvidia-smi, dmesg or a burn, or 'example'"),
    "--gpu-spec": (
        "FILE|vast|delivery",
        "the hardware that was ordered, and your own limits; a later spec overrides an earlier",
    ),
    "--gpu-packing-list": ("FILE", "serial numbers to reconcile: CSV or Excel"),
}
# The options that a project's pytest configuration can set, as gpu_select and so on.
_NUMBER = "float" if pytest.version_tuple >= (8, 4) else "string"
_CONFIGURABLE = {
    "select": "string",
    "wait": _NUMBER,
    "required": "bool",
    "min_images_per_sec": _NUMBER,
    "max_temp": _NUMBER,
    "spec": "linelist",
    "baseline": "string",
    "out": "string",
}
_RUNS_NO_TEST = "runs no test"
_SPLITS_THE_RUN = "runs tests in other processes, but one process must test all the cards together"
# pytest's and other plugins' options that an acceptance run refuses, by their attribute.
_NOT_FOR_ACCEPTANCE = {
    "showfixtures": ("--fixtures", _RUNS_NO_TEST),
    "show_fixtures_per_test": ("--fixtures-per-test", _RUNS_NO_TEST),
    "markers": ("--markers", _RUNS_NO_TEST),
    "cacheshow": ("--cache-show", _RUNS_NO_TEST),
    "setupplan": ("--setup-plan", _RUNS_NO_TEST),
    "setuponly": ("--setup-only", _RUNS_NO_TEST),
    "lf": ("--last-failed", "leaves tests out without recording it"),
    "numprocesses": ("xdist's -n", _SPLITS_THE_RUN),
    "tx": ("xdist's --tx", _SPLITS_THE_RUN),
    "looponfail": ("xdist's --looponfail", _SPLITS_THE_RUN),
    "forked": ("--forked", _SPLITS_THE_RUN),
}


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpuaccept", "GPU acceptance").addoption
    add("--gpu-hours", type=_amount, metavar="H", help="certify this machine, in H hours")
    add("--gpu-minutes", type=_amount, metavar="M", help="certify this machine, in M minutes")
    tiers = (
        "run a short test, with no long soak: 'gate' reads the cards' health in seconds; 'burn' "
        "loads them for 5 minutes, or --gpu-minutes, and needs neither PyTorch nor TensorFlow; "
        "'standard' takes a few minutes, and also trains"
    )
    add("--gpu-tier", choices=("gate", "burn", "standard"), help=tiers)
    for flag, (metavar, what) in _REPEATABLE.items():
        add(flag, action="append", metavar=metavar, help=f"{what}; repeatable")
    add("--gpu-count", type=int, metavar="N", help="the machine must have N cards")
    add("--gpu-min-images-per-sec", type=float, metavar="X", help="ResNet-50's floor on each card")
    add("--gpu-max-temp", type=float, metavar="C", help="the highest core temperature allowed")
    add("--gpu-select", metavar="LIST", help="cards by NVML index or UUID prefix")
    add("--gpu-wait", type=_amount, metavar="SECONDS", help="wait this long for a busy card")
    add("--gpu-out", metavar="DIR", help="the run's folder (gpuaccept-results/HOST-TIME)")
    keep = "delete all but the last N finished runs with this run's user, host and scope"
    add("--gpu-keep", type=int, metavar="N", help=keep)
    add("--gpu-baseline", metavar="RUN", help="fail figures over 10%% worse than in that run")
    retest = "after a repair: run the shortest test that can clear RUN's findings"
    add("--gpu-retest", metavar="RUN", help=retest)
    repair = "what was repaired before this run; needed to clear a card that once gave wrong data"
    add("--gpu-repair", metavar="TEXT", help=repair)
    required = "in your own suite: fail, not skip, where there is no GPU"
    add("--gpu-required", action="store_true", default=None, help=required)
    for name, kind in _CONFIGURABLE.items():
        what = f"the default of --gpu-{name.replace('_', '-')}, in your own suite"
        parser.addini(f"gpu_{name}", what, kind, None)  # type: ignore[arg-type]


def settings_of(option: argparse.Namespace) -> Settings:
    """Return the settings that the parsed `--gpu-` options give."""
    return Settings(**{x.name: getattr(option, f"gpu_{x.name}") for x in fields(Settings)})


def settings_for(config: pytest.Config) -> Settings:
    """Return the command line's settings, with defaults from the project's pytest configuration."""
    settings = settings_of(config.option)
    for name in _CONFIGURABLE:
        if not settings.given(name):
            try:
                configured = _configured(config, name)
                if configured is not None:
                    settings = replace(settings, **{name: configured})
            except (TypeError, ValueError, argparse.ArgumentTypeError, pytest.UsageError) as error:
                raise pytest.UsageError(f"gpu_{name} in {config.inipath}: {error}") from None
    return settings


def turns_folder(workerinput: Mapping[str, str]) -> Path:
    """Return the folder in which the workers of one xdist run keep their locks on the cards."""
    return Path(tempfile.gettempdir(), f"gpuaccept-turns-{workerinput['testrunuid']}")


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def refuse_repeats(typed: Sequence[str]) -> None:
    """Refuse an option that is typed twice with different values. Overriding addopts is fine."""
    last: dict[str, str] = {}
    for word, following in zip(typed, (*typed[1:], ""), strict=False):
        name, equals, value = str(word).partition("=")
        if name.startswith("--gpu-") and name not in (*_REPEATABLE, "--gpu-required"):
            if not equals:
                value = following
            earlier, last[name] = last.get(name, value), value
            if earlier != value and (earlier, value) != ("gate", "standard"):  # which includes it
                refuse([name], f"is given twice, as {earlier} and as {value}: give it once")


def refuse_for_acceptance(config: pytest.Config, *, shipped: bool) -> None:
    """Refuse the options of pytest and other plugins that would spoil an acceptance run."""
    for attribute, (flag, why) in _NOT_FOR_ACCEPTANCE.items():
        if config.getoption(attribute, None):
            refuse([flag], f"cannot go with an acceptance run: it {why}")
    if config.pluginmanager.has_plugin("html") and not config.pluginmanager.has_plugin("metadata"):
        refuse(["-p no:metadata"], "breaks report.html: add -p no:html to turn off pytest-html too")
    if shipped:
        renamed = [f"-o {x}" for x in config.option.override_ini or () if x.startswith("python_")]
        refuse(renamed, "cannot go with the shipped suite: it leaves tests out with no record")


def _configured(config: pytest.Config, name: str) -> Any:
    """Return an option's value from the project's pytest configuration, or None.

    A path is taken as relative to that file's folder.
    """
    value = config.getini(f"gpu_{name}")
    if value is None or value is False or value == []:
        return None
    if not str(value).strip():
        raise ValueError("it is empty")
    folder = config.inipath.parent if config.inipath else config.rootpath
    if name == "spec":
        return [_spec_path(spec, folder) for spec in value]
    if name in ("baseline", "out"):
        return os.path.relpath(folder / Path(value).expanduser(), config.invocation_params.dir)
    if _CONFIGURABLE[name] == "bool" or name == "select":
        return value
    return _amount(str(value))


def _spec_path(spec: str, folder: Path) -> str:
    """Resolve a spec file's path against `folder`. A built-in spec's name is returned as it is."""
    if spec in ("vast", "delivery"):
        return spec
    return str(folder / spec)


def _amount(text: str) -> float:
    with suppress(ValueError):
        number = float(text)
        if 0 <= number < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more, such as 2 or 0.5")
