"""A result in the text format of node_exporter's textfile collector."""

from collections.abc import Iterable, Iterator, Mapping

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.result import EXIT_CODES, Figure, Result

from . import words

_Samples = Iterable[tuple[Mapping[str, object], float]]


def metrics(result: Result) -> str:
    """Return a result as Prometheus metrics.

    Every series is labelled with the run's source and scope, so that a simulation shows as one.
    """
    run = {"source": result.source, "scope": result.scope}
    lines = []
    for name, meaning, samples in _families(result):
        lines += [f"# HELP gpuaccept_{name} {meaning}", f"# TYPE gpuaccept_{name} gauge"]
        # node_exporter drops a whole file in which a series comes twice.
        series = {_labels({**run, **labels}): value for labels, value in samples}
        lines += [f"gpuaccept_{name}{{{labels}}} {value}" for labels, value in series.items()]
    return "\n".join(lines) + "\n"


def _families(result: Result) -> Iterator[tuple[str, str, _Samples]]:
    yield (
        "verdict",
        "One series each for pass, fail and incomplete: 1 for the run's verdict, and otherwise 0.",
        [({"verdict": verdict}, int(verdict == result.verdict)) for verdict in EXIT_CODES],
    )
    started = words.start_of(result)
    started_s = started.timestamp() if started else 0
    for name, meaning, value in (
        ("start_timestamp_seconds", "When the run began.", started_s),
        ("in_progress", "1 until the run has ended.", int(result.ending == "in-progress")),
        ("duration_seconds", "The length of the run.", result.duration_s),
        ("load_seconds", "Time under load of the least loaded card tested.", result.load_s),
        ("cards_tested", "Cards that were tested to the end.", result.cards_tested),
        ("cards_present", "Cards in the machine.", result.cards_present),
    ):
        yield name, meaning, [({}, value)]
    yield (
        "card_info",
        "Which physical card an index stands for.",
        [
            ({"gpu": x.index, "uuid": x.uuid, "model": x.name, "pci": x.pci, "serial": x.serial}, 1)
            for x in result.gpus
        ],
    )
    yield (
        "check",
        "Always 1: the outcome is in a label. The gpu label is empty if the check is of no card.",
        [({"check": x.name, **_subject(x), "outcome": x.outcome}, 1) for x in result.checks],
    )
    yield (
        "measurement",
        "A measured figure, in the unit that its label names.",
        [(_figure_labels(x), x.value) for x in result.measurements],
    )


def _figure_labels(x: Figure) -> dict[str, object]:
    return {"name": x.name, **_subject(x), "variant": x.variant, "peer": x.peer, "unit": x.unit}


def _subject(row: Check | Figure) -> dict[str, object]:
    if isinstance(row.subject, str):
        return {"gpu": row.gpu, "part": row.subject}
    return {"gpu": row.gpu}


def _labels(labels: Mapping[str, object]) -> str:
    def quoted(value: object) -> str:
        text = "" if value is None else words.printable(str(value))
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return ",".join(f"{name}={quoted(value)}" for name, value in labels.items())
