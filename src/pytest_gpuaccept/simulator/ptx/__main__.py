"""Compiles a PTX file into a shared library for the CPU.

The simulator's CUDA driver runs this as `python -m pytest_gpuaccept.simulator.ptx PTX LIBRARY`.
"""

import fcntl
import sys
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.simulator.compiler import compile_library
from pytest_gpuaccept.simulator.ptx import HEADER_FOLDER, compiler_flags
from pytest_gpuaccept.simulator.ptx.syntax import Unsupported
from pytest_gpuaccept.simulator.ptx.translate import translate


def build(ptx: Path, library: Path) -> None:
    with ptx.open() as text:
        # Every card's worker wants the same kernel at the same moment. One builds; the rest wait.
        fcntl.flock(text, fcntl.LOCK_EX)
        if library.exists():
            return
        source = library.with_suffix(".c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(translate(text.read()))
        compile_library(library, [f"-I{HEADER_FOLDER}", str(source), *compiler_flags()])


if __name__ == "__main__":
    ptx, library = map(Path, sys.argv[1:])
    try:
        build(ptx, library)
    except Unsupported as error:
        sys.exit(f"simulated CUDA cannot run this PTX, from {ptx}: {error}")
    except FileNotFoundError:
        sys.exit(
            "simulated CUDA runs only kernels that nvJitLink linked under `gpuaccept simulate`"
        )
    except InputError as error:
        sys.exit(f"simulated CUDA: {error}")
