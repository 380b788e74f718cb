"""Gets pip into a new environment. Debian and Ubuntu leave ensurepip out of their Python."""

import configparser
import hashlib
import html
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

VERSION = "26.3.1"
WHEEL = f"pip-{VERSION}-py3-none-any.whl"
SHA256 = "5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb"
_DEBIAN_WHEELS = Path("/usr/share/python-wheels")
_TIMEOUT_S = 60


def provide_pip(python: Path) -> None:
    """Raises OSError where pip cannot be had."""
    if _works(python, "-I", "-m", "pip", "--version") or _works(python, "-I", "-m", "ensurepip"):
        return
    if any(_installs_itself(python, wheel) for wheel in _DEBIAN_WHEELS.glob("pip-*.whl")):
        return
    if from_apt(python):
        return
    uv = shutil.which("uv")
    if uv and _works(uv, "pip", "install", f"--python={python}", f"pip=={VERSION}"):
        return
    with tempfile.TemporaryDirectory() as scratch:
        wheel = Path(scratch, WHEEL)
        pip = shutil.which("pip3") or shutil.which("pip")
        if not (pip and _works(pip, "download", f"--dest={scratch}", f"pip=={VERSION}")):
            wheel.write_bytes(_download(configured_index()))
        if hashlib.sha256(wheel.read_bytes()).hexdigest() != SHA256:
            raise OSError(f"the index's {WHEEL} is not the one that pip's makers published")
        if not _installs_itself(python, wheel):
            raise OSError(f"{WHEEL} would not install")


def from_apt(python: Path) -> bool:
    """Any user may download and unpack Debian's or Ubuntu's wheel of pip."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        _works("apt-get", "download", "python3-pip-whl", folder=scratch)
        for package in Path(scratch).glob("*.deb"):
            _works("dpkg-deb", "--extract", package, scratch)
        return any(_installs_itself(python, wheel) for wheel in Path(scratch).rglob("pip-*.whl"))


def configured_index() -> str:
    """Where pip would look: the environment decides, then the last of its files."""
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    named = os.environ.get("PIP_CONFIG_FILE", "")
    system = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf")
    files = (*system, Path.home() / ".pip/pip.conf", user / "pip/pip.conf", named)
    settings = configparser.RawConfigParser()
    try:
        settings.read(() if named == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        raise OSError(f"pip's settings cannot be read: {error}") from None
    indexes = [os.environ.get("PIP_INDEX_URL", "")] + [
        settings.get(section, key, fallback="")
        for section in ("install", "global")
        for key in ("index-url", "index_url")
    ]
    if not any(indexes):
        raise OSError("set PIP_INDEX_URL to your package index, or put uv on PATH")
    return next(filter(None, indexes))


def _works(*command: str | Path, folder: str | None = None) -> bool:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode == 0


def _installs_itself(python: Path, wheel: Path) -> bool:
    return _works(python, "-I", wheel / "pip", "install", "--no-index", wheel)


def _download(index: str) -> bytes:
    with urlopen(index.rstrip("/") + "/pip/", timeout=_TIMEOUT_S) as reply:
        link = re.search(rf'href="([^"#]*{re.escape(WHEEL)})["#]', reply.read().decode())
        if link is None:
            raise OSError(f"the package index does not list {WHEEL}")
        address = urljoin(reply.url, html.unescape(link[1]))
    with urlopen(address, timeout=_TIMEOUT_S) as reply:
        content: bytes = reply.read()
    return content
