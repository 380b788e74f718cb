"""Runs pytest inside this process, for what needs no driver: captures, and options it refuses."""

import gc
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from support.runs import RunFolder


def run_here(folder, *arguments, out="out"):
    """Like `run`, at a fraction of the cost of a new Python."""
    done, output = RunFolder(folder / out if out else None), io.StringIO()
    words = [*map(str, arguments), *([f"--gpu-out={done.folder}"] if out else [])]
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
        patch.chdir(folder)
        patch.setattr(sys, "path", [str(folder), *sys.path])  # as `python -m pytest` does
        gc.freeze()  # pytest collects garbage as it ends, and this process holds a lot
        try:
            done.code = pytest.main(words)
        finally:
            gc.unfreeze()
    for file in Path(folder).glob("*.py"):
        sys.modules.pop(file.stem, None)
    done.output = output.getvalue()
    print(done.output)
    return done
