"""The host's loads in whole runs, with a bit really changed in their memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil
from support.runs import NO_FRAMEWORK, Run, run, write

MIB = 2**20
# A region is filled by copying from its first half, so a bit changed there could show elsewhere.
BEFORE_END = 0x2000 - 0x234


def flip_a_bit(running):
    """Change one bit in each region of the memory test, which alone are kept out of core dumps."""
    for process in running.processes():
        with suppress(OSError, psutil.Error):
            if "non_temporal" in process.environ().get("GLIBC_TUNABLES", ""):
                maps = Path(f"/proc/{process.pid}/smaps").read_text()
                mapping = r"^\w+-(\w+) rw-p.*\n(?:[A-Z].*\n)*?VmFlags:(.*)"
                ends = [int(x, 16) for x, vm in re.findall(mapping, maps, re.M) if " dd" in vm]
                with Path(f"/proc/{process.pid}/mem").open("r+b", buffering=0) as memory:
                    for place in (end - BEFORE_END for end in ends):
                        [byte] = os.pread(memory.fileno(), 1, place)
                        os.pwrite(memory.fileno(), bytes([byte ^ 0x10]), place)
                return bool(ends)
    return False


def rows(done, name):
    return {x.get("part"): x for x in done.result["checks"] if x["name"] == name}


def test_bit_changed_beside_the_burn_fails_the_hosts_memory_alone(tmp_path):
    asked = ("--gpu-minutes=30", *NO_FRAMEWORK, "-x", "-k", "beside_the_cards or driver_still")
    running = Run(tmp_path, *asked, machine=["--gpus=1"])

    def judged(name):
        return [x for x in running.judged(name, None) if x["tier"] == "soak"]

    try:
        running.wait_for(lambda: judged("disk.integrity"))
        running.wait_for(lambda: judged("host.memory") or (flip_a_bit(running) and False))
    except BaseException:
        running.process.kill()
        raise
    done = running.wait()
    assert done.with_outcome("fail") == {("host.memory", None)}
    place = (
        r"Bits 0x10 read back wrongly at byte 0x\w*234 "
        r"of the memory tested on NUMA node 0, from core \d"
    )
    assert re.match(place, done.check("host.memory")["seen"])
    assert rows(done, "disk.integrity")["the run's folder"]["outcome"] == "pass"


def test_specs_folders_tight_memory_and_edac_each_give_their_answer(tmp_path):
    (good := tmp_path / "good").mkdir()
    write(tmp_path, "spec.toml", f'disk_folders = ["{good}", "{tmp_path}/missing"]')
    for name, text in {
        "sys/fs/cgroup/memory.max": 40 * MIB,
        "sys/devices/system/edac/mc/mc0/ce_count": 0,
        "sys/devices/system/edac/mc/mc0/ue_count": 1,
        "sys/class/nvme/nvme0/transport": "pcie",
        "sys/class/nvme/nvme0/state": "dead",
    }.items():
        write(tmp_path, f"machine/{name}", str(text))
    asked = ("--gpu-tier=standard", "--gpu-spec=spec.toml", "-k", "the_host or host.errors")
    done = run(tmp_path, *asked, machine=["--gpus=1", f"--overlay={tmp_path}/machine"])
    assert done.with_outcome("fail") == {("host.errors", None), ("disk.health", None)}
    memory, disks = done.check("host.memory"), rows(done, "disk.integrity")
    assert (memory["outcome"], "Only 40 MiB" in memory["seen"]) == ("not-run", True)
    assert {part: x["outcome"] for part, x in disks.items()} == {
        str(good): "pass",
        f"{tmp_path}/missing": "not-run",
    }
    assert "No such file" in disks[f"{tmp_path}/missing"]["seen"]
    assert ([*good.iterdir()], "nvme0" in done.certificate) == ([], True)
