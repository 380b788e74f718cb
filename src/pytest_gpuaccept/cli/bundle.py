"""`gpuaccept bundle`: one archive that installs on nodes with no network.

pip judges a requirement's markers by the machine that it runs on, which may be a Mac. So uv
resolves for the nodes, and pip only fetches the wheels that uv names.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from pytest_gpuaccept import __version__
from pytest_gpuaccept.installing import extras as choice
from pytest_gpuaccept.installing.extras import Extras, Target
from pytest_gpuaccept.installing.own_wheel import repack
from pytest_gpuaccept.installing.packages import PROJECT, clone, install_command, release
from pytest_gpuaccept.installing.pins import pin_files
from pytest_gpuaccept.limits.cuda_drivers import DRIVER_FOR_CUDA
from pytest_gpuaccept.limits.models import find_model
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.destination import check_file
from pytest_gpuaccept.reports.printing import as_input_errors, say

_PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
_GLIBC_MINOR = 28  # RHEL 8; Ubuntu 20.04 has 2.31
_INSTALL_SCRIPT = choice.CONSTRAINTS.with_name("install.sh")


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "--card", action="append", metavar="NAME", help='such as "H100 SXM"; repeatable'
    )
    what.add_argument("--extras", metavar="LIST", help="extras to include, such as cu12, or none")
    add = parser.add_argument
    add("--python", required=True, choices=_PYTHONS, help="the nodes' Python")
    add("--driver", metavar="VERSION", help="the nodes' driver; 580 or newer allows CUDA 13")
    add("--arch", choices=("x86_64", "aarch64"), default="x86_64", help="default: %(default)s")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="the archive; by default named for its extras, Python and architecture",
    )


@as_input_errors()
def run(arguments: argparse.Namespace) -> int:
    target = _target(arguments)
    extras = _extras(arguments.extras, target)
    parts = ("gpuaccept", __version__, *extras, f"py{arguments.python}", target.architecture)
    name = "-".join(parts)
    out: Path = (arguments.out or Path()).expanduser()
    if out.is_dir():
        out /= f"{name}.tar.gz"
    if not out.parent.is_dir():
        raise InputError(f"there is no folder {out.parent}.")
    check_file(out, "bundle", _is_a_bundle)
    if not (find_spec("uv") and find_spec("pip")):
        raise InputError(f"it needs uv and pip. Run: {install_command(('bundle',))}")
    say([f"Downloading for Python {arguments.python}: {choice.download_in_words(extras)}"])
    # Beside the archive, since /tmp may be too small for a framework.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".gpuaccept-bundle-") as scratch:
        top = Path(scratch, name).absolute()
        _download(top, target, extras)
        draft = Path(scratch, "archive")
        _pack(top, draft)
        draft.replace(out)
    say([f"Bundle: {out} ({out.stat().st_size / 1e6:.0f} MB)"])
    say([f"On a node, unpack it and run: sh {name}/install.sh DIR"])
    return 0


def _is_a_bundle(path: Path) -> bool:
    try:
        with tarfile.open(path, "r|gz") as members:
            first_names = [member.name for member in islice(members, 2)]
    except (EOFError, tarfile.TarError):
        return False
    return any(re.fullmatch(r"gpuaccept-[^/]+/install\.sh", name) for name in first_names)


def _target(arguments: argparse.Namespace) -> Target:
    driver = None
    if arguments.driver is not None:
        if not re.fullmatch(r"\d{3}(\.\d+)*", arguments.driver):
            raise InputError(f"--driver is a version such as 580.65.06, not {arguments.driver!r}.")
        driver = release(arguments.driver)[0]
    capabilities = tuple(find_model(words).capability for words in arguments.card or ())
    major, minor = release(arguments.python)
    return Target(capabilities, driver, (major, minor), arguments.arch, linux=True)


def _extras(asked: str | None, target: Target) -> Extras:
    if asked is None:
        extras = choice.extras_for(target)
    else:
        extras, folder = choice.parse_extras(asked), clone()
        if folder:
            known = choice.extras_of(folder)
        else:
            known = metadata.metadata(PROJECT).get_all("Provides-Extra") or []
        refusal = choice.unknown_extra(extras, known)
        if refusal:
            raise InputError(f"--extras {refusal}")
    warning = choice.no_framework_warning(target, extras)
    if warning:
        raise InputError(warning)
    needed = DRIVER_FOR_CUDA[12]
    if {"cu13", "torch"} & set(extras):
        needed = DRIVER_FOR_CUDA[13]
    if extras and target.driver is not None and target.driver < needed:
        raise InputError(f"driver {target.driver} is too old: the nodes need {needed} or newer.")
    return extras


def _download(top: Path, target: Target, extras: Extras) -> None:
    wheels, pins = top / "wheels", top / "requirements.txt"
    wheels.mkdir(parents=True)
    python, architecture = "{}.{}".format(*target.python), target.architecture
    wanted = f"{choice.with_extras(PROJECT, extras)} @ {_own_wheel(wheels).as_uri()}\npip\n"
    resolved = _run_module(
        *("uv", "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate"),
        *("--only-binary=:all:", f"--no-emit-package={PROJECT}", f"--python={sys.executable}"),
        f"--python-version={python}",
        f"--python-platform={architecture}-manylinux_2_{_GLIBC_MINOR}",
        # uv would split a path at its spaces.
        *(f"--constraint={file.as_uri()}" for file in pin_files(extras)),
        given=wanted,
    )
    pins.write_bytes(resolved.encode())
    tags = [f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)] + ["manylinux2014"]
    _run_module(
        *("pip", "download", "--no-deps", "--only-binary=:all:", "--disable-pip-version-check"),
        *(f"--python-version={python}", "--implementation=cp"),
        *(f"--platform={tag}_{architecture}" for tag in tags),
        *(f"--requirement={pins}", f"--dest={wheels}"),
    )
    head = f"#!/bin/sh\npython_version={python} architecture={architecture}\n"
    (top / "install.sh").write_bytes((head + _INSTALL_SCRIPT.read_text()).encode())


def _own_wheel(wheels: Path) -> Path:
    folder = clone()
    if folder is None:
        return repack(wheels)
    with tempfile.TemporaryDirectory() as scratch:
        # By way of the source archive, which leaves out what git ignores.
        options = ("-q", f"--python={sys.executable}", f"--out-dir={scratch}")
        _run_module("uv", "build", *options, str(folder))
        [built] = Path(scratch).glob("*.whl")
        return Path(shutil.copy(built, wheels))


def _run_module(*command: str, given: str = "") -> str:
    done = subprocess.run(
        [sys.executable, "-m", *command],
        input=given,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise InputError(f"{command[0]} failed, as it says above. No bundle was made.")
    return done.stdout


def _pack(top: Path, archive: Path) -> None:
    def for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
        is_executable = member.isdir() or member.name.endswith(".sh")
        member.mode = 0o755 if is_executable else 0o644
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(archive, "w:gz", compresslevel=0) as tar:  # wheels are compressed already
        tar.add(top, top.name, filter=for_anyone)
