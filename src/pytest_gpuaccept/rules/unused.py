"""Reports the settings and tests that a run was given and never used. Each makes it incomplete."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import Order, Training
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check


def unused_settings(spec: Spec, *, shipped: bool, trains: bool) -> Iterator[Check]:
    """Yield a not-run check for each section of the spec that this kind of run never reads."""
    keys = _set_keys(spec.order)
    if keys and not shipped:
        why = "only the shipped suite reads that section, and it runs when pytest is given no path"
        yield not_done(f"The spec's [order] ({keys}) is unused: {why}")
    keys = _set_keys(spec.training)
    if keys and not trains:
        yield not_done(f"The spec's [resnet] ({keys}) is unused: this run does not train")


def unused_without_certificate(spec: Spec) -> Iterator[Check]:
    """Yield a not-run check if the spec sets keys that only matter to a certificate.

    This is for runs that write no certificate. The keys are `minimum_soak_minutes`, `not_tested`
    and the labels.
    """
    given = {
        "minimum_soak_minutes": spec.minimum_soak_s,
        "not_tested": spec.not_tested,
        **{label.lower(): text for label, text in spec.labels.items()},
    }
    keys = ", ".join(key for key, value in given.items() if value)
    if keys:
        yield not_done(f"The spec's {keys} is unused: this run writes no certificate")


def unmatched_limits(spec: Spec, made: Collection[str]) -> Iterator[Check]:
    """Yield a not-run check for each entry of the spec about a check that was never made.

    `made` names the checks that the run did make.
    """
    name = "network.loopback"
    if spec.loopback == "required" and name not in made:
        yield not_done(
            f"The spec's network_loopback is unused: this run does not make {name}", name
        )
    if spec.disk_folders and "disk.integrity" not in made:
        why = _why_unmade("disk.integrity", made)
        yield not_done(f"The spec's disk_folders is unused: {why}", "disk.integrity")
    # A built-in spec serves every tier, and a user cannot take its later tiers' entries out.
    built_in = {name for name, override in spec.overrides.items() if override.built_in}
    excused = built_in if built_in & set(made) else set()
    for name in spec.overrides:
        if name not in made and name not in excused:
            seen = f'The spec\'s [limits."{name}"] is unused: {_why_unmade(name, made)}'
            yield not_done(seen, name)


def unrun_tests(
    entries: Iterable[Path],
    files: Iterable[Path],
    collected: Collection[Path],
    in_run: Collection[Path],
) -> Iterator[Check]:
    """Yield a not-run check for each test file, or entry in a spec's `tests`, that ran nothing.

    `collected` holds the files that gave tests, and `in_run` those with a test in the run's tiers.
    """
    for file in files:
        if file not in collected:
            yield not_done(f"No test was collected from {file}")
    for entry in entries:
        if not any(file.is_relative_to(entry) for file in in_run):
            seen = f"The spec's tests name {entry}, but no test there is part of this run"
            advice = 'To include a test in every tier, mark it @pytest.mark.gpu_tier("gate").'
            yield replace(not_done(seen), advice=advice)


def not_done(seen: str, name: str = "run.completed") -> Check:
    """Return a not-run check, which makes the run incomplete. `seen` gives the reason."""
    return Check(name=name, outcome="not-run", seen=seen)


def _set_keys(section: Order | Training) -> str:
    # `uniform = false` and its like order nothing: they only take back an earlier spec's `true`.
    given = (key for key, x in vars(section).items() if x is not None)
    return ", ".join(key for key in given if getattr(section, key) or key in ("ecc", "xla"))


def _why_unmade(name: str, made: Collection[str]) -> str:
    kind = CATALOGUE.get(name)
    if kind is None:
        why = "no test made a check of that name"
        close = difflib.get_close_matches(name, made, n=1)
        if close:
            why += f" (did you mean {close[0]}?)"
        return why
    if kind.ordered:
        return "nothing orders that check"
    why = "this run does not make that check"
    if kind.tiers:
        why += f", which is in the shipped suite's {kind.tiers[0]} tier"
    return why
