"""Builds the certificate's first table: whether each card is present, correct, fast and cool."""

from collections import defaultdict

from msgspec.structs import replace

from pytest_gpuaccept.record.catalogue import CATALOGUE, TRAINING_SPEED
from pytest_gpuaccept.record.check import Check, show, worst
from pytest_gpuaccept.record.result import GpuResult, Result

from . import words
from .causes import finding_title
from .roots import Roots
from .tables import Cell, Table

_HEAD = (
    "Card",
    "Is it there?",
    "Does it compute correctly?",
    "How fast does it train?",
    "How hot did it get?",
    "All other checks",
)


def summary(result: Result) -> Table:
    rows = [_row(result, gpu) for gpu in result.gpus if gpu.selected]
    for count in (x for x in result.checks if x.name == "gpu.count" and x.outcome == "fail"):
        missing = Cell("no", outcome="fail", hint=words.clip(count.summary, 240))
        untested = [Cell("not tested") for _ in _HEAD[2:]]
        rows.append([Cell("Missing card"), missing, *untested])
    return Table(_HEAD, rows, "summary")


def _row(result: Result, gpu: GpuResult) -> list[Cell]:
    answers: dict[str | None, list[Check]] = defaultdict(list)
    roots = Roots(result.checks)
    for check in result.checks:
        is_unjudged_speed = check.name == TRAINING_SPEED and check.lacks_limit
        is_shown = check.outcome != "not-available" or is_unjudged_speed
        if check.gpu == gpu.index and is_shown:
            kind = CATALOGUE.get(check.name)
            question = kind.answers if kind else None
            if question is None and check.is_finding:  # this column names causes only
                check = replace(check, name=roots.of(check).name)
            answers[question].append(check)
    correct, others = (words.counted(len(answers[x]), "check") for x in ("correct", None))
    memory = _memory_size(gpu.vram_mib)
    computes = _answer(answers["correct"], "0 wrong", f"limit 0, in {correct}")
    heat = _figure(answers["heat"], "thermal.core")
    if result.scope == "gate" and computes.outcome == "pass":
        computes = Cell("not tested", "beyond one small kernel")
    was_idle = result.scope == "gate" or (result.scope == "custom" and not gpu.load_s)
    if was_idle and result.source != "capture" and heat.outcome == "pass":
        heat = Cell("not tested", "no load was run")
    speed = _figure(answers["speed"], TRAINING_SPEED)
    if result.scope == "burn":
        speed = Cell("not tested", "no training ran")
    return [
        Cell(f"GPU {gpu.index}", words.clip(gpu.name or "unknown model", 60)),
        _answer(answers["present"], "yes", memory),
        computes,
        speed,
        heat,
        _answer(answers[None], "no problem", f"in {others}"),
    ]


def _answer(checks: list[Check], if_passed: str, note: str) -> Cell:
    """Return the summary table's cell for these checks: their worst outcome, and any fault's title.

    If the worst is a pass, the cell shows the text `if_passed` and the small `note`.
    """
    if not checks:
        return Cell("not tested")
    check = worst(*checks)
    if check.outcome == "pass":
        return Cell(if_passed, note, "pass")
    if check.outcome == "not-available":
        return Cell("not judged")
    if check.outcome == "not-run" and not any(x.is_finding for x in checks):
        return Cell(outcome="not-run", hint=words.clip(check.summary, 240))
    found = sorted((x for x in checks if x.is_finding), key=lambda x: x.outcome != "fail")
    others = len({check.name for check in found}) - 1
    note = words.clip(finding_title(found[0]), 80)
    if others:
        note += f" (and {others} more)"
    return Cell("", note, found[0].outcome)


def _figure(checks: list[Check], name: str) -> Cell:
    """Return a cell with the named check's figure and limit, and the worst outcome of `checks`."""
    cell = _answer(checks, "", "")
    main = next((check for check in checks if check.name == name), None)
    if main is None or not isinstance(main.value, int | float) or main.limit is None:
        return cell
    low, high = main.limit.at_least or main.limit.warn_below, main.limit.at_most
    bound = "no floor is known for this figure"
    if low:
        bound = f"limit: at least {show(float(low))}"
    elif high:
        bound = f"limit: at most {show(high)}"
    note = bound
    others = [check for check in checks if check is not main and check.is_finding]
    if others:
        note += f". Also: {_answer(others, '', '').note}"
    figure = f"{show(main.value)} {main.unit}"
    if main.lacks_limit and cell.outcome == "pass":  # the other checks passed, and not this one
        return Cell(figure, note)
    return Cell(figure, note, cell.outcome)


def _memory_size(vram_mib: int | None) -> str:
    if not vram_mib:
        return ""
    if vram_mib < 1024:
        return f"{vram_mib} MiB"
    return f"{vram_mib / 1024:.0f} GiB"
