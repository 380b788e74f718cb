"""Chooses a retest's tiers and cards, and judges whether it cleared the earlier findings."""

import copy
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME, read_journal
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.record.result_builder import ResultBuilder
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.reports.causes import findings, omissions
from pytest_gpuaccept.reports.clearing import enclosed, rule
from pytest_gpuaccept.reports.clearing.ledger import Ledger, Standing
from pytest_gpuaccept.reports.clearing.runs import RETEST_CHECK, RunRecord, identity, record_of
from pytest_gpuaccept.reports.outputs import result_builder_of
from pytest_gpuaccept.reports.roots import cause_of

from ..run_folder import RESULTS_NAME
from ..session import read_spec
from ..settings import Settings
from .inputs import refuse_laxer_baseline, with_inputs_of
from .machine import Fitted, changes_since, identity_of, is_same_machine

_SHORTEST_FIRST: tuple[e.Scope, ...] = ("gate", "burn", "standard", "soak")
_MARGIN_S = 2.0


class PastRun(NamedTuple):
    """An earlier run that the retest follows, as read from its folder."""

    folder: Path
    start: e.Start
    result: Result
    record: RunRecord


class RetestPlan:
    """The tiers, cards and duration that a retest needs, to clear an earlier run's findings.

    Making one raises InputError if no retest on this machine could clear them.
    """

    def __init__(self, asked: Settings, working_folder: Path, fitted: Fitted) -> None:
        folder = working_folder / os.path.expanduser(asked.retest or "")  # noqa: PTH111
        if folder.is_file():  # its certificate, or another of its files
            folder = folder.parent
        self._runs = _read_runs(folder)
        self._last = self._runs[-1]
        out = working_folder / os.path.expanduser(asked.out or RESULTS_NAME)  # noqa: PTH111
        if out.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"the retest cannot be saved inside {folder}: choose another --gpu-out."
            )
        self._fitted = fitted
        self._standing = self._standing_after([])
        self._refuse_hopeless(asked)
        for run in self._runs:
            refuse_laxer_baseline(run.result, self._open_checks(run), asked)
        self._scratch = tempfile.TemporaryDirectory(prefix="gpuaccept-retest-")
        last = self._last
        settings = with_inputs_of(folder, last.start, last.result, asked, Path(self._scratch.name))
        self._spec = read_spec(settings)
        self._whole_scope = self._last.result.scope
        if self._spec.minimum_soak_s:
            self._whole_scope = "soak"
        self.scope, self.loads_links = self._shortest()
        self.settings = self._with_length(replace(settings, select=self._selection()))

    @property
    def is_short(self) -> bool:
        """Whether the retest repeats only part of the earlier run, and keeps its other passes."""
        return self.scope != self._whole_scope

    @property
    def spec(self) -> Spec:
        """The earlier run's spec, less its minimum soak if only part of that run is repeated."""
        spec = msgspec.structs.replace(self._spec, names=self._last.start.specs)
        if not self.is_short:
            return spec
        # The soak has been done, and what that run could not test is still untested.
        not_tested = self._last.result.not_tested
        return msgspec.structs.replace(spec, minimum_soak_s=0.0, not_tested=not_tested)

    @property
    def least_soak_s(self) -> float:
        return rule.LOAD_SHARE * max(run.record.soak_s for run in self._runs) + _MARGIN_S

    def start(self, start: e.Start) -> e.Start:
        """Return the journal's Start entry, with the retest's scope and its earlier runs added.

        If only part of the earlier run is repeated, the results that carry over are added too.
        """
        earlier_load_s = 0.0
        carried: tuple[Check, ...] = ()
        if self.is_short:
            earlier_load_s, carried = self._last.result.load_s, tuple(self._sound_checks())
        retest = e.Retest(
            earlier=tuple(_described(run, len(self._runs) - n) for n, run in enumerate(self._runs)),
            scope=self._whole_scope,
            own_scope=self.scope,
            loads_links=self.loads_links,
            earlier_load_s=earlier_load_s,
            changes=(*self._earlier_changes(), *changes_since(self._last.result, self._fitted)),
        )
        return msgspec.structs.replace(start, scope=self.scope, retest=retest, carried=carried)

    def enclose_in(self, folder: Path) -> None:
        """Copy the retested run's folder, with any runs in it, to a subfolder of `folder`."""
        try:
            shutil.copytree(self._last.folder, folder / enclosed.EARLIER_NAME, symlinks=True)
        except OSError as error:
            raise InputError(f"the earlier run cannot be copied into {folder}: {error}.") from None

    def announcement(self) -> Iterator[str]:
        """Yield the lines that say what is retested, how, and for how long."""
        yield f"Retest of {self._last.folder}: {words.headline(self._last.result)}"
        failed = [each.failure.check for each in self._standing.failures]
        for name in dict.fromkeys(check.name for check in failed):
            where = words.subjects(check.subject for check in failed if check.name == name)
            yield f"  To clear: {name} on {where}"
        if self._standing.unfinished:
            yield "  To complete: the checks that did not run"
        yield from (f"  {change}" for change in changes_since(self._last.result, self._fitted))
        yield f"  It runs {self._work()}, which takes {self._length()}."

    def judge(self, builder: ResultBuilder) -> Check | None:
        """Return the `run.retest` check, which says whether this run cleared the earlier findings.

        Return None if every uncleared failure has occurred again in this run, which then reports
        it.
        """
        ended = copy.copy(builder)
        ended.end = e.End(how="completed")
        record = record_of(ended.result(), builder.start)
        standing = self._standing_after([record])
        failing = {check.name for check in record.failures}
        failures = [x for x in standing.failures if x.failure.run is not record]
        unfinished = [x for x in standing.unfinished if x.run is not record]
        if failures:
            seen = [x.text for x in failures if x.failure.check.name not in failing]
            if not seen:
                return None
            return Check(name=RETEST_CHECK, outcome="fail", seen=". ".join(seen))
        if unfinished:
            return Check(name=RETEST_CHECK, outcome="not-run", seen=unfinished[-1].text)
        return Check(name=RETEST_CHECK, outcome="pass")

    def _standing_after(self, more: list[RunRecord]) -> Standing:
        records = [*(run.record for run in self._runs), *more]
        return Ledger({"here": records}, time.time()).standing("here")

    def _open_checks(self, run: PastRun) -> list[Check]:
        return [x.failure.check for x in self._standing.failures if x.failure.run is run.record]

    def _refuse_hopeless(self, asked: Settings) -> None:
        folder, _, result, record = self._last
        failures, here = [each.failure for each in self._standing.failures], self._fitted.identities
        if result.scope == "custom" or result.source == "capture":
            raise InputError(
                f"{folder} is a run of your own tests or of a capture, which cannot be retested: "
                "repeat that run without --gpu-retest."
            )
        if is_simulation() != (result.source == "simulation"):
            raise InputError(
                f"--gpu-retest: of {folder} and this run, only one is simulated. Retest a "
                "simulated run under `gpuaccept simulate`, and a real one without it."
            )
        suspects = [identity(x.card) or "" for x in failures if x.card]
        if not is_same_machine(record, suspects, self._fitted):
            raise InputError(
                f"{folder} is a run of another machine, {result.hostname}: this one has "
                f"{len(record.cards & here)} of its {len(record.cards)} cards."
            )
        if self._standing.verdict == "pass" and record.cards >= here:
            raise InputError(f"{folder} passed on these cards, so there is nothing to retest.")
        if self._fitted.driver and len(self._fitted.cards) < len(record.gpus):
            raise InputError(
                f"{folder} had {len(record.gpus)} cards, and the driver finds "
                f"{len(self._fitted.cards)}: fit the rest, or test this machine afresh."
            )
        for failure in failures:
            check = failure.check
            if not asked.repair and rule.lacks_repair(failure, here):
                raise InputError(
                    f"{words.subjects([check.subject])} gave wrong data ({check.name}), which "
                    "comes and goes, so a pass alone would prove nothing. Replace the card, "
                    "or say what was repaired: --gpu-repair='removed the overclock'."
                )

    def _shortest(self) -> tuple[e.Scope, bool]:
        """Return the shortest scope that can clear every finding, and whether to add link tests.

        A scope is gate, burn, standard or soak. Link tests are added only to a gate retest of a
        longer run.
        """
        here, needs = self._fitted.identities, set[e.Scope]({"gate"})
        loads_links = False
        if not self._last.record.cards >= here or self._lacks_soak():
            needs.add(self._whole_scope)
        for each in self._standing.unfinished:
            needs.add(rule.scope_up_to(each.run, each.run.unfinished or "gate"))
            loads_links |= each.run.loads_links
        for failure in (each.failure for each in self._standing.failures):
            if rule.links_suffice(failure, here):
                loads_links = True  # also for a fault that the gate saw: only load proves a link
            else:
                needs.add(rule.scope_to_clear(failure, here))
                loads_links |= cause_of(failure.check) == "cabling"
        scope = max(needs, key=_SHORTEST_FIRST.index)
        if not rule.covers(self._whole_scope, scope):
            scope = self._whole_scope
        is_gate_alone = scope == "gate" and self._whole_scope != "gate"
        return scope, loads_links and is_gate_alone

    def _lacks_soak(self) -> bool:
        return max(run.record.soak_s for run in self._runs) < self._spec.minimum_soak_s

    def _selection(self) -> str | None:
        """Return a --gpu-select value for the cards that the earlier run tested; None for all.

        The others may be someone else's.
        """
        others = {identity(gpu) for gpu in self._last.result.gpus if not gpu.selected}
        ours = [str(card.index) for card in self._fitted.cards if identity_of(card) not in others]
        if others and ours:
            return ",".join(ours)
        return None

    def _with_length(self, settings: Settings) -> Settings:
        budget_s = max(_MARGIN_S, *(run.record.budget_s or run.record.soak_s for run in self._runs))
        if self.scope == "soak":
            budget_s = max(budget_s, self._spec.minimum_soak_s + _MARGIN_S)
            return replace(settings, minutes=budget_s / 60)
        if self.scope == "burn":
            return replace(settings, tier="burn", minutes=budget_s / 60)
        if self.scope == "standard" or self.loads_links:
            return replace(settings, tier="standard")
        return replace(settings, tier="gate")

    def _work(self) -> str:
        if self.loads_links:
            return "the gate on every card, and then a load on the links between them"
        if self.scope in ("gate", "standard"):
            return f"the {self.scope} tier on every card"
        return f"the whole {self.scope} again"

    def _length(self) -> str:
        if self.settings.budget_s:
            return f"about {words.duration(self.settings.budget_s)}"
        following = ("soak",) if self.settings.tier == "standard" else ("standard", "soak")
        first = self._runs[0]
        steps = (x for x in read_journal(first.folder) if isinstance(x, e.Step))
        took_s = next((x.t for x in steps if x.tier in following), first.result.duration_s)
        if not first.record.is_completed or took_s < 1:
            if self.settings.tier == "gate":
                return "seconds"
            return "a few minutes"
        if self.loads_links:
            return f"under {words.duration(took_s)}"
        return f"about {words.duration(took_s)}"

    def _earlier_changes(self) -> tuple[str, ...]:
        retest = self._last.start.retest
        if not retest:
            return ()
        return retest.changes

    def _sound_checks(self) -> Iterator[Check]:
        """Yield the earlier run's results that carry over, with the cards' present indexes.

        They are its checks that ran and did not fail, except the built-in gate checks, which every
        retest repeats.
        """
        indexes = {identity_of(card): card.index for card in self._fitted.cards}
        moved = {gpu.index: indexes.get(identity(gpu), gpu.index) for gpu in self._last.result.gpus}
        for check in self._last.result.checks:
            is_sound = check.outcome not in ("fail", "not-run") and check.name != RETEST_CHECK
            if is_sound and (check.tier != "gate" or check.name not in CATALOGUE):
                gpu = None if check.gpu is None else moved.get(check.gpu)
                yield msgspec.structs.replace(check, gpu=gpu)


def _read_runs(folder: Path) -> list[PastRun]:
    """Read the run in this folder and the earlier runs copied into it by retests, oldest first."""
    last = _read_run(folder)
    for problem in enclosed.missing_evidence(folder, last.result):
        raise InputError(f"{folder} cannot be retested: {problem}.")
    return [*map(_read_run, enclosed.enclosed_runs(folder, last.result)), last]


def _read_run(folder: Path) -> PastRun:
    if not (folder / JOURNAL_NAME).is_file():
        raise InputError(f"--gpu-retest takes a run's folder; {folder} has no {JOURNAL_NAME}.")
    builder, unfinished = result_builder_of(folder)
    result = builder.result(unfinished)
    if result.ending == "in-progress":
        raise InputError(f"the run in {folder} has not ended.")
    return PastRun(folder, builder.start, result, record_of(result, builder.start))


def _described(run: PastRun, depth: int) -> e.EarlierRun:
    result = run.result
    problems = [
        f"{finding.title}. On {words.physical_card(result, check.subject)}: "
        + words.clip(check.summary, 300)
        for finding in findings(result)
        if finding.outcome == "fail"
        for check in finding.checks
    ]
    problems += (words.clip(f"Not run: {x.reason}", 300) for x in omissions(result))
    if result.repair:
        problems.insert(0, f"Repaired before it: {result.repair}")
    return e.EarlierRun(
        key=result.key,
        folder="/".join([enclosed.EARLIER_NAME] * depth),
        journal_sha256=enclosed.journal_sha256(run.folder),
        headline=words.headline(result),
        problems=tuple(problems),
    )
