"""Renders the certificate: one self-contained HTML file, laid out for the screen and for A4."""

import shlex
from collections import Counter
from collections.abc import Iterator

from pytest_gpuaccept.record.check import show
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import Result

from . import plots, tables, words
from .adapters import adapter_tables
from .causes import findings, next_commands, omissions
from .pages import environment
from .summary import summary
from .timeline import Timeline
from .verified import verified_statement

_STANDARD = "The standard tier, which tests memory, matrix products, copy speeds and training."
_SOAK = "The soak, which tests heat, fans, power steps and faults that take hours to show."
_OUTSIDE_SCOPE = {
    "gate": (_STANDARD, _SOAK),
    "burn": (
        "Training: no framework was started, so neither its speed nor its results are known.",
        "The host's memory, processors and disks under load.",
        "The soak, which finds faults that take hours to show.",
    ),
    "standard": (_SOAK,),
    "soak": (),
    "custom": ("The built-in acceptance suite, which did not run, apart from any checks above.",),
}


def certificate_html(result: Result, timeline: Timeline) -> str:
    """Return the certificate of a run as one HTML page."""
    # The few idle seconds of a gate make no curve worth the wait.
    is_plotted = result.scope != "gate" or timeline.logged_s > 0
    drawn = plots.Plots(result, timeline) if is_plotted else None
    template = environment().get_template("certificate.html")
    return template.render(
        result=result,
        timeline=timeline,
        gpus={gpu.index: gpu for gpu in result.gpus},
        statement=_statement(result),
        machine=_machine(result, timeline),
        summary=summary(result),
        verified=verified_statement(result),
        findings=findings(result),
        next_commands=next_commands,
        not_run=omissions(result),
        not_applicable=tables.not_applicable(result),
        not_tested=list(_not_tested(result)),
        software=_software(result, timeline),
        adapters=adapter_tables(result, timeline.inventory),
        tables=tables,
        plots=drawn,
        frame=plots,
    )


def _statement(result: Result) -> str:
    found = findings(result)
    failed = [finding for finding in found if finding.outcome == "fail"]
    warnings = words.counted(len(found) - len(failed), "warning")
    if result.verdict == "fail":
        where = words.subjects(x for finding in failed for x in finding.subjects)
        return f"{words.counted(len(failed), 'fault')} found, on {where}."
    if result.verdict == "incomplete":
        return "Nothing has failed, but not every required check has run."
    if found:
        return f"Every required check ran and none failed. Read the {warnings} below."
    return "Every required check ran and none failed."


def _machine(result: Result, timeline: Timeline) -> dict[str, str]:
    host = timeline.inventory.host
    models = Counter(gpu.name or "unknown model" for gpu in result.gpus)
    inside = [word for word, is_so in (("container", host.container), ("WSL", host.wsl)) if is_so]
    details = {
        "Cards": ", ".join(f"{n} \N{MULTIPLICATION SIGN} {name}" for name, n in models.items())
        or "none found",
        "Driver": result.driver,
        "Machine": _joined(known(host.product), known(host.serial) and f"serial {host.serial}"),
        "Processor": _processor(host),
        "System": _joined(known(host.system), known(host.architecture), *inside),
        "Specs": ", ".join(result.specs),
        "Captures": ", ".join(timeline.start.captures),
    }
    return {name: value for name, value in details.items() if value}


def _processor(host: Host) -> str:
    cores, ram_gib = known(host.cores), known(host.ram_gib)
    parts = [known(host.cpu)]
    if cores:
        parts.append(f"{show(cores)} cores")
    if ram_gib:
        parts.append(f"{ram_gib:,.0f} GiB RAM")
    return _joined(*parts)


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _not_tested(result: Result) -> Iterator[str]:
    if result.source == "capture":
        yield "This suite's loads, which did not run: a capture is other programs' saved output."
    else:
        yield from _OUTSIDE_SCOPE[result.scope]
    left_out = [gpu.index for gpu in result.gpus if not gpu.selected]
    if left_out:
        yield f"{words.subjects(left_out)}: not selected for this run."
    yield from result.not_tested


def _software(result: Result, timeline: Timeline) -> dict[str, str]:
    versions = {
        "pytest-gpuaccept": timeline.start.version,
        "pytest-gpuaccept commit": timeline.start.commit,
        "NVIDIA driver": result.driver,
        "Driver's CUDA": ".".join(map(str, known(timeline.inventory.driver.cuda) or ())),
        "Kernel": known(timeline.inventory.host.kernel),
        **result.software,
        "Command": shlex.join(timeline.start.command),
    }
    return {name: version for name, version in versions.items() if version}
