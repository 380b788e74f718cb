"""Compiles the simulator's stand-in libraries with this machine's C compiler, and caches them."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept.installing.packages import install_command
from pytest_gpuaccept.record.errors import InputError

C_FOLDER = Path(__file__).parent / "c"
FLAGS = ("-std=gnu11", "-O1", "-Wall", "-Wextra", "-fPIC", "-shared", "-pthread", "-D_GNU_SOURCE")
COMPILE_TIMEOUT_S = 300


def cache_folder() -> Path:
    """Return the folder that keeps compiled code between runs. It is safe to delete."""
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    folder = Path(home, "gpuaccept", "simulator").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make {folder} ({error.strerror}): set XDG_CACHE_HOME to a writable folder"
        ) from error
    return folder


def nvidia_header(name: str) -> Path:
    """Find a header such as nvml.h or cuda.h, in whichever of NVIDIA's wheels holds it."""
    for entry in sys.path:
        for header in sorted(Path(entry).glob(f"nvidia/*/include/{name}")):
            return header
    raise InputError(f"the simulator needs NVIDIA's {name}. Run: {install_command(('sim',))}")


def build_library(
    soname: str,
    sources: Sequence[Path],
    *,
    headers: Sequence[Path] = (),
    flags: Sequence[str] = (),
    libraries: Sequence[Path] = (),
) -> Path:
    """Build a shared library, alone in its folder of the cache, unless it is there already.

    It is rebuilt when a source, a flag, one of `headers`, or a header beside a source or beside
    machine.h changes. `libraries` are earlier results of this function, to be linked against.
    """
    own_folders = sorted({C_FOLDER, *(source.parent for source in sources)})
    own_headers = [header for folder in own_folders for header in sorted(folder.glob("*.h"))]
    linking = [word for path in libraries for word in (str(path), f"-Wl,-rpath,{path.parent}")]
    options = [*FLAGS, f"-Wl,-soname,{soname}", *linking, *flags, "-lm"]
    key = cache_key([*sources, *own_headers, *headers], options)
    library = cache_folder() / key / soname
    if not library.exists():
        includes = [f"-I{C_FOLDER}", *(f"-I{header.parent}" for header in headers)]
        compile_library(library, [*includes, *map(str, sources), *options])
    return library


def machine_library() -> Path:
    """Build the library behind machine.h, which all the stand-in libraries link to."""
    return build_library("libsimulated-machine.so", sorted(C_FOLDER.glob("*.c")))


def cache_key(files: Sequence[Path], options: Sequence[str]) -> str:
    """Return the cache's key for a build: a hash of its files, its options and the platform."""
    # A home folder may be shared by nodes of several kinds.
    digest = hashlib.sha256(repr((platform.machine(), platform.libc_ver(), options)).encode())
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:20]


def compile_library(library: Path, arguments: Sequence[str]) -> None:
    """Compile to a temporary file and rename it, so that no run loads half a library."""
    compiler = _compiler()
    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="building-") as scratch:
        draft = Path(scratch, library.name)
        done = subprocess.run(
            [*compiler, "-o", str(draft), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMPILE_TIMEOUT_S,
            # Inside a simulation, the stand-ins would be loaded into the compiler too.
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        )
        if done.returncode:
            raise InputError(f"{compiler[0]} could not compile {library.name}:\n{done.stderr}")
        sys.stderr.write(done.stderr)
        library.parent.mkdir(exist_ok=True)
        draft.replace(library)


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    candidates = [["cc"], ["gcc"], ["clang"]]
    if chosen:
        candidates = [chosen]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    missing = "none is on the PATH"
    if chosen:
        missing = f"CC names {chosen[0]}, which is not found"
    raise InputError(
        f"the simulator needs a C compiler, and {missing}: on Ubuntu, sudo apt install gcc"
    )
