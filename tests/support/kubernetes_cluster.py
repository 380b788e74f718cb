"""A real etcd, API server, scheduler and controller manager on loopback, for the length of a test.

The product runs as a user who holds only the roles in examples/kubernetes/.
"""

import http.client
import json
import secrets
import shlex
import ssl
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from support.engines import ENGINES, find, free_port, new_cluster, wait_for
from support.kubelet import Kubelet
from support.pages import command

EXAMPLES = Path(__file__).parents[2] / "examples/kubernetes"
USER = "tester"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl")
_CONTROLLERS = "job,garbagecollector,serviceaccount,resourcequota"


class Api:
    """The API server, as its administrator, over one connection."""

    def __init__(self, port, token, certificate):
        self.token, self._lock = token, threading.Lock()
        tls = ssl.create_default_context(cafile=certificate)
        self._server = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=60)

    def close(self):
        self._server.close()

    def __call__(self, method, path, body=None):
        """Return the reply, or None where the object does not exist."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        with self._lock:
            self._server.request(method, path, body and json.dumps(body), headers)
            reply = self._server.getresponse()
            text = reply.read()
        if reply.status == 404:
            return None
        if reply.status >= 300:
            raise OSError(f"{method} {path}: {text.decode()}")
        return text if path == "/healthz" else json.loads(text)

    def is_ready(self):
        """The controller manager waits only 10 s for this, and then exits."""
        with suppress(OSError):
            return self("GET", "/healthz")
        return self.close()


@contextmanager
def kubernetes():
    programs = {name: find(name, ENGINES / "kubernetes/bin") for name in _PROGRAMS}
    with new_cluster() as cluster:
        folder, port = cluster.folder, free_port()
        certificate, key = folder / "tls.crt", folder / "tls.key"
        cluster.run(
            *(find("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        )
        tokens = {"admin": secrets.token_hex(16), USER: secrets.token_hex(16)}
        for name, token in tokens.items():
            cluster.write(f"{name}.json", _kubeconfig(port, certificate, token), 0o600)
        (folder / "bin").mkdir()
        (folder / "bin/kubectl").symlink_to(programs["kubectl"])
        cluster.environment |= {
            "PATH": f"{folder}/bin:{cluster.environment['PATH']}",
            "KUBECONFIG": f"{folder}/{USER}.json",
            "KUBECACHEDIR": f"{folder}/cache",
            "GOMAXPROCS": "1",  # these two save CPU time
            "GOGC": "400",
        }
        as_admin = f"--kubeconfig={folder}/admin.json"
        cluster.admin = lambda *words: cluster.run("kubectl", as_admin, *words).stdout

        server = _start_api_server(cluster, programs, port, tokens)
        cluster.api = Api(port, tokens["admin"], certificate)
        _wait_for_daemon(cluster, server, cluster.api.is_ready)
        silent = (as_admin, "--secure-port=0", "--leader-elect=false")
        cluster.start(programs["kube-scheduler"], *silent)
        manager = cluster.start(
            programs["kube-controller-manager"], *silent, f"--controllers={_CONTROLLERS}"
        )
        grant = command("engines.md", "kubectl apply", [("examples/kubernetes", EXAMPLES)])
        cluster.admin(*shlex.split(grant)[1:])
        account = "/api/v1/namespaces/gpuaccept/serviceaccounts/default"
        _wait_for_daemon(cluster, manager, lambda: cluster.api("GET", account))
        with Kubelet(cluster, certificate, key) as cluster.kubelet:
            yield cluster
        cluster.api.close()
        server.kill()  # it would wait for its watchers


def requests_of_user(cluster):
    """Return each verb and resource that the user was allowed or refused, from the audit log."""
    events = map(json.loads, (cluster.folder / "audit.log").read_text().splitlines())
    return {
        (event["verb"], "/".join(filter(None, (on["resource"], on.get("subresource")))))
        for event in events
        if (on := event.get("objectRef"))
    }


def _wait_for_daemon(cluster, daemon, is_ready):
    name = Path(daemon.args[0]).name
    wait_for(lambda: daemon.poll() is not None or is_ready(), name, 180)
    assert daemon.poll() is None, (cluster.folder / f"{name}.out").read_text()[-2000:]


def _start_api_server(cluster, programs, port, tokens):
    folder = cluster.folder
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    cluster.start(
        programs["etcd"],
        f"--data-dir={folder}/etcd",
        "--unsafe-no-fsync",
        *("--heartbeat-interval=500", "--election-timeout=2500"),  # it has no peer to watch
        *(f"--{option}-client-urls={store}" for option in ("listen", "advertise")),
        *(f"--{option}-peer-urls={peer}" for option in ("listen", "initial-advertise")),
        f"--initial-cluster=default={peer}",
    )
    users = f"{tokens['admin']},admin,1,system:masters\n{tokens[USER]},{USER},2,gpuaccept\n"
    audit = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [{"level": "Metadata", "users": [USER]}],
    }
    return cluster.start(
        programs["kube-apiserver"],
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--tls-cert-file={folder}/tls.crt",
        f"--tls-private-key-file={folder}/tls.key",
        f"--service-account-key-file={folder}/tls.crt",
        f"--service-account-signing-key-file={folder}/tls.key",
        f"--service-account-issuer=https://127.0.0.1:{port}",
        "--service-cluster-ip-range=192.0.2.0/24",
        f"--token-auth-file={cluster.write('tokens.csv', users, 0o600)}",
        "--authorization-mode=RBAC",
        "--enable-priority-and-fairness=false",
        "--kubelet-preferred-address-types=InternalIP",
        "--disable-admission-plugins=TaintNodesByCondition",  # no node controller would lift them
        f"--audit-policy-file={cluster.write('audit.json', json.dumps(audit))}",
        f"--audit-log-path={folder}/audit.log",
    )


def _kubeconfig(port, certificate, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
    context = {"cluster": "test", "user": "test", "namespace": "gpuaccept"}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
    )
