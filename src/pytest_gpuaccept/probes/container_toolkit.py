"""Asks NVIDIA's container toolkit which cards Docker would give a container. None is started.

Docker's --gpus goes through the toolkit's hook, which runs nvidia-container-cli, or through a CDI
specification: a file that lists the cards and the driver's files as they were when it was written.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from pytest_gpuaccept.record.containers import Toolkit
from pytest_gpuaccept.record.reading import Absent, Reading

from .docker import SNAP, daemon_settings, find_program, is_snap, unreadable
from .sysfs import entries, read_value
from .system import own_path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_CONFIG = "/etc/nvidia-container-runtime/config.toml"
_CDI_FOLDERS = ("/var/run/cdi", "/etc/cdi")  # the first overrides the second
_DOCKER_PREFERRING_CDI = (29, 2)
_INSTALL = "Install nvidia-container-toolkit, then restart Docker."
_REGENERATE = "Write it again: sudo nvidia-ctk cdi generate --output={}"


def read_toolkit(timeout_s: float) -> Reading[Toolkit]:
    """List the cards that a container would get. Each command has `timeout_s` to answer."""
    try:
        return _read_toolkit(timeout_s)
    except subprocess.TimeoutExpired as error:
        return Absent("stuck", f"{Path(error.cmd[0]).name} gave no answer in {timeout_s:g} s")
    except OSError as error:
        return unreadable("The container runtime's set-up", error)


def _read_toolkit(timeout_s: float) -> Reading[Toolkit]:
    if is_snap():
        return SNAP
    daemon = find_program("dockerd")
    if daemon is None:
        return Toolkit(problem="Docker is not installed", remedy=f"Install Docker. {_INSTALL}")
    try:
        runtime = _missing_runtime(daemon_settings())
    except ValueError as error:
        remedy = "Correct /etc/docker/daemon.json, then restart Docker."
        return Toolkit(problem=f"Docker cannot start with its daemon.json: {error}", remedy=remedy)
    if runtime:
        problem = f"daemon.json names the runtime {runtime}, which is not installed"
        return Toolkit(problem=problem, remedy=_INSTALL)
    try:
        config = _toolkit_config()
    except ValueError as error:
        remedy = f"Correct {_CONFIG}."
        return Toolkit(problem=f"The toolkit cannot read its config.toml: {error}", remedy=remedy)

    specification = _cdi_specification()
    mode = config.get("nvidia-container-runtime", {}).get("mode")
    if mode == "cdi" or (specification and _prefers_cdi(daemon, timeout_s)):
        return _through_cdi(specification, timeout_s)
    return _through_hook(config.get("nvidia-container-cli", {}), timeout_s)


def _missing_runtime(settings: dict[str, Any]) -> str:
    """Return the program of Docker's nvidia runtime, if one is named and is not there."""
    try:
        program = str(settings["runtimes"]["nvidia"]["path"])
    except (KeyError, TypeError):
        return ""
    if Path(program).is_absolute():
        try:
            own_path(program).stat()
        except FileNotFoundError:
            return program
        except PermissionError:  # Vast.ai keeps its own runtime in its own folder
            pass
        return ""
    if find_program(program) is None:
        return program
    return ""


def _toolkit_config() -> dict[str, Any]:
    try:
        config = tomllib.loads(own_path(_CONFIG).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    return {name: table for name, table in config.items() if isinstance(table, dict)}


def _through_hook(settings: dict[str, Any], timeout_s: float) -> Reading[Toolkit]:
    tool = find_program("nvidia-container-cli")
    if settings.get("path"):
        tool = shutil.which(own_path(str(settings["path"])))
    if tool is None or find_program("nvidia-container-runtime-hook") is None:
        return Toolkit(problem="NVIDIA's container toolkit is not installed", remedy=_INSTALL)
    if settings.get("no-cgroups"):
        return Toolkit(
            problem="The toolkit has no-cgroups = true, so a container cannot open the cards",
            remedy=f"Set no-cgroups = false in {_CONFIG}. It is only for rootless containers.",
        )
    # As the hook calls it, but without --load-kmods, which changes the system.
    options = [f"--{name}={settings[name]}" for name in ("root", "ldcache") if settings.get(name)]
    done = _run([tool, *options, "info", "--csv"], timeout_s)
    remedy = "Reboot if the driver was upgraded. Otherwise reinstall nvidia-container-toolkit."
    if done.returncode and re.search("permission|not permitted", done.stderr, re.I):
        return Absent("error", f"Only root may ask the toolkit here: {_last_line(done)}")
    if done.returncode:
        return Toolkit(problem=_last_line(done), remedy=remedy)
    uuids = re.findall(r"\bGPU-[\w-]+", done.stdout)
    return Toolkit(asked="nvidia-container-cli info", cards=tuple(uuids), remedy=remedy)


def _through_cdi(specification: str | None, timeout_s: float) -> Reading[Toolkit]:
    remedy = _REGENERATE.format(specification or "/etc/cdi/nvidia.yaml")
    if specification is None:
        return Toolkit(problem="The toolkit is in CDI mode, with no specification", remedy=remedy)
    text = read_value(own_path(specification))
    for path in re.findall(r'hostPath"?:\s*"?(/[^\s",]+)', text):
        # The driver makes some device nodes only when they are first used.
        if not path.startswith("/dev/") and not os.path.lexists(own_path(path)):
            return Toolkit(problem=f"{specification} names {path}, which is gone", remedy=remedy)
    tool = find_program("nvidia-ctk")
    if tool is None:
        return Toolkit(problem="NVIDIA's container toolkit is not installed", remedy=_INSTALL)
    done = _run([tool, "cdi", "list"], timeout_s)
    if done.returncode:
        return Absent("error", f"The CDI specification cannot be listed: {_last_line(done)}")
    names = re.findall(r"^nvidia\.com/gpu=(?:gpu|mig)?([\w-]+)", done.stdout, re.M)  # MIG's: 0:1
    return Toolkit(asked="nvidia-ctk cdi list", cards=tuple(names), remedy=remedy)


def _cdi_specification() -> str | None:
    for folder in _CDI_FOLDERS:
        for file in entries(own_path(folder)):
            is_specification = file.suffix in (".yaml", ".json")
            if is_specification and re.search(r'kind"?:\s*"?nvidia\.com/gpu\b', read_value(file)):
                return f"{folder}/{file.name}"
    return None


def _prefers_cdi(daemon: str, timeout_s: float) -> bool:
    """Say whether Docker would use a CDI specification, and not the toolkit's runtime hook."""
    if find_program("nvidia-container-runtime-hook") is None:
        return True
    version = re.findall(r"\d+", _run([daemon, "--version"], timeout_s).stdout)
    is_new = tuple(map(int, version[:2])) >= _DOCKER_PREFERRING_CDI
    return is_new and find_program("nvidia-cdi-hook") is not None


def _run(command: list[str], timeout_s: float) -> subprocess.CompletedProcess[str]:
    """Run a command, and kill it at the timeout without waiting for it to end.

    subprocess.run would wait for ever on a process that is stuck in the driver.
    """
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
    )
    try:
        output, errors = process.communicate(timeout=timeout_s)
    finally:
        process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _last_line(done: subprocess.CompletedProcess[str]) -> str:
    said = done.stderr.strip().rpartition("\n")[2]
    return said or f"{Path(done.args[0]).name} exited with {done.returncode}"
