"""Real Slurm and sshd, each on loopback with free ports, for the length of a test.

Every node is this machine. Their cards exist in the scheduler's inventory and in the simulator.
"""

import io
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import psutil
import pytest

import pytest_gpuaccept
from pytest_gpuaccept.cli import main

ENGINES = Path(os.environ.get("GPUACCEPT_ENGINES", "/opt/gpuaccept-engines"))
IS_ROOT = os.geteuid() == 0
_OWNER_VARIABLE = "GPUACCEPT_TEST_CLUSTER"
# Read before a test changes HOME, or the simulator would be compiled anew.
_CACHE = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
SOURCE = Path(pytest_gpuaccept.__file__).parent.parent


def absent(reason):
    """CI has installed every engine, so there a skip would hide a broken installation."""
    (pytest.fail if os.environ.get("GPUACCEPT_REQUIRE_ENGINES") else pytest.skip)(reason)


def find(program, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(program, path=path) or absent(
        f"{program} is not installed; .ci/install-engines installs it on Debian 12"
    )


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, what, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.3)
    return found


class Cluster:
    """A folder, a user and an environment, in which daemons and the product both run."""

    def __init__(self, folder, user):
        self.folder = folder
        self.user = user
        self.venv = Path(sys.prefix)
        self.python_folders = [sys.prefix, sys.base_prefix, SOURCE.parent]
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "OPENBLAS_NUM_THREADS": "1",  # its other threads spin as numpy is imported
            _OWNER_VARIABLE: str(folder),
        }
        self._daemons = []
        self.prefix = []  # enters the submit host's network namespace

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def run(self, *command, check=True):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            capture_output=True,
            text=True,
            timeout=400,
            **self._as_user(),
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def fleet(self, *words):
        """Run `gpuaccept fleet`: in this process, unless it needs another user or namespace."""
        if self.user or self.prefix:
            return self.fleet_command(*words)
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.environment, clear=True),
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            patch.chdir(self.folder)
            code = main(["fleet", *map(str, words)])
        return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())

    def fleet_command(self, *words):
        return self.run(self.venv / "bin/gpuaccept", "fleet", *words, check=False)

    def start(self, *command):
        with (self.folder / f"{Path(command[0]).name}.out").open("a") as log:
            daemon = subprocess.Popen(
                [*map(str, command)], stdout=log, stderr=log, **self._as_user()
            )
        self._daemons.append(daemon)
        return daemon

    def simulated(self, **faults):
        """Options that give each node simulated cards, and the named ones a fault or a command."""
        cases = "".join(f"  {node}*) {text} ;;\n" for node, text in faults.items())
        script = self.write(
            "simulated",
            f"#!/bin/sh\nexport {_OWNER_VARIABLE}={self.folder}\n"
            f"export XDG_CACHE_HOME={shlex.quote(str(self.folder if self.user else _CACHE))}\n"
            f'case $GPUACCEPT_NODE in\n{cases}esac\nexec gpuaccept simulate $fault -- "$@"\n',
            0o755,
        )
        return [f"--environment={self.venv}", f"--prefix={script}"]

    def stop(self):
        """Ends the daemons, their descendants, and any job that bears this cluster's mark."""
        ours = set()
        for daemon in self._daemons:
            with suppress(psutil.Error):
                ours.update(psutil.Process(daemon.pid).children(recursive=True))
        for daemon in reversed(self._daemons):
            daemon.send_signal(signal.SIGQUIT if "condor" in daemon.args[0] else signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(10)
            daemon.kill()
            daemon.wait()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process in ours or process.environ().get(_OWNER_VARIABLE) == str(self.folder):
                    process.kill()

    def _as_user(self):
        user = self.user
        who = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        return {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL, **who}


@contextmanager
def new_cluster(user=None):
    # Not pytest's own temporary folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="fleet-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        folder.chmod(0o755)
        if user:
            os.chown(folder, user.pw_uid, user.pw_gid)
        cluster = Cluster(folder, user)
        try:
            yield cluster
        finally:
            cluster.stop()


@contextmanager
def sshd(network=None):
    """Every name leads to it, but those that begin with `dead`, which lead to a closed port.

    With `network`, each of its namespaces has an sshd of its own.
    """
    server = find("sshd")
    if IS_ROOT:
        Path("/run/sshd").mkdir(exist_ok=True)
    with new_cluster() as cluster:
        folder, port = cluster.folder, free_port()
        for key in ("host", "user"):
            cluster.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        config = cluster.write(
            "sshd_config",
            f"Port {port}\nHostKey {folder}/host\nPidFile none\nUsePAM no\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
            f"SetEnv HOME={folder} {_OWNER_VARIABLE}={folder} PATH={folder}/bin:/usr/bin:/bin "
            "OPENBLAS_NUM_THREADS=1\n"
            # A login would else begin in the real home.
            'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
            "KexAlgorithms curve25519-sha256\n",  # the default takes far more CPU
        )
        cluster.write("known_hosts", "node " + (folder / "host.pub").read_text())
        places = {"node": ([], "127.0.0.1")}
        if network:
            cluster.prefix = network.inside("hub")
            places = {x: (network.inside(x), network.address(x)) for x in network.names}
        hosts = "".join(f"Host {x}\n HostName {address}\n" for x, (_, address) in places.items())
        cluster.ssh_config = cluster.write(
            "ssh_config",
            f"{hosts}Host dead*\n Port {free_port()}\n"
            f"Host *\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias node\n IdentitiesOnly yes\n"
            f" IdentityFile {folder}/user\n UserKnownHostsFile {folder}/known_hosts\n",
        )
        for inside, address in places.values():
            cluster.start(*inside, server, "-D", "-e", "-f", config, f"-oListenAddress={address}")
        for name in places:
            login = ("ssh", "-F", cluster.ssh_config, name, "true")
            wait_for(lambda login=login: cluster.run(*login, check=False).returncode == 0, "sshd")
        yield cluster


_SLURM = """\
ClusterName=test
SlurmctldHost=localhost({address})
SlurmctldPort={port}
{listening}
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
{nodes}
PartitionName=gpu Nodes=ALL Default=YES
"""


@contextmanager
def slurm(names, *, running, settings=lambda cluster: "", network=None):
    """Nodes with two cards each. Those in `running` have a slurmd. `settings` adds lines."""
    munged, controller, node_daemon = find("munged"), find("slurmctld"), find("slurmd")
    if not IS_ROOT:
        absent("slurmd runs only as root")
    with new_cluster() as cluster:
        folder = cluster.folder
        address = network.address if network else lambda name: "127.0.0.1"
        inside = network.inside if network else lambda name: []
        cluster.prefix = inside("hub")
        nodes = "\n".join(
            f"NodeName={name} NodeHostname=localhost NodeAddr={address(name)} Port={free_port()} "
            "CPUs=4 RealMemory=4096 Gres=gpu:simulated:2"
            for name in names
        )
        listening = "" if network else "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
        config = _SLURM.format(
            port=free_port(),
            folder=folder,
            nodes=nodes,
            address=address("hub"),
            listening=listening,
        )
        cluster.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        cluster.write("slurm.conf", config + settings(cluster))
        cluster.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        # Slurm wants a device file for each card, and does no more than look at it.
        for card in range(2):
            (folder / f"card{card}").symlink_to("/dev/null")
        cards = f"AutoDetect=off\nName=gpu Type=simulated File={folder}/card[0-1]\n"
        cluster.write("gres.conf", cards)
        key = cluster.write("munge.key", os.urandom(64).hex(), 0o600)
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "seed"))
        cluster.start(munged, "-F", f"--key-file={key}", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, "munged")
        cluster.start(*inside("hub"), *_named_localhost(), controller, "-D")
        for name in running:
            cluster.start(*inside(name), *_named_localhost(), node_daemon, "-D", "-N", name)
        idle = ("sinfo", "--noheader", "--Node", "--format=%T")
        wait_for(
            lambda: cluster.run(*idle, check=False).stdout.split().count("idle") == len(running),
            "Slurm's nodes",
        )
        yield cluster


def _named_localhost():
    """Slurm listens on the address of its host's name, so that has to be a loopback one."""
    with suppress(OSError):
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            return ()
    return ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "rename")
