"""A spec: what was ordered, and what the user changes about the checks. See docs/spec.md."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.record.catalogue import CATALOGUE, FLEET_CHECKS, TRAINING_SPEED
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.record.errors import InputError

from .model_names import stated_vram_gib
from .models import find_model
from .order import Order, Training
from .overrides import Override
from .spec_file import BUILT_IN, Keys, SpecSetting, read_settings
from .spec_values import BOUNDS, LABELS, did_you_mean, positive, whole

_HOTTEST_C = 125  # every card has shut itself down by then
# The fleet's checks that a spec may waive or give a severity. Only the fleet's report makes them.
ADJUSTABLE_FLEET_CHECKS = tuple(name for name, kind in FLEET_CHECKS.items() if kind.takes_severity)
# Each pair is in rising order in any limit that can be met.
_RISING = (
    ("at_least", "at_most"),
    ("at_least", "warn_above"),
    ("warn_below", "at_most"),
    ("warn_below", "warn_above"),
)
# Keys that set the same thing in two ways. In a later spec, the first also replaces the second.
_REPLACES = {
    "severity": "waive",
    "model": "exact_name",
    "exact_name": "model",
    "cores_per_gpu": "physical_cores_per_gpu",
    "ubuntu": "ubuntu_server",
    "cpu": "arm_cuda",
}


class Spec(Struct, frozen=True, kw_only=True):
    """What a run is held to: the settings of all its spec files and options, merged."""

    names: tuple[str, ...] = ()
    order: Order = Order()
    labels: dict[str, str] = {}
    minimum_soak_s: float = 0.0
    loopback: Literal["off", "where-possible", "required"] = "off"
    tests: tuple[Path, ...] = ()
    training: Training = Training()
    not_tested: tuple[str, ...] = ()
    disk_folders: tuple[PurePosixPath, ...] = ()
    overrides: dict[str, Override] = {}
    terms: dict[str, str] = {}  # all that bears on the verdict, as "limits.pcie.width.severity"
    order_origins: dict[str, str] = {}  # the spec or option that set each field of the order

    def sets_limit(self, name: str) -> bool:
        return self.limit(name) is not None

    def limit(self, name: str) -> Limit | None:
        """Return the bounds that the spec sets for this check, or None if it sets none."""
        override = self.overrides.get(name)
        return override.limit if override else None

    def apply(self, check: Check, *, bounded: bool = True) -> Check:
        """Return the check with the limit, severity and waiver that the spec sets for it, if any.

        With `bounded=False`, the spec's limit is ignored.
        """
        override = self.overrides.get(check.name)
        if override is None:
            return check
        return override.apply(check, bounded=bounded)


def load_spec(
    sources: Sequence[str],
    *,
    count: int | None = None,
    min_images_per_sec: float | None = None,
    max_temp_c: float | None = None,
    own_tests: bool = False,
) -> Spec:
    """Read and merge the specs.

    A later spec overrides an earlier one key by key, command-line options override all specs, and
    lists are joined.
    """
    files = [read_settings(source) for source in sources]
    given = [setting for file in files for setting in file]
    given += _options(count, min_images_per_sec, max_temp_c)
    tests = _gathered(given, "tests")
    settings: dict[Keys, SpecSetting] = {}
    for setting in (_with_known_check(each, own_tests or bool(tests)) for each in given):
        for key in _superseded(setting):
            if key in settings and settings[key].origin != setting.origin:
                del settings[key]
        settings.pop(setting.key, None)  # so that the dictionary keeps the order of setting
        settings[setting.key] = setting
    ordered = _section(settings, "order")
    soak = settings.get(("minimum_soak_minutes",))
    minimum_soak_s = 60.0 * soak.value if soak else 0.0
    return Spec(
        names=tuple(file[0].origin for file in files),
        order=_order(ordered),
        labels={title: ordered[key].value for key, title in LABELS.items() if key in ordered},
        minimum_soak_s=minimum_soak_s,
        loopback=_loopback(settings.get(("network_loopback",))),
        tests=tests,
        training=Training(**{key: x.value for key, x in _section(settings, "resnet").items()}),
        not_tested=_gathered(given, "not_tested"),
        disk_folders=_gathered(given, "disk_folders"),
        overrides=_overrides(settings),
        terms=_terms(settings, tests),
        order_origins={key: setting.origin for key, setting in ordered.items()},
    )


def dump_spec(order: Mapping[str, object], limits: Mapping[str, Mapping[str, float]]) -> str:
    """Return the TOML text of a spec with this [order] and these [limits]."""
    import tomlkit  # slow to import, and only `gpuaccept baseline` writes specs

    tables = {"order": dict(order), "limits": dict(limits)}
    return tomlkit.dumps({name: table for name, table in tables.items() if table})


def _options(
    count: int | None, speed: float | None, hottest: float | None
) -> Iterator[SpecSetting]:
    for option, key, value, read in (
        ("--gpu-count", ("order", "count"), count, whole),
        ("--gpu-min-images-per-sec", ("limits", TRAINING_SPEED, "at_least"), speed, positive),
        ("--gpu-max-temp", ("limits", "thermal.core", "at_most"), hottest, positive),
    ):
        if value is not None:
            try:
                yield SpecSetting(key, read(value), option)
            except InputError as error:
                raise InputError(f"{option} {error}") from None


def _with_known_check(setting: SpecSetting, has_own_tests: bool) -> SpecSetting:
    """Validate a setting under [limits], and return it with a shipped check's name in lower case.

    It is refused if the check is unknown or cannot take it, such as a bound on a check that has no
    number. Settings of other tables are returned unchanged.
    """
    if setting.key[0] != "limits":
        return setting
    _, name, field = setting.key
    heading = setting._replace(written=setting.written[:-1])
    no_number = f"{name.lower()} has no number for {field} to bound"
    if name.lower() in ADJUSTABLE_FLEET_CHECKS:
        if field in BOUNDS:
            setting.refuse(f"{no_number}: it takes severity or waive.")
        return setting._replace(key=("limits", name.lower(), field))
    if name.lower() not in CATALOGUE:
        # A misspelt limit would never apply, so a user's own names must differ clearly from ours.
        ours = [*CATALOGUE, *ADJUSTABLE_FLEET_CHECKS]
        if not has_own_tests or difflib.get_close_matches(name.lower(), ours, cutoff=0.9):
            heading.refuse(f"unknown check {name[:60]!r}. {did_you_mean(name, ours)}")
        return setting
    name = name.lower()
    if name.startswith("run.") and field not in BOUNDS:
        setting.refuse(f"{name} cannot be waived or given a severity: a run must reach its end.")
    if field in BOUNDS and not CATALOGUE[name].unit:
        if CATALOGUE[name].ordered:
            setting.refuse(f"{no_number}: [order] sets it.")
        setting.refuse(f"{no_number}: it takes severity or waive.")
    if field in BOUNDS and CATALOGUE[name].unit == "°C" and setting.value > _HOTTEST_C:
        setting.refuse(f"{setting.value} is hotter than any card runs. The limit is in °C.")
    return setting._replace(key=("limits", name, field))


def _loopback(setting: SpecSetting | None) -> Literal["off", "where-possible", "required"]:
    """Say whether the network loopback test is off, required, or run only where possible.

    The built-in `delivery` spec cannot require it, since it also serves machines with no adapter.
    """
    if setting is None or not setting.value:
        return "off"
    return "where-possible" if setting.origin == "delivery" else "required"


def _superseded(setting: SpecSetting) -> list[Keys]:
    """Return the other keys that this setting cancels, where an earlier spec has set them.

    For example, a check's `severity` cancels its `waive`, and `model` cancels `exact_name`.
    """
    *table, field = setting.key
    if field not in _REPLACES:
        return []
    return [(*table, _REPLACES[field])]


def _gathered(settings: Sequence[SpecSetting], key: str) -> tuple[Any, ...]:
    """Join the lists that all the specs give under this key, without repeats."""
    return tuple(dict.fromkeys(x for each in settings if each.key == (key,) for x in each.value))


def _terms(settings: dict[Keys, SpecSetting], tests: Sequence[Path]) -> dict[str, str]:
    """Return the settings that can affect the verdict, such as {"order.count": "8"}.

    Each path of the user's own tests is included, as "tests.NAME".
    """
    no_effect = {("tests",), ("not_tested",), *(("order", label) for label in LABELS)}
    terms = {".".join(key): str(x.value) for key, x in settings.items() if key not in no_effect}
    return terms | {f"tests.{path.name}": "run" for path in tests}


def _section(settings: dict[Keys, SpecSetting], name: str) -> dict[str, SpecSetting]:
    return {key[1]: setting for key, setting in settings.items() if key[0] == name}


def _order(settings: dict[str, SpecSetting]) -> Order:
    values = {key: setting.value for key, setting in settings.items() if key not in LABELS}
    if "ram_cap_gib" in values and "ram_per_vram" not in values:
        settings["ram_cap_gib"].refuse("ram_cap_gib caps ram_per_vram, which is not set.")
    if "arm_cuda" in values and not {"cpu", "cuda"} & values.keys():
        settings["arm_cuda"].refuse(
            "arm_cuda replaces the key cpu or cuda on an Arm host, but neither is set. "
            "Set one of them, or remove arm_cuda."
        )
    words = values.get("model")
    if words:
        if "exact_name" in values:
            settings["exact_name"].refuse("set model or exact_name, not both.")
        model = values["model"] = find_model(words)
        # "RTX 3060 12GB" orders one of the two boards that share a name.
        if len(model.variants) > 1 and stated_vram_gib(words):
            values.setdefault("vram_gib", model.vram_gib)
    return Order(**values)


def _overrides(settings: dict[Keys, SpecSetting]) -> dict[str, Override]:
    by_check: dict[str, dict[str, SpecSetting]] = defaultdict(dict)
    for key, setting in settings.items():
        if key[0] == "limits" and key[1] not in ADJUSTABLE_FLEET_CHECKS:
            by_check[key[1]][key[2]] = setting
    return {name: _override(name, fields) for name, fields in by_check.items()}


def _override(name: str, fields: dict[str, SpecSetting]) -> Override:
    bounds = {field: setting for field, setting in fields.items() if field in BOUNDS}
    for low, high in _RISING:
        if low in bounds and high in bounds and bounds[low].value > bounds[high].value:
            latest = [setting for field, setting in bounds.items() if field in (low, high)][-1]
            latest.refuse(
                f"no value of {name} could pass: {low} = {bounds[low].value} "
                f"is over {high} = {bounds[high].value}."
            )
    override = Override(built_in=all(setting.origin in BUILT_IN for setting in fields.values()))
    if bounds:
        origin = ", ".join(dict.fromkeys(setting.origin for setting in bounds.values()))
        values = {field: setting.value for field, setting in bounds.items()}
        override = replace(override, limit=Limit(origin=origin, **values))
    if "severity" in fields:
        severity = fields["severity"]
        override = replace(override, severity=severity.value, severity_origin=severity.origin)
    if "waive" in fields:
        override = replace(override, waiver=fields["waive"].value)
    return override
