"""Loads the host's CPU with verified work, to add its draw to the cards' on the power supply."""

from __future__ import annotations

import hashlib
import random
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import count, islice

from pytest_gpuaccept.record.burn import is_in_burn
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import Absent, known_or

from .base import Load
from .job import Job
from .on_host import ON_HOST, run_on_host
from .protocols import SoakView

_NAME = "host.arithmetic"
_REPORT_S = 0.25
_MOST_WORKERS = 128
_NOT_OURS = Absent("unsupported", "The CPU is loaded only when this run has the whole machine")


def churn(reports: int | None = None) -> Generator[int, None, None]:
    """Compress, expand and hash data, by default without end.

    Four times a second, yield 1 if a result was wrong, and 0 if not.
    """
    sample = random.Random(0).randbytes(1 << 17).hex().encode()
    digest = hashlib.sha512(sample).digest()
    for _ in islice(count(), reports):
        wrong, until = not _survives(sample, digest), time.monotonic() + _REPORT_S
        while not wrong and time.monotonic() < until:
            wrong = not _survives(sample, digest)
        yield int(wrong)


_CHURN = Job[int]("Host CPU", churn, (_NAME,), ON_HOST)


class HostCpu(Load):
    """Keeps the host's cores busy with verified work during the soak's burn."""

    _began = _reported = False

    @property
    def is_in_burn(self) -> bool:
        return is_in_burn(_NAME)

    @contextmanager
    def beside(self, soak: SoakView) -> Iterator[None]:
        """Keep the CPU busy during the `with` block, leaving one core for each card if possible."""

        def take(wrong: int) -> None:
            self._reported = True
            soak.keep(_judge(wrong), None)

        self._began, host = True, self.machine.host
        spare_cores = int(known_or(host.cores, 1)) - len(self.machine.duts)
        with soak.beside(_CHURN, (), take, min(max(spare_cores, 1), _MOST_WORKERS)):
            yield

    def conclude(self, soak: SoakView) -> None:
        if not self._began and not self.machine.is_all_ours:
            soak.keep(unmeasured(_NAME, _NOT_OURS), None)
        elif not self._reported and not soak.must_stop:  # it gave way to other work throughout
            results, why = run_on_host(self.runner, self.recorder, _CHURN, (1,))
            if why:
                soak.keep(unmeasured(_NAME, Absent("not-run", why)), None)
            else:
                soak.keep(_judge(*results), None)


def _judge(wrong: int) -> Check:
    if wrong:
        seen = "The host's CPU or memory computed a wrong result under load"
        return Check(name=_NAME, outcome="fail", seen=seen)
    return Check(name=_NAME, outcome="pass")


def _survives(sample: bytes, digest: bytes) -> bool:
    try:
        return hashlib.sha512(zlib.decompress(zlib.compress(sample))).digest() == digest
    except zlib.error:
        return False
