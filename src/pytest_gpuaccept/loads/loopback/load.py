"""Runs an all-reduce through the RDMA adapters. It uses the network, so a spec must ask for it."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from pytest_gpuaccept.loads.base import Load
from pytest_gpuaccept.loads.job import KERNELS, Job, Role
from pytest_gpuaccept.loads.links import AllReduce
from pytest_gpuaccept.loads.links.rules import NO_NCCL, sums
from pytest_gpuaccept.loads.speeds import Speeds
from pytest_gpuaccept.probes.adapters import read_traffic
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import Absent, known
from pytest_gpuaccept.rules.adapters import AdapterPort, fabric_ports

from . import NAME, LoopbackSum, all_reduce, rules

_STEP = "All-reduce through the adapters"
_OWN_PROCESS = Role("loopback", warm_up=KERNELS.warm_up)
_HUNG = (
    "The ports may not reach each other, or NCCL may need this network's settings, such as "
    "NCCL_IB_GID_INDEX. If they are on separate networks by design, "
    "set network_loopback = false in a spec."
)


class Loopback(Load):
    """Runs an all-reduce between this machine's cards through its RDMA adapters."""

    checks = (NAME,)

    def obstacles(self) -> Iterator[Check]:
        if self.recorder.spec.loopback != "required":
            return
        cards = [x.card for x in self.machine.answering if not known(x.card.mig_enabled)]
        ports = rules.ports_for(cards, fabric_ports(self.machine.host, self.recorder.spec.order))
        why = rules.why_impossible(cards, ports)
        if why is not None:
            seen = f"The spec asks for an all-reduce through the adapters. {why}"
            advice = "Take network_loopback out of the spec, or test the whole machine."
            yield Check(name=NAME, outcome="not-run", seen=seen, advice=advice)

    def measure(self) -> None:
        if self.recorder.spec.loopback == "off":
            return
        self._duts = [x for x in self.runner.ready if not known(x.card.mig_enabled)]
        cards, host = [dut.card for dut in self._duts], self.machine.host
        fabric = fabric_ports(host, self.recorder.spec.order)
        ports = rules.ports_for(cards, fabric)
        why = rules.why_impossible(cards, ports)
        if why is not None:
            self._record_unable(why)
            return
        first = self._sum(ports)
        if first:
            result, crossed = first

            is_counted = all(known(read_traffic(each.name)) for each in ports)

            def rule(gbps: Mapping[str, float]) -> Check:
                check = rules.speed(gbps[NAME], crossed, result.card_bytes, cards, ports, host)
                if is_counted:
                    return check
                return replace(check, seen=f"{check.seen} (by NCCL's log, for want of counters)")

            def again() -> dict[str, float]:
                second = self._sum(ports)
                return {NAME: second[0].bus_gbps} if second else {}

            speeds = Speeds(self.recorder.spec, {NAME: result.bus_gbps}, again)
            self.runner.record(speeds.confirmed(rule), None)
            used = rules.used(crossed, result.card_bytes)
            idle = [x.name for x in fabric if x.port.is_active and x.name not in used]
            if idle:
                names = ", ".join(idle)
                self.recorder.not_tested(f"Traffic through {names}: NCCL chose other ports.")

    def _sum(self, ports: list[AdapterPort]) -> tuple[AllReduce, dict[str, int]] | None:
        """Run the all-reduce, and return its result and the bytes that each port carried.

        If it failed or did not cross the ports, record why and return None.
        """
        names = [each.name for each in ports]
        before = {name: read_traffic(name) for name in names}
        uncounted = [name for name in names if isinstance(before[name], Absent)]
        task = partial(all_reduce, names, bool(uncounted))
        job = Job[LoopbackSum | None](_STEP, task, (NAME,), _OWN_PROCESS, hang_advice=_HUNG)
        results: list[LoopbackSum | None] = []
        self.recorder.step(_STEP, tuple(dut.index for dut in self._duts))
        if self.runner.run(self._duts, job, (), results.append):
            return None
        crossed = rules.bytes_crossed(before, {name: read_traffic(name) for name in names})
        if results[0] is None:
            self._record_unable(NO_NCCL)
            return None
        result = results[0].all_reduce
        crossed |= rules.bytes_by_log(uncounted, results[0].rdma_senders, result.card_bytes)
        if result.wrong:
            seen = f"{_STEP} succeeded, but its sums were wrong"
            self.runner.record(replace(sums(result), seen=seen), None)
        trouble = rules.check_traffic(crossed, result.card_bytes)
        if trouble:
            self.runner.record(trouble, None)
            return None
        self.recorder.measure_speed(NAME, result.bus_gbps, None)
        return result, crossed

    def _record_unable(self, why: Absent) -> None:
        """Record why the loopback cannot run. If the spec requires it, the run cannot pass."""
        if self.recorder.spec.loopback == "required":
            why = replace(why, why="not-run")
        self.runner.record(unmeasured(NAME, why), None)
