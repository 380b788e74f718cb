"""Finds the signed folder, if any, that a new file would be in."""

from pathlib import Path

import msgspec

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import RESULT_NAME

MANIFEST_NAME = "manifest.json"
SIGNATURE_NAME = "manifest.json.sig"
MAX_FILE_BYTES = 16 << 20  # of a manifest, a signature or a list of signers


def is_signed(folder: Path) -> bool:
    return (folder / SIGNATURE_NAME).exists() and not has_foreign_manifest(folder)


def signed_folder(folder: Path) -> Path | None:
    """Return this folder if it is signed, or else its nearest signed parent, or None."""
    place = folder.resolve()
    return next(filter(is_signed, (place, *place.parents)), None)


def refuse_signed(folder: Path, instead: str) -> None:
    """Raise an InputError if a new file in this folder would break a signature."""
    signed = signed_folder(folder)
    if signed:
        raise InputError(f"a new file in {signed} would break its signature: {instead}.")


def has_foreign_manifest(folder: Path) -> bool:
    """Say whether the folder's manifest.json, which is a common name, is another program's."""
    path = folder / MANIFEST_NAME
    if not path.exists():
        return False
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            return True
        names = msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    except (OSError, ValueError, RecursionError):
        return True
    return RESULT_NAME not in names and "fleet.json" not in names
