"""`gpuaccept simulate` as a user runs it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.simulator.compiler import build_library, nvidia_header

SIMULATE = [sys.executable, "-m", "pytest_gpuaccept", "simulate"]
COUNT_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [number := int(sys.argv[1])])
print("ready", flush=True)
signal.sigwait([number])
print("again" if signal.sigtimedwait([number], 0.1) else "once")
"""


@pytest.fixture
def state_folders(tmp_path, monkeypatch):
    """The folder in which simulations keep their state."""
    (folder := tmp_path / "state").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def simulate(*words, **options):
    return subprocess.run([*SIMULATE, *words], capture_output=True, text=True, **options)


def start(*words):
    process = subprocess.Popen(
        [*SIMULATE, *words], stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    assert process.stdout.readline() == "ready\n"
    return process


def test_input_output_and_exit_code_are_the_commands(state_folders):
    done = simulate("--", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--gpus=9", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in", "--gpus=9\n")
    assert list(state_folders.iterdir()) == []


def test_the_real_pynvml_finds_the_cards_with_no_environment_activated():
    program = "import pynvml as n; n.nvmlInit(); print(n.nvmlDeviceGetCount())"
    environment = {**os.environ, "PATH": os.defpath}
    assert simulate("--gpus=5", "--", "python", "-c", program, env=environment).stdout == "5\n"


def test_a_closed_pipe_ends_the_command_as_it_would_in_a_shell():
    assert simulate("sh", "-c", "kill -PIPE $$; echo survived").returncode == -signal.SIGPIPE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_group_reaches_the_command_once(number, state_folders):
    with start("--", "python", "-S", "-c", COUNT_SIGNALS, str(int(number))) as process:
        os.killpg(process.pid, number)
        assert process.stdout.read() == "once\n"
    assert list(state_folders.iterdir()) == []


def test_a_killed_command_leaves_no_folder_and_no_process(state_folders):
    with start("--", "sh", "-c", "echo ready; exec sleep 600", str(state_folders)) as process:
        assert psutil.Process(process.pid).children() == []
        others = [
            found
            for found in psutil.process_iter(["cmdline"])
            if str(state_folders) in (found.info["cmdline"] or ()) and found.pid != process.pid
        ]
        assert len(others) == len(list(state_folders.iterdir())) == 1
        os.killpg(process.pid, signal.SIGKILL)
        process.stdout.read()
    assert list(state_folders.iterdir()) == []
    _, alive = psutil.wait_procs(others, timeout=0.5)
    assert all(found.status() == psutil.STATUS_ZOMBIE for found in alive)


def test_xids_reach_the_kernel_log_at_the_start_and_later():
    script = """log=$GPUACCEPT_SIMULATION/root/dev/kmsg
        grep -o 'Xid [^,]*' $log | head -1
        until grep -o 'Xid.*): 79' $log; do sleep 0.05; done"""
    faults = ("--fault=off-the-bus-xid:1@0.2", "--fault=fatal-xid", "--fault=fatal-xid:1@9000")
    done = simulate(*faults, "--", "sh", "-c", script + "; grep -c Xid $log", timeout=60)
    assert done.stdout.splitlines() == [
        "Xid (PCI:0000:11:00): 119",
        "Xid (PCI:0000:1d:00): 79",
        "2",
    ]


def test_a_users_files_join_and_replace_the_machines_own(tmp_path):
    files = ["sys/class/infiniband/mlx5_0/node_type", "sys/bus/pci/devices/0000:11:00.0/numa_node"]
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text("mine\n")
    script = 'cd "$GPUACCEPT_SIMULATION/root" && cat "$@"'
    assert (
        simulate(f"--overlay={tmp_path}", "sh", "-c", script, "sh", *files).stdout == "mine\n" * 2
    )


def test_an_overlay_that_is_too_large_is_refused(tmp_path):
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", 2**30)
    done = simulate(f"--overlay={tmp_path}", "true")
    assert done.returncode == 4
    assert "more than 2000 files or 64 MiB" in done.stderr


def test_a_program_that_cannot_start_leaves_nothing(tmp_path, state_folders):
    (program := tmp_path / "not-a-program").write_text("words")
    program.chmod(0o755)
    done = simulate("--", str(program))
    assert (done.returncode, list(state_folders.iterdir())) == (4, [])
    assert "Exec format error" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fault=stuk-bit", "Did you mean stuck-bit?"),
        ("--oddity=migg", "Did you mean mig?"),
        ("--fault=mig", "use --oddity=mig"),
        ("--fault=hang:2", "no GPU 2 among 2"),
        ("--fault=hang@soon", "NAME[:GPU][@SECONDS]"),
        ("--fault=hang@-1", "NAME[:GPU][@SECONDS]"),
        ("--oddity=mig@5", "not of the form NAME[:GPU]"),
        ("--fault=no-driver:1", "applies to the whole machine"),
        ("--gpus=0 --fault=hang", "needs --gpus=1"),
        ("--gpus=1 --fault=p2p-corruption", "needs --gpus=2"),
        (" ".join(f"--fault=hang@{second}" for second in range(17)), "15 different times"),
        ("--gpus=17", "from 0 to 16"),
        ("--capability=86", "such as 8.6"),
        ("--driver=390.1", "from 470 on"),
        ("--free-mib=100", "raise --vram-mib"),
        ("--capture=example --gpus=2", "--gpus cannot go with --capture"),
        ("--capture=no-such-file.xml", "no-such-file.xml"),
        ("--overlay=no-such-folder", "--overlay=no-such-folder is not a folder"),
    ],
)
def test_a_wrong_option_is_named(options, message, capsys, tmp_path):
    # Were the option accepted, this would not start, and so could not take the test's place.
    (program := tmp_path / "not-a-program").touch(0o755)
    try:
        code = main(["simulate", *options.split(), "--", str(program)])
    except SystemExit as refusal:
        code = refusal.code
    assert code == 4
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"), [([], "give a command"), (["no-such-program"], "no such program")]
)
def test_a_missing_command_is_named(command, message, capsys):
    assert main(["simulate", "--", *command]) == 4
    assert message in capsys.readouterr().err


class TestCompiling:
    @pytest.fixture
    def source(self, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
        Path(tmp_path, "answer.h").write_text("#define ANSWER 1\n")
        Path(tmp_path, "answer.c").write_text('#include "answer.h"\nint answer = ANSWER;\n')
        return tmp_path / "answer.c"

    def test_parallel_builds_share_one_library_which_needs_no_compiler_again(
        self, source, monkeypatch
    ):
        with ThreadPoolExecutor() as pool:
            (library,) = set(pool.map(lambda _: build_library("a.so", [source]), range(3)))
        assert list(library.parents[1].iterdir()) == [library.parent]
        monkeypatch.setenv("PATH", "")
        assert build_library("a.so", [source]) == library

    def test_a_changed_header_makes_a_new_library(self, source):
        first = build_library("a.so", [source])
        source.with_suffix(".h").write_text("#define ANSWER 2\n")
        assert build_library("a.so", [source]).read_bytes() != first.read_bytes()

    def test_no_compiler_is_explained(self, source, monkeypatch):
        monkeypatch.setenv("PATH", "")
        monkeypatch.delenv("CC", raising=False)
        with pytest.raises(InputError, match="apt install gcc"):
            build_library("a.so", [source])

    def test_no_header_is_explained(self, monkeypatch):
        monkeypatch.setattr(sys, "path", [])
        with pytest.raises(InputError, match=r"-m pip install -e '.+\[sim\]'"):
            nvidia_header("nvml.h")
