"""Runs `gpuaccept health`: the checks of the quickest tier, the gate, that only read the cards.

It does not lock the cards, so it can be used while a job is running on them.
"""

import socket
import time
from concurrent.futures import wait
from datetime import datetime, timezone

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.loads.base import all_loads
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.rules import driver, unused
from pytest_gpuaccept.rules.order import ordered_checks
from pytest_gpuaccept.rules.required import required

from .checker import Checker
from .machine import cuda_start
from .machine.card_count import lost_unselected
from .machine.dut import indexes
from .machine.log_watch import LogWatch
from .machine.rig import Rig
from .parts import start_parts
from .processes.deadlines import Deadlines
from .processes.workers import Workers
from .recorder import Recorder

DEFAULT_DEADLINE_S = 30.0
SHORTEST_DEADLINE_S = 12.0  # leaves time to tell a hung card from a slow host
_JUDGING_S, _ENDING_S, _KILL_S = 1.0, 2.0, 0.5  # kept back from the deadline


class _Deadlines(Deadlines):
    """The gate tier's timeouts for a health check that must end within `total_s` seconds.

    Each timeout is cut to the time that remains. If `total_s` is above the default, each is first
    lengthened in proportion. Unlike in a run, slow work on the host does not postpone the end.
    """

    def __init__(self, total_s: float) -> None:
        super().__init__(gate_only=True)
        self._scale = max(total_s / DEFAULT_DEADLINE_S, 1.0)
        self._ends = time.monotonic() + total_s - _ENDING_S - _JUDGING_S

    def within(self, seconds: float) -> float:
        return max(min(seconds * self._scale, self._ends - time.monotonic()), 0.0)


def read_health(spec: Spec, select: str | None, deadline_s: float) -> Result:
    """Carry out `gpuaccept health`: judge the cards' readings and the kernel log, with no load.

    Return the result within `deadline_s`. If time runs out first, the result cannot be a pass.
    """
    _refuse_unused(spec)
    recorder, builder = Recorder(spec), ResultBuilder()
    recorder.listeners.append(builder.add)
    source: e.Source = "simulation" if is_simulation() else "hardware"
    recorder.write(
        e.Start(
            format=e.FORMAT,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            source=source,
            scope="gate",
            hostname=socket.gethostname(),
        )
    )
    # A worker that outlives SIGKILL must not hold the pipe from which our caller reads.
    workers = Workers(None, silent=True)
    try:
        judging = in_background(_judge, recorder, workers, _Deadlines(deadline_s), select)
        if not wait([judging], deadline_s - _ENDING_S).done:
            _break_off(recorder, f"The readings did not end within {deadline_s:g} s")
        elif isinstance(judging.exception(), InputError):
            judging.result()  # raises it
        elif judging.exception() is not None:  # Python's own exit code would read as a faulty card
            _break_off(recorder, f"gpuaccept itself failed: {judging.exception()!r}")
        recorder.close(e.End(how="completed"))
    finally:
        workers.close(_KILL_S)
    return builder.result()


def _break_off(recorder: Recorder, why: str) -> None:
    """Record that the health check ended early, and why, so that it cannot pass.

    Failures that are already recorded still count.
    """
    recorder.write(e.Event(what="set-aside", text=why))
    recorder.record(unused.not_done(why), None)


def _judge(recorder: Recorder, workers: Workers, deadlines: Deadlines, select: str | None) -> None:
    cuda_worker = cuda_start.start_worker(workers)
    rig = Rig(recorder, workers, deadlines, select=select)
    try:
        parts = start_parts(rig, recorder, workers, deadlines, "gate")
        judge_readings(rig, recorder, parts.checker, parts.kernel_log)
        cuda_start.judge_cuda_start(rig, recorder, cuda_worker, deadlines.driver_s)
        for dut in lost_unselected(rig.discovery):
            recorder.note(f"GPU {dut.index} does not answer, but is not a selected card")
    finally:
        rig.closing.set()


def judge_readings(rig: Rig, recorder: Recorder, checker: Checker, log: LogWatch) -> None:
    """Make and record the checks of `gpuaccept health` that only read the cards and kernel log."""
    missing = rig.no_gpu()
    if missing is not None:
        rig.set_all_aside(missing)
    else:
        _make_checks(checker, rig, recorder)
    log.record_findings(rig.duts)
    if not log.is_readable:
        recorder.note("The kernel log cannot be read, so Xids were not checked")


def _make_checks(checker: Checker, rig: Rig, recorder: Recorder) -> None:
    spec, host = recorder.spec, rig.host
    order = spec.order.on(host.architecture)
    answering = {x.index: x for x in rig.answering}
    needs = _needs(spec, indexes(rig.duts))
    recorder.write(e.Plan(required=needs))
    for need in needs:
        if need.name == "driver.version":  # our own CUDA libraries say nothing of the node
            rig.record(driver.as_ordered(rig.driver, order.driver, order.cuda), None)
        elif need.gpu is None:
            checker.make(need.name, None)
        elif need.gpu in answering:
            checker.make(need.name, answering[need.gpu])


def _needs(spec: Spec, gpus: tuple[int, ...]) -> tuple[e.Requirement, ...]:
    """Return the checks that `gpuaccept health` requires: the gate tier's that only read cards."""
    left_out = {"gpu.idle", *(name for load in all_loads() for name in load.checks)}
    return tuple(
        x for x in required("gate", gpus, ordered_checks(spec, None)) if x.name not in left_out
    )


def _refuse_unused(spec: Spec) -> None:
    idle = [
        *unused.unmatched_limits(spec, {need.name for need in _needs(spec, (0,))}),
        *unused.unused_settings(spec, shipped=True, trains=False),
        *unused.unused_without_certificate(spec),
    ]
    if spec.tests:
        idle.append(unused.not_done("The spec's tests are unused: no test is run"))
    if any(term.startswith("limits.fleet.") for term in spec.terms):
        idle.append(
            unused.not_done("The spec's fleet entries are unused: only this machine is checked")
        )
    if idle:
        raise InputError(
            f"{idle[0].seen}. gpuaccept health only reads the cards, "
            "so remove that setting from the spec that you give it."
        )
