"""Applies a spec's severities and waivers to the fleet's own checks.

A spec's terms are its settings as text, by dotted key, such as `limits.fleet.peers.severity`.
"""

from collections.abc import Iterable, Mapping

from pytest_gpuaccept.limits.overrides import Override
from pytest_gpuaccept.record.check import Check, Severity

_SEVERITIES: dict[str, Severity] = {"fail": "fail", "warn": "warn"}


def apply_terms(check: Check, terms: Mapping[str, str]) -> Check:
    """Return the check with the spec's severity or waiver for it applied."""
    override = Override(
        severity=_SEVERITIES.get(terms.get(f"limits.{check.name}.severity", "")),
        severity_origin="the spec",
        waiver=terms.get(f"limits.{check.name}.waive", ""),
    )
    return override.apply(check, bounded=False)


def must_pass(name: str, terms: Mapping[str, str]) -> bool:
    """Say whether the spec makes this check fail where it would otherwise only warn."""
    return apply_terms(Check(name=name, outcome="warn"), terms).outcome == "fail"


def merge_terms(layers: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Merge several specs' settings, each given by dotted key, with later ones winning.

    A later severity for a check also removes an earlier waiver of that check.
    """
    terms: dict[str, str] = {}
    for layer in layers:
        for key in layer:
            terms.pop(key.removesuffix(".severity") + ".waive", None)
        terms |= layer
    return terms


def failing_terms(terms: Mapping[str, str] | None) -> dict[str, str]:
    """Return only those of a spec's settings that give a fleet check the severity "fail".

    Waivers are left out, so that a node's own spec cannot excuse it from the fleet's checks.
    """
    return {
        key: value
        for key, value in (terms or {}).items()
        if key.startswith("limits.fleet.") and key.endswith(".severity") and value == "fail"
    }
