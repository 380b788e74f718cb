"""Records a run's required checks, and warnings about its set-up, before the first test."""

import os
import shutil
from collections.abc import Iterable

from pytest_gpuaccept.installing.diagnosis import Problem
from pytest_gpuaccept.limits.models import model_of
from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.entries import Plan, Start
from pytest_gpuaccept.record.reading import Absent
from pytest_gpuaccept.reports.clearing.rule import is_in_link_retest
from pytest_gpuaccept.reports.words import subjects
from pytest_gpuaccept.rules.order import order_lines, ordered_checks
from pytest_gpuaccept.rules.required import required
from pytest_gpuaccept.rules.unused import unmatched_limits

from .jobs.runner import Runner
from .machine.dut import Dut, indexes
from .machine.rig import Rig
from .obstacles import obstacles_to_loads, obstacles_to_soak, read_installation
from .processes.workers import Workers
from .recorder import Recorder


def record_opening(
    rig: Rig,
    recorder: Recorder,
    start: Start,
    capture: Capture | None,
    packing_list: PackingList | None,
) -> None:
    """Write to the journal the checks that the run needs for a pass, and its opening notes.

    The notes tell of what is already known to prevent a pass, or to go untested.
    """
    spec = recorder.spec
    if start.scope != "custom":
        ordered = ordered_checks(spec, packing_list)
        needs = required(start.scope, indexes(rig.duts), ordered)
        if start.retest and start.retest.loads_links:
            standard = required("standard", indexes(rig.duts), ordered)
            needs = (need for need in standard if is_in_link_retest(need.name, need.tier))
        whole_scope = start.scope
        if start.retest and start.retest.scope != "custom":
            whole_scope = start.retest.scope
        planned = {need.name for need in required(whole_scope, [0], ordered)}
        for check in unmatched_limits(spec, planned):
            if check.name in CATALOGUE and CATALOGUE[check.name].tiers:
                recorder.note(f"{check.seen}. So this run cannot pass.")
        recorder.write(Plan(required=tuple(needs)))
        cards, states = [x.card for x in rig.histories], [x.state for x in rig.histories]
        for line in order_lines(spec, rig.driver, rig.host, cards, states):
            recorder.write(line)
    for text in spec.not_tested:
        recorder.not_tested(text)
    if capture:
        for text in capture.notes:
            recorder.note(text)
    missing = rig.no_gpu()
    if missing is not None:
        rig.set_all_aside(missing)
    elif start.scope not in ("gate", "custom"):
        _warn_early(rig, recorder, start)


def note_obstacles(
    rig: Rig, recorder: Recorder, workers: Workers, runner: Runner, start: Start
) -> None:
    """Record a note for each problem, such as a missing library, that will prevent a load.

    This can take seconds, since it may import the training framework in a worker.
    """
    found = read_installation(rig, workers, trains=start.scope != "burn")
    obstacles = obstacles_to_loads(rig, workers, runner, recorder.spec, found)
    if not rig.closing.is_set():  # else we ended the search's workers ourselves
        _note_all(recorder, obstacles)


def _note_all(recorder: Recorder, obstacles: Iterable[Problem]) -> None:
    for problem in obstacles:
        recorder.note(f"{problem.seen} So this run cannot pass. {problem.fix}".strip())


def _warn_early(rig: Rig, recorder: Recorder, start: Start) -> None:
    """Record, at the start, what will keep the run from passing or limit what it can test."""
    free_bytes = shutil.disk_usage(rig.folder).free
    cards = len(rig.duts)
    _note_all(recorder, obstacles_to_soak(start.budget_s or 0, cards, free_bytes, os.environ))
    if start.minimum_soak_s and start.scope == "burn":
        recorder.note(
            f"The spec asks for a soak of {start.minimum_soak_s / 60:g} min, and a burn is not a "
            "soak, so this run cannot pass. Give --gpu-hours in place of --gpu-tier."
        )
    elif start.minimum_soak_s and start.minimum_soak_s >= (start.budget_s or 0):
        recorder.note(
            f"The spec asks for a soak of {start.minimum_soak_s / 60:g} min after the other "
            "checks, so this run cannot pass. Give it a longer --gpu-hours."
        )
    hidden = [gpu.index for gpu in rig.duts if _hides_gddr6x_heat(gpu)]
    if hidden:
        recorder.not_tested(
            f"The memory's temperature on {subjects(hidden)}: GDDR6X runs hot, and the driver "
            "hides that reading. Thermal slowdown with a cool core is the only sign."
        )


def _hides_gddr6x_heat(gpu: Dut) -> bool:
    model = model_of(gpu.card)
    is_hidden = isinstance(gpu.history.state.memory_temperature_c, Absent)
    return bool(model and model.gddr6x and is_hidden)
