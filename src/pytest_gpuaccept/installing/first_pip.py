"""Gets pip into a new environment. Debian and Ubuntu leave ensurepip out of their Python."""

import hashlib
import html
import os
import re
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

WHEEL = "pip-26.3.1-py3-none-any.whl"
SHA256 = "5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb"
_DEFAULT_INDEX = "https://pypi.org/simple"
_TIMEOUT_S = 60


def provide_pip(python: Path) -> None:
    """Raises OSError where pip cannot be had."""
    if _works(python, "-m", "pip", "--version") or _works(python, "-m", "ensurepip"):
        return
    with tempfile.TemporaryDirectory() as scratch:
        wheel = Path(scratch, WHEEL)
        wheel.write_bytes(_download())
        if not _works(python, wheel / "pip", "install", "--no-index", wheel):
            raise OSError(f"{WHEEL} would not install")


def _works(python: Path, *arguments: str | Path) -> bool:
    return subprocess.run([python, "-I", *arguments], capture_output=True).returncode == 0


def _download() -> bytes:
    page = os.environ.get("PIP_INDEX_URL", _DEFAULT_INDEX).rstrip("/") + "/pip/"
    with urlopen(page, timeout=_TIMEOUT_S) as reply:
        link = re.search(rf'href="([^"#]*{re.escape(WHEEL)})["#]', reply.read().decode())
        if link is None:
            raise OSError(f"the package index does not list {WHEEL}")
        address = urljoin(reply.url, html.unescape(link[1]))
    with urlopen(address, timeout=_TIMEOUT_S) as reply:
        content: bytes = reply.read()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise OSError(f"the index's {WHEEL} is not the one that pip's makers published")
    return content
