"""Runs the user's own kubectl, always against the cluster and namespace of the fleet's plan."""

from functools import cached_property
from subprocess import DEVNULL
from typing import IO, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from pytest_gpuaccept.fleet.jobs.engines.base import EngineError, call, decode
from pytest_gpuaccept.fleet.jobs.state import Site
from pytest_gpuaccept.record.errors import InputError

T = TypeVar("T")


class _Listing(Struct, Generic[T]):
    items: list[T]


class Kubectl:
    """Runs kubectl with the fleet's configuration, context and namespace."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def command(self, *words: str) -> list[str]:
        site = self.site
        where = {
            "kubeconfig": site.kubeconfig,
            "context": site.context,
            "namespace": site.namespace,
        }
        return ["kubectl", *(f"--{name}={text}" for name, text in where.items() if text), *words]

    def run(self, *words: str, stdin: IO[bytes] | int = DEVNULL) -> str:
        self._check_cluster()
        return call(self.command(*words), stdin=stdin)

    def read(self, kind: type[T], *words: str, stdin: IO[bytes] | int = DEVNULL) -> T:
        return decode("kubectl", self.run(*words, "--output=json", stdin=stdin), kind)

    def get(self, kind: type[T], *words: str) -> list[T]:
        return self.read(_Listing[kind], "get", *words).items  # type: ignore[valid-type]

    def _check_cluster(self) -> None:
        """Raise InputError if the context now leads to another cluster than the fleet's.

        Every job would otherwise seem to have been deleted.
        """
        server = self.resolved_site.api_server
        if self.site.api_server not in ("", server):
            raise InputError(
                f"This fleet runs at {self.site.api_server}, but kubectl's context "
                f"{self.site.context} now leads to {server}. Set KUBECONFIG as it was."
            )

    @cached_property
    def resolved_site(self) -> Site:
        """The site with the context, namespace and server that kubectl's configuration gives."""
        try:
            shown = call(self.command("config", "view", "--minify", "--output=json"))
        except EngineError as error:
            raise InputError(f"kubectl has no context to use: {error}") from None
        config = decode("kubectl", shown, dict[str, Any])
        [context] = config["contexts"]
        if not config.get("clusters"):
            raise InputError(f"kubectl's context {context['name']} names no cluster.")
        return msgspec.structs.replace(
            self.site,
            context=context["name"],
            namespace=self.site.namespace or context["context"].get("namespace") or "default",
            api_server=config["clusters"][0]["cluster"]["server"],
        )
