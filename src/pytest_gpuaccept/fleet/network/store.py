"""PyTorch's TCPStore, through which the ranks meet, with a deadline on every call."""

import ipaddress
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

T = TypeVar("T")

POLL_S = 0.1
_RETRY_S = 0.5
_GROUP_TIMEOUT = timedelta(days=1)  # a worker's parent keeps its deadline


class CoordinatorLost(Exception):
    """The coordinator cannot be reached, or has stopped answering."""


def serve(hosts: Sequence[str], number: int, port: int, token: str) -> Any:
    """Start the coordinator's TCPStore. It listens on all addresses, unless all hosts are local."""
    import torch.distributed as dist

    address = ""
    if all(map(_is_loopback, hosts)):
        address = socket.gethostbyname(hosts[number])
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    listener = socket.create_server((address, port), family=family, dualstack_ipv6=both)
    server = dist.TCPStore(
        address or "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    return dist.PrefixStore(token, server)


class Client:
    """A rank's connection to the coordinator's store, with a timeout on every call.

    Over a cut link, PyTorch's own calls can wait for ever.
    """

    def __init__(self, host: str, port: int, token: str, *, wait_s: float, timeout_s: float):
        self.port, self.token, self.timeout_s = port, token, timeout_s
        self.address = _reach(host, port, wait_s)
        self._store = self._bounded(lambda: self.open_store(""))

    def open_store(self, group: str) -> Any:
        """Return a new connection to the store, with its keys prefixed for one process group."""
        import torch.distributed as dist

        store = dist.TCPStore(self.address, self.port, timeout=_GROUP_TIMEOUT)
        return dist.PrefixStore(self.token + group, store)

    def set(self, key: str, value: bytes) -> None:
        self._bounded(lambda: self._store.set(key, value))

    def get(self, key: str) -> bytes:
        """Return the key's value, waiting for it for as long as the coordinator answers."""
        while not self._bounded(lambda: self._store.check([key])):
            time.sleep(POLL_S)
        return bytes(self._bounded(lambda: self._store.get(key)))

    def _bounded(self, call: Callable[[], T]) -> T:
        answer: Future[T] = Future()

        def ask() -> None:
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(self.timeout_s)
        except Exception as error:
            said = str(error).partition("\n")[0] or f"no answer in {self.timeout_s:.0f} s"
            raise CoordinatorLost(said) from None


def _reach(host: str, port: int, wait_s: float) -> str:
    """Retry until the host accepts a connection, and return its address. DNS may be late."""
    deadline = time.monotonic() + wait_s
    while True:
        try:
            with socket.create_connection((host, port), timeout=min(wait_s, 5)) as probe:
                return str(probe.getpeername()[0])
        except OSError as error:
            if time.monotonic() >= deadline:
                raise CoordinatorLost(f"not reached in {wait_s:.0f} s: {error}") from None
            time.sleep(_RETRY_S)


def _is_loopback(host: str) -> bool:
    with suppress(OSError):
        return ipaddress.ip_address(socket.gethostbyname(host)).is_loopback
    return False
