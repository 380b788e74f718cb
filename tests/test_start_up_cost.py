"""A command loads a slow library only when it has work for it."""

import gc
import subprocess
import sys

import pytest
from support.journals import MadeUpRun

from pytest_gpuaccept.quick_import import without_collecting
from pytest_gpuaccept.reports.outputs import rebuild
from pytest_gpuaccept.reports.results import read_result

READ_OUR_FILES = """
import sys
from pathlib import Path
from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.reports.outputs import read_result

load_spec(["vast", "delivery"])
read_captures(["example"])
read_result(Path(sys.argv[1]))
print(*sys.modules)
"""


def modules_after(code, *arguments):
    return set(subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split())


def test_reading_our_own_files_loads_neither_chardet_nor_jinja(tmp_path):
    rebuild(MadeUpRun(1).finish().write(tmp_path))
    modules = modules_after(READ_OUR_FILES, tmp_path)
    assert {"msgspec", "chardet", "jinja2"} & modules == {"msgspec"}


def test_the_list_of_commands_loads_no_library():
    modules = modules_after("import sys, pytest_gpuaccept.cli; print(*sys.modules)")
    assert {"argparse", "msgspec", "pytest"} & modules == {"argparse"}


def test_a_result_without_its_journal_may_be_saved_as_windows_1252(tmp_path):
    rebuild(MadeUpRun(1).finish().write(tmp_path))
    text = (tmp_path / "result.json").read_text("utf-8")
    (tmp_path / "journal.jsonl").unlink()
    text = text.replace('"notes": [', '"notes": ["The room was at 21 °C"')
    (tmp_path / "result.json").write_text(text, "cp1252")
    assert read_result(tmp_path).notes == ("The room was at 21 °C",)


def test_the_garbage_collector_runs_again_after_an_import_fails():
    with pytest.raises(ImportError), without_collecting():
        raise ImportError
    assert gc.isenabled()
