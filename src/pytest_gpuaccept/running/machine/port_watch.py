"""Reads the RDMA ports all through the run, on a thread of their own."""

import threading
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoAnswer

from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.probes.adapters import read_adapters, read_counters, read_port
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import Absent, known_or
from pytest_gpuaccept.rules import adapters
from pytest_gpuaccept.rules.port_errors import COUNTERS, PortHistory
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.recorder import Recorder

from .rig import Rig

CHECKS = ("network.link", "network.firmware", "network.errors")
_PERIOD_S = 2.0  # a shorter drop still shows in the port's counters
_NONE_IN_USE = Absent("unsupported", "No InfiniBand or RoCE port is in use")
_NOT_CAPTURED = Absent("unsupported", "The capture shows no InfiniBand or RoCE port in use")


class PortWatch:
    """Follows the RDMA ports' links and error counters during the run, and judges them."""

    def __init__(self, rig: Rig, recorder: Recorder, deadlines: Deadlines) -> None:
        self._rig, self._recorder, self._deadlines = rig, recorder, deadlines
        self._order = recorder.spec.order
        self.ports = adapters.fabric_ports(rig.host, self._order)
        if rig.is_capture:
            self.ports = []  # they are another machine's
        self._histories = [PortHistory(each.port) for each in self.ports]
        self._lock = threading.Lock()
        self._watching: Future[None] | None = None

    def start(self) -> None:
        if self.ports:
            self._watching = in_background(self._repeat)

    def checks(self, name: str) -> list[Check]:
        """Read the ports again, and return the checks of this name, which is one of CHECKS.

        The reading has a timeout, since faulty firmware can block it.
        """
        if self._rig.is_capture:
            return [unmeasured(name, _NOT_CAPTURED)]
        if not self.ports:
            return [unmeasured(name, _NONE_IN_USE)]
        judge = {"network.link": self._links, "network.errors": self._errors}.get(
            name, self._firmware
        )
        try:
            if self._watching and self._watching.done():
                self._watching.result()  # raises what ended it: unwatched ports must not pass
            found = in_background(judge).result(self._deadlines.reading_s)
        except NoAnswer:
            return [unmeasured(name, Absent("stuck", "Reading the adapters never returned"))]
        return found or [unmeasured(name, _NONE_IN_USE)]

    def _repeat(self) -> None:
        rig = self._rig
        self._errors()
        while not rig.closing.wait(_PERIOD_S):
            for check in self._errors():
                if rig.watching:
                    self._recorder.record_if_new(check, None)

    def _errors(self) -> list[Check]:
        with self._lock:
            for each, history in zip(self.ports, self._histories, strict=True):
                port = read_port(each.name)
                # A port that is down no longer names its network interface.
                named = port if port and port.interface else each.port
                counters = read_counters(named, COUNTERS)
                history.add(self._recorder.elapsed_s, port, counters)
            return [history.check for history in self._histories if history.in_use]

    def _links(self) -> list[Check]:
        """Read the RDMA ports again, and judge their links.

        A link that went down during the run is left out, since `network.errors` reports it. Ports
        that had no link at the start, and had not lost one, are listed as not tested.
        """
        at_start = {each.name: each.port for each in self.ports}
        now = (adapters.AdapterPort(x, y) for x in known_or(read_adapters(), ()) for y in x.ports)
        ports = [
            each
            for each in now
            if each.name in at_start and (each.port.has_link or at_start[each.name].lost_link)
        ]
        dark = [name for name, port in at_start.items() if not (port.has_link or port.lost_link)]
        if dark:
            self._recorder.not_tested(
                f"Ports with no link at the start, assumed to have no cable: {', '.join(dark)}. "
                "List the ports in a spec to require them."
            )
        return adapters.links(ports, self._order)

    def _firmware(self) -> list[Check]:
        in_use = {each.kind for each in self.ports if each.port.has_link}
        alike = [each for each in self.ports if each.kind in in_use]
        if not alike:
            return []
        return list(adapters.firmware(alike))
