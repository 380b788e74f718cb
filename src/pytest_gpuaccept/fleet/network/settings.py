"""The network test's settings, which are saved in the fleet's plan and given to every rank."""

from typing import Literal

from msgspec import Struct

from pytest_gpuaccept.limits.overrides import Override

INTEGRITY = "network.integrity"
BANDWIDTH = "network.bandwidth"
# Azure's acceptance floors are 0.90 to 0.95 of the line rate, for plain RDMA writes.
SHARE_OF_ORDERED = 0.8
_TOGETHER_TIMEOUTS = 3  # thousands of ranks take longer to connect than two

DeviceKind = Literal["cuda", "cpu"]


class Work(Struct, frozen=True, kw_only=True):
    """The length, message size, timeout and seed that all ranks use in one step."""

    seconds: float
    message_bytes: int
    timeout_s: float
    seed: int

    @property
    def longest_s(self) -> float:
        return self.seconds + 3 * self.timeout_s


class NetworkSettings(Struct, frozen=True, kw_only=True):
    """The test's settings. `gpuaccept fleet network --help` explains each."""

    device: DeviceKind = "cuda"
    pair_s: float = 5.0
    together_s: float = 300.0
    message_bytes: int = 512 << 20
    timeout_s: float = 60.0
    arrival_s: float = 300.0
    port: int | None = None
    ordered_gbps: float | None = None  # of one port
    ordered_ports: int | None = None
    overrides: dict[str, Override] = {}  # the spec's, for the two checks

    def work(self, *, together: bool, seed: int = 0) -> Work:
        if together:
            seconds, timeout_s = self.together_s, self.timeout_s * _TOGETHER_TIMEOUTS
        else:
            seconds, timeout_s = self.pair_s, self.timeout_s
        return Work(
            seconds=seconds, message_bytes=self.message_bytes, timeout_s=timeout_s, seed=seed
        )

    @property
    def floor_gbps(self) -> float:
        """The speed under which a port is slow: the spec's limit, or else 80% of the ordered rate.

        Of the spec's failing and warning limits, the higher counts. It is 0 if nothing sets it.
        """
        limit = self.overrides.get(BANDWIDTH, Override()).limit
        asked = []
        if limit:
            asked = [x for x in (limit.at_least, limit.warn_below) if x is not None]
        return max(asked, default=SHARE_OF_ORDERED * (self.ordered_gbps or 0))
