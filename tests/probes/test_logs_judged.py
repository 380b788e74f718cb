"""Kernel logs and bug reports, from their lines to the checks. The lines here are made up."""

import gzip
import random
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judged import Judged

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.running.machine.log_watch import LogWatch

EXAMPLE = (files("pytest_gpuaccept.probes.capture") / "example.xml").read_text()
DUMP = EXAMPLE.replace(">1x<", ">16x<")  # healthy cards at 41:00 and 81:00
LOADED = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15"
BOOT = "Linux version 6.8.0-45-generic"
XID = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus."
ACTION = "NVRM: Xid (PCI:0000:41:00): 154, GPU recovery action changed from 0x9 (X) to 0x9 ({})"
INIT_FAILED = "NVRM: GPU 0000:{}:00.0: RmInitAdapter failed! (0x62:0x40:2168)"
BAD_BAR = "NVRM: BAR1 is 0M @ 0x0 (PCI:0000:c1:00.0)"
PROBE_FAILED = "nvidia 0000:c1:00.0: probe with driver nvidia failed with error -1"
UNSUPPORTED = "NVRM: The NVIDIA GPU 0000:c1:00.0 (PCI ID: 10de:0a65)\nNVRM: is not supported by the"
MISMATCH = "NVRM: API mismatch: the client 'python3' (pid 9)\nNVRM: has the version 575.57, but"
FATAL = "{}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer"
PORT = "pcieport 0000:40:01.1"
UE = "EDAC MC2: 1 UE memory read error on DIMM#0"
CE = "EDAC MC2: {} CE memory read error on DIMM#0"
BANK = "mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 5: {}"
SMI_FAILED = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
RULE = "\n" + "_" * 44 + "\n\n"


def apei(severity, *details):
    lines = ("Hardware error from APEI Generic", f" Error 0, type: {severity}", *details)
    return "\n".join(f"{{1}}[Hardware Error]: {line}" for line in lines)


def apei_pcie(severity, pci, vendor="10de", port="0, PCIe end point", bus="00"):
    ids = (f"secondary_bus: 0x{bus}", f"vendor_id: 0x{vendor}, device_id: 0x2330")
    return apei(
        severity, "section_type: PCIe error", f"port_type: {port}", f"device_id: {pci}", *ids
    )


def dmesg(*messages, at_s=500):
    return "".join(f"[{at_s:5}.000000] {line}\n" for line in "\n".join(messages).split("\n"))


def journal(*messages, tag="kernel"):
    stamp = "Mar 03 10:00:{:02} node1 {}: {}\n"
    return "".join(stamp.format(second, tag, line) for second, line in enumerate(messages))


def bug_report(scanned="", ring="", smi=DUMP, other="lspci\n\n00:00.0 Host bridge"):
    sections = (
        "Start of NVIDIA bug report log file.  Please include this file.",
        other,
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n{scanned}",
        f"dmesg:\n\n{ring}",
        f"/usr/bin/nvidia-smi --query\n\n{smi}\n/usr/bin/nvidia-smi topo -m\n\nGPU 0: A",
        "End of NVIDIA bug report log file.\n",
    )
    return "".join(RULE + section for section in sections)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "saved"

    def write(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


XID_FAILS, XID_WARNS = {"kernel.xid": "fail"}, {"kernel.xid": "warn"}
HOST_FAILS, HOST_WARNS = {"host.errors": "fail"}, {"host.errors": "warn"}
LOGS = {
    "reset asked for": (ACTION.format("GPU Reset Required"), XID_FAILS),
    "reboot asked for": (ACTION.format("Node Reboot Required"), XID_FAILS),
    "drain and reset": (ACTION.format("Drain and Reset"), XID_FAILS),
    "drain alone": (ACTION.format("Drain P2P"), XID_WARNS),
    "reset done": (f"{ACTION.format('GPU Reset Required')}\n{ACTION.format('None')}", XID_WARNS),
    "card started in the end": (INIT_FAILED.format(41), XID_WARNS),
    "card absent in an earlier boot": (f"{INIT_FAILED.format('c1')}\n{BOOT}", XID_WARNS),
    "old display card": (f"{UNSUPPORTED}\n{PROBE_FAILED}\n{LOADED}", {}),
    "another library version": (MISMATCH, {"driver.loaded": "warn"}),
    "mismatch cured": (f"{MISMATCH}\n{LOADED}", {}),
    "fatal at the card": (FATAL.format("nvidia 0000:41:00.0"), XID_FAILS),
    "fatal at its sound function": (FATAL.format("snd_hda_intel 0000:41:00.1"), XID_FAILS),
    "fatal at its port": (
        f"pci 0000:40:01.1: PCI bridge to [bus 41]\n{LOADED}\n{FATAL.format(PORT)}",
        XID_FAILS,
    ),
    "fatal further up": (
        FATAL.format("pcieport 0000:00:02.0") + "\nnvidia 0000:41:00.0: AER: can't recover (no",
        XID_FAILS,
    ),
    "fatal at a disk": (FATAL.format("nvme 0000:06:00.0"), {}),
    "non-fatal": (FATAL.format("nvidia 0000:41:00.0").replace("(F", "(Non-F"), XID_WARNS),
    "firmware-first fatal": (apei_pcie("fatal", "0000:41:00.0"), XID_FAILS),
    "firmware-first at its port": (
        apei_pcie("fatal", "0000:40:01.1", "1022", "4, root port", bus="41"),
        XID_FAILS,
    ),
    "firmware-first corrected": (apei_pcie("corrected", "0000:41:00.0"), XID_WARNS),
    "firmware-first, a disk": (apei_pcie("fatal", "0000:06:00.0", "144d"), {}),
    "uncorrected memory": (UE, HOST_FAILS),
    "a new driver cures no memory": (f"{UE}\n{LOADED}", HOST_FAILS),
    "memory, an earlier boot": (f"{UE}\n{BOOT}", HOST_WARNS),
    "uncorrected machine check": (BANK.format("bc00000000010135"), HOST_FAILS),
    "AMD's decoder": ("[Hardware Error]: CPU:1 MC5_STATUS[-|UE]: 0xbc00000000010135", HOST_FAILS),
    "poisoned page": ("Memory failure: 0x1a: recovery action for dirty page: Failed", HOST_FAILS),
    "firmware-first memory": (apei("recoverable", "section_type: memory error"), HOST_FAILS),
    "firmware's boot record": (
        "BERT: Error records from previous boot:\n[Hardware Error]: Error 0, type: fatal\n"
        "[Hardware Error]: section_type: memory error",
        HOST_WARNS,
    ),
    "a few corrected, each logged twice": (
        "\n".join([CE.format(1), BANK.format("8c00004000010090")] * 9),
        {},
    ),
    "a storm": ("\n".join([CE.format(1)] * 10), HOST_WARNS),
    "a storm in one line": (CE.format(4000), HOST_WARNS),
    "the kernel's word for it": ("CMCI storm detected: switching to poll mode", HOST_WARNS),
    "EDAC starting": ("EDAC MC0: Giving out device to module skx_edac\nEDAC MC: Ver: 3.0.0", {}),
    "Xid, then a boot with no driver": (f"{LOADED}\n{XID}\n{BOOT}", XID_WARNS),
}


@pytest.mark.parametrize("name", LOGS)
def test_log_beside_a_healthy_dump(save, name):
    lines, expected = LOGS[name]
    assert Judged(save(DUMP + dmesg(lines))).findings == expected


def live(save, lay_out, lines):
    """What a run on the dump's cards finds, when the lines are in its own /dev/kmsg."""
    judged = Judged(save(DUMP))
    rig = judged.rig
    rig.discovery.logged = None
    lay_out({"/dev/kmsg": "\n".join(f"4,1,500000000,-;{x}" for x in lines.split("\n"))})
    watch = LogWatch(rig.discovery, judged.recorder)
    watch.read()
    watch._log.close()
    checks = (*watch.machine_checks, *(x.history.xids.check for x in rig.duts))
    return {check.name: check.outcome for check in checks if check.is_finding}


@pytest.mark.parametrize("name", LOGS)
def test_live_run_finds_the_same(save, lay_out, name):
    assert live(save, lay_out, LOGS[name][0]) == LOGS[name][1]


@pytest.mark.parametrize("lines", [INIT_FAILED.format("c1"), f"{BAD_BAR}\n{LOADED}", PROBE_FAILED])
def test_card_that_the_driver_could_not_start_fails(save, lay_out, monkeypatch, lines):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    judged = Judged(save(DUMP + dmesg(lines)))
    assert judged.findings == {"gpu.reachable": "fail"}
    assert [bool(dut.set_aside) for dut in judged.rig.duts] == [False, False, True]
    assert live(save, lay_out, lines)["gpu.count"] == "fail"


SESSIONS = {
    "fatal at an unknown port": (dmesg(FATAL.format(PORT)), XID_WARNS),
    "machine check found at boot": (dmesg(BANK.format("bea0000000000108"), at_s=1), HOST_WARNS),
    "mismatch alone": (dmesg(LOADED, MISMATCH), {"driver.loaded": "fail"}),
    "no address": (
        dmesg("NVRM: RmInitAdapter failed! (0x26:0xffff:1)"),
        {"gpu.reachable": "fail", **XID_WARNS},
    ),
    "journal's boot mark": (journal(XID) + "-- Boot 0a1b --\n" + journal("usb 1-1"), XID_WARNS),
    "uptime begins again": (journal(f"[9000.000000] {XID}", "[3.000000] nvidia: x"), XID_WARNS),
    "newest first": ("".join(journal(LOADED, XID, XID).splitlines(True)[::-1]), XID_FAILS),
    "earlier boot, asked for last": (
        f"$ journalctl -k\n{journal(LOADED)}$ journalctl -k -b -1\n{journal(LOADED, XID)}",
        XID_WARNS,
    ),
    "two searches of one boot": (
        f"$ dmesg | grep Xid\n{dmesg(XID)}$ dmesg | grep loading\n{dmesg(LOADED, at_s=5)}",
        XID_FAILS,
    ),
    "rebooted since": (f"{dmesg(XID)}$ sudo reboot\n$ dmesg\n{dmesg('usb 1-1')}", XID_WARNS),
    "a service's failure, cured": (DUMP + journal(SMI_FAILED, tag="sh[9]"), {}),
    "a service's failure alone": (journal(SMI_FAILED, tag="sh[9]"), {"driver.loaded": "fail"}),
    "failure, then an answer": (f"{SMI_FAILED}\n$ sudo modprobe nvidia\n{DUMP}", {}),
    "an answer, then failure": (f"{DUMP}$ nvidia-smi\n{SMI_FAILED}", {"driver.loaded": "fail"}),
    "report: this boot": (
        bug_report(f"  journalctl -b -0:\n{journal(LOADED, XID)}  journalctl -b -1:\n{LOADED}"),
        XID_FAILS,
    ),
    "report: earlier boot": (bug_report(f"  journalctl -b -1:\n{journal(LOADED, XID)}"), XID_WARNS),
    "report: old kern.log": (
        bug_report(f"  /var/log/kern.log:\n{journal(LOADED, XID)}", dmesg(LOADED)),
        XID_WARNS,
    ),
    "report: only kern.log goes back": (
        bug_report(f"  /var/log/kern.log:\n{journal(LOADED, XID)}", dmesg("usb 1-1")),
        XID_FAILS,
    ),
    "report: installer's log": (bug_report(other=f"*** /var/log/x.log\n{XID}\n{SMI_FAILED}"), {}),
    "report: hung in nvidia-smi": (bug_report(ring=dmesg(XID)).partition("<gpu ")[0], XID_FAILS),
}


@pytest.mark.parametrize("name", SESSIONS)
def test_only_what_is_current_fails(save, name):
    text, expected = SESSIONS[name]
    assert Judged(save(text)).findings == expected


def test_log_of_nvidias_lines_alone_does_not_clear_the_host(save):
    assert Judged(save(dmesg(LOADED))).outcomes("host.errors") == {"not-run"}
    assert Judged(save(dmesg(BOOT, LOADED))).outcomes("host.errors") == {"pass"}


def test_what_was_not_understood_is_named(save):
    text = f"$ ibstat\nCA 'mlx5_0'\n  Port 1:\n{dmesg('NVRM: a new wording')}{DUMP}Thanks!\n"
    passages, driver_lines = read_captures([save(text)]).notes
    assert "lines 2-3 (\"CA 'mlx5_0'\")" in passages
    assert "Thanks!" in passages
    assert "NVRM: a new wording" in driver_lines
    [sections] = read_captures([save(bug_report())]).notes
    assert "2 of its sections (lspci, nvidia-smi topo -m)" in sections


@given(st.lists(st.integers(0, 9000), max_size=4), st.sampled_from(["utf-8", "utf-16"]))
def test_gzip_in_any_members_reads_like_its_text(save, cuts, encoding):
    """nvidia-bug-report.sh appends a gzip member for each section."""
    text = bug_report(ring=dmesg(XID))
    data, cuts = text.replace("\n", "\r\n").encode(encoding), sorted(cuts)
    members = (data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
    packed = read_captures([save(b"".join(map(gzip.compress, members)))])
    assert packed == read_captures([save(text)])


def test_size_limit_is_on_the_unpacked_bytes(save):
    with pytest.raises(InputError, match="unpacks to over the limit of 64 MiB"):
        read_captures([save(gzip.compress(b"x" * 2**20) * 4096)])


def test_gzip_that_is_cut_or_damaged_is_refused(save):
    packed, chance = gzip.compress(bug_report().encode()), random.Random(1)
    for at in chance.sample(range(10, len(packed) - 8), 40):
        for damaged in (packed[:at], packed[:at] + bytes([packed[at] ^ 255]) + packed[at + 1 :]):
            with pytest.raises(InputError, match="damaged gzip file"):
                read_captures([save(damaged)])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (BANK.format("ee2000000040110a"), "Replace nothing yet"),
        (CE.format(10), "Replace nothing yet"),
        (UE, "Replace the memory module"),
    ],
)
def test_only_a_proven_host_error_advises_new_parts(save, line, advice):
    checks = Judged(save(dmesg(BOOT, line, LOADED, at_s=1))).checks
    [found] = {check.advice for check in checks if check.name == "host.errors"}
    assert found.startswith(advice)
