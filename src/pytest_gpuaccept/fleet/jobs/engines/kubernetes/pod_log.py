"""Unpacks the output that pod.sh wrote into a pod's log."""

import base64
import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from pytest_gpuaccept.fleet.jobs.engines.archive import unpack

_LONGEST_LINE = 4096


def unpack_log(log: IO[bytes], folder: Path) -> bool:
    """Unpack the log's first intact archive, and return whether it had one."""
    log.seek(0)
    for line in iter(lambda: log.readline(_LONGEST_LINE), b""):
        if not line.startswith(b"gpuaccept-begin "):
            continue
        with tempfile.TemporaryFile(dir=folder.parent) as archive:
            if _decode(log, archive):
                archive.seek(0)
                unpack(archive, folder)
                return True
    return False


def _decode(log: IO[bytes], archive: IO[bytes]) -> bool:
    """Decode the log's base64 lines into `archive`, and return whether its checksum is right."""
    digest = hashlib.sha256()
    for line in iter(lambda: log.readline(_LONGEST_LINE).strip(), b""):
        if line.startswith(b"gpuaccept-end "):
            return line.endswith(digest.hexdigest().encode())
        with suppress(ValueError):  # a line from something else in the pod
            data = base64.b64decode(line, validate=True)
            digest.update(data)
            archive.write(data)
    return False
