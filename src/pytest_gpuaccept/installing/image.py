"""Installs the project into a container image, for containers/install.sh. It sees no GPU."""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from .commit import stamp_source
from .extras import Target, extras_for, no_framework_warning
from .packages import Versions, cuda_major, installed_versions, release
from .run import CLONE

# What the image's framework was built and tested with.
_KEPT = re.compile(r"(tensorflow.*|torch.*|.*triton|numpy|cuda-toolkit|nvidia-(?!ml-py).*)")


def main() -> None:
    parser = argparse.ArgumentParser(prog="install.sh")
    parser.add_argument("folder", type=Path, metavar="DIR", help="DIR/bin gets the commands")
    parser.add_argument("--capability", type=float, default=8.0, help="of the cards to be tested")
    parser.add_argument("--driver", type=int, default=580, help="the hosts' oldest driver branch")
    arguments = parser.parse_args()
    stamp_source(os.environ.get("GPUACCEPT_COMMIT", ""))
    versions = installed_versions()
    try:
        if {"tensorflow", "torch"} & versions.keys():
            _install_beside(versions, arguments.folder)
        else:
            major, minor = release(str(arguments.capability))
            _install_all(Target(((major, minor),), arguments.driver), arguments.folder)
    except subprocess.CalledProcessError:
        sys.exit("install.sh: the installation failed, as it says above.")


def _install_all(target: Target, folder: Path) -> None:
    extras = extras_for(target)
    warning = no_framework_warning(target, extras)
    if warning and "GPUACCEPT_EXTRAS" not in os.environ:
        sys.exit(f"install.sh: {warning}")
    settings = {"GPUACCEPT_PYTHON": sys.executable, "GPUACCEPT_VENV": str(folder)}
    settings["UV_COMPILE_BYTECODE"] = "1"  # a container keeps none that it compiles itself
    environment = {"GPUACCEPT_EXTRAS": ",".join(extras), **os.environ, **settings}
    subprocess.run([CLONE / "run", "gpuaccept", "--version"], env=environment, check=True)


def _install_beside(versions: Versions, folder: Path) -> None:
    # NVIDIA's images pin every package through PIP_CONSTRAINT, pytest and numba among them.
    environment = {**os.environ, "PIP_CONSTRAINT": "", "PIP_BREAK_SYSTEM_PACKAGES": "1"}

    def pip(*arguments: str | Path) -> None:
        subprocess.run([sys.executable, "-m", "pip", *arguments], env=environment, check=True)

    if release(versions.get("pynvml", "12")) < (12,):  # it hides NVIDIA's module of that name
        pip("uninstall", "-y", "pynvml", "nvidia-ml-py")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as kept:
        kept.writelines(f"{name}=={versions[name]}\n" for name in filter(_KEPT.fullmatch, versions))
        kept.flush()
        pip("install", "--prefer-binary", "--constraint", kept.name, CLONE, *kernels_for(versions))
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    for command in ("pytest", "gpuaccept"):
        link, script = folder / "bin" / command, Path(sysconfig.get_path("scripts"), command)
        if link.resolve() != script.resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(script)


def kernels_for(versions: Versions) -> list[str]:
    """Return the pip requirements (numba-cuda and its CUDA packages) to add to a container image.

    They are chosen to match the CUDA version of the PyTorch or TensorFlow already in the image.
    """
    of_wheels = [major for major in (12, 13) if f"nvidia-cudnn-cu{major}" in versions]
    of_image = release(os.environ.get("CUDA_VERSION", ""))[:1]  # NVIDIA's images set it
    major = [*of_wheels, *of_image, cuda_major(versions) or 12][0]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if not of_wheels and (toolkit / "nvvm/libdevice").is_dir():
        # Wheels of another CUDA release would shadow the libraries that the framework uses.
        return ["numba-cuda>=0.30.4", f"cuda-bindings=={major}.*"]
    wanted = [f"numba-cuda[cu{major}]>=0.30.4"]
    linker_wheel = "nvidia-nvjitlink-cu12" if major == 12 else "nvidia-nvjitlink"
    linker = versions.get(linker_wheel)
    if linker:
        wanted.append("cuda-toolkit<={}.{}.99".format(*release(linker)))  # it links no newer NVVM
    return wanted
