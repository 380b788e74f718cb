"""Captures as people send them. The dumps here are made up."""

import random
import re
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.card import Card, ClockEvent, Process
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent

XML = (files("pytest_gpuaccept.probes.capture") / "example.xml").read_text()
TEXT = """
==============NVSMI LOG==============

Timestamp                         : Mon Mar  3 10:00:00 2025
Driver Version                    : 570.86.15
CUDA Version                      : 12.8

Attached GPUs                     : 1
GPU 00000000:41:00.0
    Product Name                  : A card
    GPU UUID                      : GPU-af7b61d8-90c1-4e2b-8d35-61b7c02e94fa
    GPU Recovery Action           : None
    PCI
        GPU Link Info
            Link Width
                Max               : 16x
                Current           : 16x
    Fan Speed                     : 30 %
    Clocks Event Reasons
        HW Slowdown               : Not Active
            HW Power Brake Slowdown : Not Active
    Utilization
        Gpu                       : 0 %
    ECC Errors
        Volatile
            SRAM Uncorrectable SEC-DED : 0
            DRAM Uncorrectable    : 0
    Remapped Rows
        Remapping Failure Occurred : No
    Temperature
        GPU Current Temp          : 41 C
    Clocks
        SM                        : 210 MHz
    Processes
        Process ID                : 77
            Type                  : M+C
            Name                  : C:\\train.exe
            Used GPU Memory       : 100 MiB
"""
XID = "[ 12.345678] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n"
NO_HANDLE = "Unable to determine the device handle for GPU"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")

    def read_contents(*contents):
        paths = [folder / f"{number}.txt" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_captures(paths)

    return read_contents


def with_values(**values):
    """The text dump with other values after the labels that begin so."""
    lines = TEXT.split("\n")
    for label, value in values.items():
        at = [n for n, line in enumerate(lines) if line.strip().startswith(label.replace("_", " "))]
        lines[at[-1]] = f"{lines[at[-1]].partition(':')[0]}: {value}"
    return "\n".join(lines)


def test_the_example_is_named_as_made_up_and_has_a_narrow_link():
    capture = read_captures(["example"])
    assert [state.pcie_width for state in capture.states] == [16, 1]
    assert "made-up" in capture.notes[0]


def test_a_text_dump_is_read(read):
    capture = read(TEXT)
    assert (capture.driver.version, capture.driver.cuda) == ("570.86.15", (12, 8))
    assert capture.states[0].processes == (Process(77, "C", "C:\\train.exe", 100),)
    assert (capture.states[0].temperature_c, capture.states[0].power_w) == (41, NOT_CAPTURED)


@pytest.mark.parametrize("dump", [XML, TEXT], ids=["xml", "text"])
@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda t: t.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(lambda t: f"me@box:~$ nvidia-smi -q\n{t}me@box:~$ exit\n", id="prompts"),
        pytest.param(lambda t: f"```\n{t}```\n", id="Markdown fence"),
        pytest.param(lambda t: t.replace("\n", "  \n\n"), id="trailing spaces"),
        pytest.param(lambda t: t.replace("\n", "\n    "), id="indented"),
        pytest.param(lambda t: t.replace("    ", "\t"), id="tabs"),
        pytest.param(lambda t: t.replace("  ", "\xa0 "), id="from a web page"),
        pytest.param(lambda t: re.sub(r"(?m)^\s+", "", f"{t}me@box:~$"), id="unindented"),
        pytest.param(lambda t: b"#\n" * 3000 + t.encode("utf-16"), id="UTF-16 appended"),
        pytest.param(
            lambda t: t.replace("<pci>", "<new><gpu_temp>1 C</gpu_temp></new><pci>").replace(
                "    PCI\n", "    New Part\n        Fan Speed : 1 %\n    PCI\n"
            ),
            id="unknown fields",
        ),
    ],
)
def test_the_way_of_saving_changes_nothing(read, dump, saved):
    assert read(saved(dump)) == read(dump)


@given(st.randoms(use_true_random=False))
def test_a_stray_space_before_any_lines_changes_nothing(read, chance):
    strayed = "\n".join(chance.choice(["", " "]) + line for line in TEXT.split("\n"))
    assert read(strayed) == read(TEXT)


def test_a_command_line_that_nvidia_smi_did_not_escape_stays_text(read):
    process = "<process_info><pid>5</pid><process_name>a <b> & c</process_name></process_info>"
    capture = read(XML.replace("<processes>", f"<processes>{process}"))
    assert capture.states[0].processes[0].name == "a <b> & c"


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("N/A", "unsupported"),
        ("[Not Supported]", "unsupported"),
        ("Insufficient Permissions", "denied"),
        ("GPU access blocked by the operating system", "denied"),
        ("System is not in ready state", "error"),
        ("Unknown Error", "error"),
        ("ERR!", "error"),
        ("xx %", "not-captured"),
    ],
)
def test_one_unreadable_field_is_absent_and_the_card_is_not_lost(read, words, why):
    state = read(with_values(Fan_Speed=words)).states[0]
    assert (state.fans_percent.why, state.temperature_c) == (why, 41)


def test_a_failed_count_is_never_added_up_to_zero(read):
    assert read(with_values(DRAM="Unknown Error")).states[0].uncorrected_errors.why == "error"
    assert read(with_values(DRAM="Unknown Error", SRAM=2)).states[0].uncorrected_errors == 2
    assert read(with_values(DRAM="N/A", SRAM="N/A")).states[0].uncorrected_errors == UNSUPPORTED


@pytest.mark.parametrize(
    ("lines", "reading", "value"),
    [
        ("ECC Errors\nChannel Repair Pending : Yes", "remap_pending", True),
        ("ECC Errors\nTPC Repair Pending : Yes", "remap_pending", True),
        ("ECC Errors\nUnrepairable Memory : Yes", "remap_failed", True),
        ("Fabric\nState : Completed\nHealth\nBandwidth : Full", "fabric", "ready"),
        (
            "Fabric\nState : Completed\nHealth\nBandwidth : Degraded\nRoute Unhealthy : True",
            "fabric",
            "unhealthy: bandwidth degraded, route unhealthy",
        ),
    ],
)
def test_the_faults_of_new_drivers_are_read(read, lines, reading, value):
    assert getattr(read(f"GPU 00000000:41:00.0\n{lines}").states[0], reading) == value


def test_a_card_that_the_driver_could_not_start_is_named(read):
    capture = read("[ 9.610907] NVRM: GPU 0000:98:00.0: RmInitAdapter failed! (0x62:0x65:1792)")
    assert [event.kind for event in capture.kernel_events] == ["init-failed"]
    assert [(card.pci, card.name.why) for card in capture.cards] == [("0000:98:00.0", "lost")]


def test_a_card_that_requires_a_reset_says_so(read):
    capture = read(with_values(GPU_Current="GPU requires reset"))
    assert (capture.cards[0].name, capture.states[0].recovery_action) == ("A card", "Reset")


@pytest.mark.parametrize(
    "dump",
    [
        with_values(Fan_Speed="GPU is lost"),
        with_values(**dict.fromkeys(("Fan", "Gpu", "SM", "GPU_Cur", "Current", "DRAM"), "ERR!")),
        f"{NO_HANDLE} 0000:41:00.0: Unknown Error",
        f"{NO_HANDLE}0000:41:00.0: GPU is lost.  Reboot the system to recover this GPU",
        f"{NO_HANDLE}3: 0000:41:00.0: Unknown Error",
        f"{TEXT}{NO_HANDLE} 0000:41:00.0: Unknown Error",
        f"{XML[:900]}{NO_HANDLE} 0000:41:00.0: Unknown Error",
    ],
    ids=range(7),
)
def test_a_lost_card_is_lost_at_its_address(read, dump):
    capture = read(dump)
    assert [(card.pci, card.name.why) for card in capture.cards] == [("0000:41:00.0", "lost")]
    assert capture.states[0].temperature_c.why == "lost"


def test_a_lost_card_keeps_its_index_among_the_others(read):
    capture = read(XML.replace("</gpu>", f"</gpu>\n{NO_HANDLE}1: 0000:61:00.0: Unknown Error", 1))
    assert [isinstance(card.name, Absent) for card in capture.cards] == [False, True, False]


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", "mismatch"),
        ("Failed to initialize NVML: Unknown Error", "unknown"),
        ("Failed to initialize NVML: Insufficient Permissions", "denied"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the driver.", "not-loaded"),
        ("NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.", "no-library"),
        ("No devices were found", "unknown"),
    ],
)
def test_nvidia_smis_own_failure_is_the_drivers(read, message, problem):
    driver = read(TEXT, f"$ nvidia-smi -q\n{message}\n").driver
    assert (driver.problem, driver.detail) == (problem, message)


def test_a_corrupt_inforom_is_laid_at_its_card(read):
    capture = read(f"{XML}WARNING: infoROM is corrupted at gpu 0000:81:00.0\n")
    assert [state.inforom_valid for state in capture.states] == [NOT_CAPTURED, False]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_card_seen_twice_keeps_the_faults_of_both(read, order, in_one_file):
    idle = with_values(Remapping="Yes", Current="4x", GPU_Recovery="Reset", Fan="ERR!")
    busy = with_values(Gpu="100 %", SM="86 MHz", HW_Power="Active", GPU_Current="80 C")
    dumps = [idle, busy][::order]
    (state,) = (read("".join(dumps)) if in_one_file else read(*dumps)).states
    assert (state.remap_failed, state.pcie_width, state.recovery_action) == (True, 4, "Reset")
    assert (state.clock_events, state.temperature_c) == (ClockEvent.POWER_BRAKE, 80)
    assert (state.utilization_percent, state.sm_mhz, state.fans_percent.why) == (100, 86, "error")


def test_the_same_file_twice_is_read_once(read):
    assert len(read(XML, XML).cards) == 2


def test_a_kernel_log_joins_the_cards_by_address(read):
    switch = "[ 13.000000] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 1\n"
    capture = read(XID + switch + XID.replace("41:00", "c1:00"), TEXT)
    assert [event.pci[5:7] for event in capture.kernel_events] == ["41", "05", "c1"]
    assert capture.cards[0].name == "A card"
    assert capture.cards[1:] == (Card(index=1, pci="0000:c1:00.0"),)


def test_a_clean_log_without_nvidia_is_still_a_log(read):
    assert read("[    0.000000] Linux version 6.8.0\n").kernel_events == ()


def test_dev_kmsg_is_not_taken_for_a_series_with_no_header(read):
    capture = read("".join(f"6,{n},2067{n},-;nvidia-nvswitch2: open\n" for n in range(5)))
    assert capture.kernel_events == ()
    assert not any("series" in note for note in capture.notes)


def test_a_dump_of_chosen_parts_is_not_taken_for_a_cut_one(read):
    parts = TEXT.partition("    Product")[0] + "    Temperature\n        GPU Current Temp : 41 C\n"
    assert read(parts).states[0].temperature_c == 41


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("Dear support,\nit is broken.", "neither the output of nvidia-smi nor a kernel log"),
        (
            "\nbash: nvidia-smi: command not found\r\n",
            "begins 'bash: nvidia-smi: command not found'",
        ),
        ("<html><body>404</body></html>", "neither"),
        (
            "| NVIDIA-SMI 570.86.15   Driver Version: 570.86.15 |",
            "table stops before the end of a card",
        ),
        ('<!DOCTYPE x [<!ENTITY a "&b;&b;">]>' + XML, "declares XML entities"),
        (XML.replace("</pci>", "", 1), "damaged XML"),
        (XML[900:], "start of its XML is missing"),
        (TEXT[-500:] + TEXT[TEXT.index("GPU 0000") :], "begins in the middle"),
        (TEXT.partition("    Product")[0], "has no readings"),
        ("<nvidia_smi_log>" + "<gpu/>" * 5000 + "</nvidia_smi_log>", "limit is 4,096 cards"),
        ("\n" * 2_000_001 + ".", "limit is 2,000,000 lines"),
    ],
    ids=range(12),
)
def test_what_is_no_whole_capture_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"the capture .*0\.txt .*{cause}"):
        read(content)


def test_a_file_over_64_mib_is_refused(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        read_captures([tmp_path / "big"])


@pytest.mark.parametrize(
    ("dump", "end"), [(XML, "_log>\n"), (TEXT, "100 MiB")], ids=["xml", "text"]
)
def test_a_dump_cut_anywhere_is_refused(read, dump, end):
    for length in range(0, dump.rindex(end), 3):
        with pytest.raises(InputError):
            read(dump[:length])


def test_damage_gives_a_capture_or_a_refusal_and_never_a_traceback(read):
    chance = random.Random(1)
    pieces = ["", "\n", ":", "<", "N/A", "-", "9" * 30, "\0", "GPU is lost", NO_HANDLE, "²"]
    outcomes = set()
    for _ in range(400):
        text = chance.choice([XML, TEXT, TEXT + XID + TEXT])
        for at in chance.sample(range(len(text)), 3):
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(9) :]
        try:
            capture = read(text)
        except InputError:
            outcomes.add("refused")
        else:
            assert len(capture.cards) == len(capture.states) == capture.driver.card_count
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
