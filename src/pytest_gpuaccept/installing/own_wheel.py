"""Rebuilds this project's wheel from its installed files."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

from .packages import PROJECT

_OF_THE_INSTALLER = {"INSTALLER", "RECORD", "REQUESTED", "direct_url.json", "uv_cache.json"}


def repack(folder: Path) -> Path:
    """Write this project's installed files into a wheel in `folder`, and return its path."""
    installed = metadata.distribution(PROJECT)
    stem = f"{PROJECT.replace('-', '_')}-{installed.version}"
    wheel, record = folder / f"{stem}-py3-none-any.whl", f"{stem}.dist-info/RECORD"
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in installed.files or ():
            if ".." in file.parts or file.suffix == ".pyc" or file.name in _OF_THE_INSTALLER:
                continue
            content = file.read_binary()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            archive.writestr(str(file), content)
            lines.append(f"{file},sha256={digest.decode()},{len(content)}\n")
        archive.writestr(record, "".join([*lines, f"{record},,\n"]))
    return wheel
