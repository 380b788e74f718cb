"""Restores the specs, limits and packing lists of an earlier run, for its retest."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_gpuaccept.evidence.kept_inputs import kept_inputs
from pytest_gpuaccept.limits.spec_file import BUILT_IN
from pytest_gpuaccept.record.catalogue import TRAINING_SPEED
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Start
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.running.own_code.figures import read_baseline

from ..session import read_spec
from ..settings import Settings

# The options that set a term, with the type of their value.
_OPTIONS = {
    "count": ("order.count", int),
    "min_images_per_sec": (f"limits.{TRAINING_SPEED}.at_least", float),
    "max_temp": ("limits.thermal.core.at_most", float),
}


def with_inputs_of(
    folder: Path, start: Start, result: Result, asked: Settings, scratch: Path
) -> Settings:
    """Return the settings `asked`, with the specs, packing lists and limits of the run in `folder`.

    The copies of those files that the run saved are unpacked into `scratch`. Raise InputError if
    one is missing, or if that run had a baseline and `asked` has none.
    """
    kept = kept_inputs(folder)
    for name, data in kept.items():
        path = scratch / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    specs = []
    for number, name in enumerate(start.specs, 1):
        copy = next((x for x in kept if x.startswith(f"spec-{number}/")), None)
        if copy is None and name not in BUILT_IN and not Path(name).is_file():
            raise InputError(f"{folder} kept no copy of its spec {name}: put that file back.")
        if copy:
            specs.append(str(scratch / copy))
        else:
            specs.append(name)
    lists = asked.packing_list or [str(scratch / x) for x in kept if x.startswith("packing-list-")]
    names = {check.name for check in result.checks}
    if "order.serials" in names and not lists:
        raise InputError(f"{folder} kept no copy of its packing list: give --gpu-packing-list.")
    if any(word.startswith("--gpu-baseline") for word in start.command) and not asked.baseline:
        raise InputError(f"{folder} was compared with a baseline: give the same --gpu-baseline.")
    settings = replace(asked, spec=specs or None, packing_list=lists or None)
    return replace(settings, **_limit_options(start, settings))


def refuse_laxer_baseline(result: Result, failures: Iterable[Check], asked: Settings) -> None:
    """Raise InputError if a figure that failed earlier would pass against the retest's baseline.

    Otherwise a slow card could be cleared just by choosing a slower baseline.
    """
    baseline = read_baseline(asked)
    for check in failures:
        if baseline and baseline.would_pass(check, result):
            raise InputError(
                f"{baseline.name} would have passed the figure that failed {check.name}: "
                "give the same --gpu-baseline as before."
            )


def _limit_options(start: Start, settings: Settings) -> dict[str, Any]:
    """Return the `count`, `max_temp` and `min_images_per_sec` options that the earlier run had.

    The journal records the limits that were in force (`start.terms`). A limit that differs from
    what the run's specs say must have come from an option.
    """
    terms, of_specs = start.terms or {}, read_spec(settings).terms
    return {
        option: kind(terms[key])
        for option, (key, kind) in _OPTIONS.items()
        if key in terms and terms[key] != of_specs.get(key)
    }
