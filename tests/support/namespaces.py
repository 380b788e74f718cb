"""Nodes that are network namespaces, with a management network and a throttled data network.

The scheduler, ssh and the coordinator use the first; Gloo uses the second. Nothing in them can
reach this machine's own network.
"""

import importlib.util
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.engines import IS_ROOT, find, wait_for

HUB = "hub"  # holds both switches, and is the submit host
ON_DATA_NETWORK = "--setup=export GLOO_SOCKET_IFNAME=data"


def need_torch():
    """Skip without it. Importing it here would cost every test process seconds."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")


class Namespaces:
    def __init__(self, names, mbit):
        self.names, self.mbit = names, mbit
        self._holders = {}

    def address(self, name, network=0):
        return f"10.77.{network}.{254 if name == HUB else self.names.index(name) + 1}"

    def inside(self, name):
        """The words that run a command in this namespace."""
        return ["nsenter", f"--target={self._holders[name].pid}", "--net"]

    def throttle(self, name, mbit):
        self._limit(name, "data", mbit)

    def cut(self, name):
        """The node's link stays up, and its switch port passes nothing."""
        self._run(HUB, "ip", f"link set data-{name} nomaster")

    def slow_path(self, one, other, mbit):
        """Route these two nodes' traffic, and no other, over a slow link of its own."""
        far = self._holders[other].pid
        self._run(one, "ip", f"link add detour type veth peer name detour netns {far}")
        for near, far in ((one, other), (other, one)):
            route = f"route add {self.address(far, 1)} dev detour src {self.address(near, 1)}"
            self._run(near, "ip", "link set detour up", f"{route} congctl reno")
            self._limit(near, "detour", mbit)

    def build(self):
        own = Path("/proc/self/ns/net").readlink()
        for name in (HUB, *self.names):
            self._holders[name] = holder = subprocess.Popen(
                ["unshare", "--net", "cat"], stdin=subprocess.PIPE
            )
            space = Path(f"/proc/{holder.pid}/ns/net")
            wait_for(lambda space=space: space.readlink() != own, "a namespace")
            self._run(name, "ip", "link set lo up")
        for network, kind in enumerate(("admin", "data")):
            self._run(HUB, "ip", f"link add name {kind} up type bridge")
            for name in self.names:
                far = f"peer name {kind} netns {self._holders[name].pid}"
                self._run(HUB, "ip", f"link add {kind}-{name} up master {kind} type veth {far}")
                own_address = f"address add {self.address(name, network)}/24 dev {kind}"
                self._run(name, "ip", own_address, f"link set dev {kind} up")
        self._run(HUB, "ip", f"address add {self.address(HUB)}/24 dev admin")
        for name in self.names:
            self._limit(name, "data", self.mbit)
            # Some kernels default to BBR, which leaves part of a link idle while it probes.
            self._run(name, "ip", "route replace 10.77.1.0/24 dev data congctl reno")

    def close(self):
        for holder in self._holders.values():
            holder.communicate()

    def _limit(self, name, device, mbit):
        bucket = f"rate {mbit}mbit burst 32kb limit 8mb"
        self._run(name, "tc", f"qdisc replace dev {device} root tbf {bucket}")

    def _run(self, name, program, *lines):
        command = [*self.inside(name), find(program), "-batch", "-"]
        done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
        assert done.returncode == 0, f"{lines}: {done.stderr}"


@contextmanager
def namespaces(names, *, mbit):
    trial = "ip link add name one type bridge && ip link add name two type veth peer name three"
    trial += " && tc qdisc add dev two root tbf rate 1mbit burst 32kb limit 1mb"
    path = f"{Path(find('ip')).parent}:{Path(find('tc')).parent}:{os.environ['PATH']}"
    tried = subprocess.run(
        ["unshare", "--net", "sh", "-c", trial], capture_output=True, text=True, env={"PATH": path}
    )
    if tried.returncode or not IS_ROOT:
        pytest.skip(f"this needs root, network namespaces, veth, bridges and tbf: {tried.stderr}")
    made = Namespaces(names, mbit)
    try:
        made.build()
        yield made
    finally:
        made.close()
