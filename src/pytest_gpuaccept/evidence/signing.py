"""Signs and verifies all the files of a run's folder, using OpenSSH's ssh-keygen."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import RESULT_NAME, Result
from pytest_gpuaccept.reports.clearing.enclosed import missing_evidence
from pytest_gpuaccept.reports.files import replace_files
from pytest_gpuaccept.reports.outputs import result_builder_of
from pytest_gpuaccept.reports.own_files import RECORD_NAME, sha256_of
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.signed import (
    MANIFEST_NAME,
    MAX_FILE_BYTES,
    SIGNATURE_NAME,
    has_foreign_manifest,
    refuse_signed,
)

NAMESPACE = "pytest-gpuaccept"  # so that no signature made for another purpose can stand in

_DEADLINE_S = 300  # long enough to type a passphrase or touch a security key
_NOT_A_FILE = "not a plain file"
_FILE_BROWSERS = (".ds_store", "thumbs.db", "desktop.ini")  # left by a look at the folder
_APPLE_DOUBLE = b"\x00\x05\x16\x07"  # begins the ._NAME that macOS adds on a USB stick or share


class Rejected(Exception):
    """A run's signature or contents do not verify."""


def check_signable(folder: Path) -> None:
    """Raise an InputError if a signature here would break another, or overwrite a user's file."""
    refuse_signed(
        folder.resolve().parent, "that signature already covers this folder, so sign a copy"
    )
    if has_foreign_manifest(folder):
        path = folder / MANIFEST_NAME
        raise InputError(f"{path} was not written by gpuaccept, and would be overwritten: move it.")


def is_browsers_file(path: Path) -> bool:
    """Say whether this is a file that Finder or Explorer leaves behind. Signatures skip those."""
    if path.is_symlink() or not path.is_file():
        return False
    if path.name.startswith("._"):
        with path.open("rb") as file:
            return file.read(len(_APPLE_DOUBLE)) == _APPLE_DOUBLE
    return path.name.lower() in _FILE_BROWSERS


def browsers_files(folder: Path) -> list[str]:
    found = filter(is_browsers_file, folder.rglob("*"))
    return sorted(path.relative_to(folder).as_posix() for path in found)


def sign(folder: Path, key: Path) -> Result:
    """Sign a finished run's folder with an SSH key, and return the run's result."""
    try:
        result = _journal_result(folder)
    except Rejected as error:
        raise InputError(f"{error}. Run `gpuaccept report` on the folder first.") from None
    if result.ending == "in-progress":
        raise InputError(f"the run in {folder} has not ended, or needs `gpuaccept report` first.")
    sign_files(folder, key)
    return result


def sign_files(folder: Path, key: Path) -> None:
    """Write a manifest of the SHA-256 of every file in the folder, and its signature."""
    check_signable(folder)
    digests = dict(_digests(folder))
    special = [name for name, digest in digests.items() if digest == _NOT_A_FILE]
    if special:
        raise InputError(f"{folder / special[0]} is {_NOT_A_FILE}, which no signature can cover.")
    manifest = msgspec.json.format(msgspec.json.encode(digests, order="sorted"), indent=1) + b"\n"
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, MANIFEST_NAME)
        draft.write_bytes(manifest)
        answer = _ssh_keygen("sign", "-n", NAMESPACE, "-f", key, draft)
        if answer.returncode:
            raise InputError(f"ssh-keygen cannot sign with {key}: {_stderr_of(answer)}")
        signature = Path(scratch, SIGNATURE_NAME).read_bytes()
    replace_files(folder, {MANIFEST_NAME: manifest, SIGNATURE_NAME: signature})


def signer_of(folder: Path, signers: Path) -> str:
    """Return who signed the folder. Raise Rejected for an unlisted signer or a changed file."""
    allowed = _read_signers(signers)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a run's folder.")
    manifest = _read_signing_file(folder / MANIFEST_NAME)
    signer = _signer(manifest, _read_signing_file(folder / SIGNATURE_NAME), allowed)
    try:
        signed = msgspec.json.decode(manifest, type=dict[str, str])
    except msgspec.DecodeError as error:
        raise Rejected(f"what was signed is no run: {error}") from None
    changes = list(_changes(folder, signed))
    if changes:
        raise Rejected(f"since it was signed, {'; '.join(changes[:10])}")
    return signer


def verify(folder: Path, signers: Path) -> tuple[str, Result]:
    """Verify a signed run, and return its signer and result.

    Raise Rejected if the run was altered, or is no acceptance test of a whole real machine: if it
    is simulated or incomplete, has the scope "custom", or passed with only some cards selected.
    """
    signer = signer_of(folder, signers)
    try:
        result = _journal_result(folder)
    except InputError as error:
        raise Rejected(f"what was signed is no run: {error}") from None
    objection = _objection_to(result)
    if objection:
        raise Rejected(f"{signer} signed it, but the run is {objection}")
    return signer, result


def _objection_to(result: Result) -> str:
    """Return why a run is no acceptance test of a whole real machine, or "" if it is one."""
    if result.source == "simulation":
        return "simulated"
    if result.verdict == "incomplete":
        return "incomplete"
    if result.scope == "custom":
        return "custom, which is no machine acceptance"
    if result.verdict == "pass" and result.cards_tested < result.cards_expected:
        return f"of only {result.cards_tested} of the machine's {result.cards_expected} cards"
    return ""


def _read_signers(path: Path) -> str:
    text = read_text(path, max_bytes=MAX_FILE_BYTES, what="signers file")
    if text.lstrip().startswith(("ssh-", "ecdsa-", "sk-", "-----")):
        raise InputError(
            f"{path} is a key, not a list of signers. "
            "Each line must be a name and then a public key: ops@example.com ssh-ed25519 AAAA..."
        )
    return text


def _read_signing_file(path: Path) -> bytes:
    if not path.is_file():
        raise Rejected(f"it is not signed: there is no {path.name}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise Rejected(f"{path.name} is over {MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def _signer(manifest: bytes, signature: bytes, allowed: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "signers").write_bytes(allowed.encode() + b"\n")
        Path(scratch, SIGNATURE_NAME).write_bytes(signature)
        files = ("-f", Path(scratch, "signers"), "-s", Path(scratch, SIGNATURE_NAME))
        answer = _ssh_keygen("find-principals", *files)
        if answer.returncode:
            raise Rejected(f"its signer is not in the signers file ({_stderr_of(answer)})")
        for name in answer.stdout.decode(errors="replace").splitlines():
            answer = _ssh_keygen("verify", "-n", NAMESPACE, "-I", name, *files, given=manifest)
            if not answer.returncode:
                return name
    raise Rejected(f"the signature is not valid for {MANIFEST_NAME} ({_stderr_of(answer)})")


def _changes(folder: Path, signed: dict[str, str]) -> Iterator[str]:
    found = dict(_digests(folder))
    for name in sorted(found | signed):
        if name not in found:
            if not _holds_no_evidence(Path(name)):
                yield f"{name} was removed"
        elif name not in signed:
            yield f"{name} was added"
        elif found[name] != signed[name] or found[name] == _NOT_A_FILE:
            yield f"{name} was changed"


def _digests(top: Path, within: Path = Path()) -> Iterator[tuple[str, str]]:
    """Yield each file's name and SHA-256. A link within the folder gives its target instead."""
    for path in (top / within).iterdir():
        name = os.fsencode((within / path.name).as_posix()).decode(errors="backslashreplace")
        if path.is_symlink():
            target = path.readlink().as_posix()
            is_own = path.exists() and path.resolve().is_relative_to(top.resolve())
            if is_own and not target.startswith("/"):
                yield name, f"link to {target!a}"
            else:
                yield name, _NOT_A_FILE
        elif path.is_dir():
            yield from _digests(top, within / path.name)
        elif not path.is_file():
            yield name, _NOT_A_FILE
        elif name not in (MANIFEST_NAME, SIGNATURE_NAME) and not is_browsers_file(path):
            yield name, sha256_of(path)


def _holds_no_evidence(path: Path) -> bool:
    """Say whether a file is only bookkeeping, such as .DS_Store or our own .gpuaccept-files.

    Copies often omit such files, so a signed folder still verifies without them.
    """
    return path.name.lower() in (RECORD_NAME, *_FILE_BROWSERS) or path.name.startswith("._")


def _journal_result(folder: Path) -> Result:
    """Rebuild a run's result from its journal, and return it.

    Raise Rejected if result.json says otherwise, or if the run is a retest and its copy of an
    earlier run is missing or altered.
    """
    builder, unfinished = result_builder_of(folder)
    result, claimed = builder.result(unfinished), read_result(folder / RESULT_NAME)
    if unfinished != "in-progress" and claimed.ending == "cut-off":
        result = builder.result("cut-off")  # written where the reason could not be known
    rebuilt, saved = _comparable(result), _comparable(claimed)
    differing = [field for field in rebuilt if rebuilt[field] != saved[field]]
    if differing:
        raise Rejected(f"{RESULT_NAME} disagrees with the journal about: {', '.join(differing)}")
    for problem in missing_evidence(folder, result):
        raise Rejected(problem)
    return result


def _comparable(result: Result) -> dict[str, object]:
    """Return a result without its checks' wording and order, which releases may change."""
    checks = {(x.name, x.subject, x.outcome, x.value, x.limit, x.waiver) for x in result.checks}
    reason = set(result.reason.split(","))
    return msgspec.structs.asdict(result) | {"checks": checks, "reason": reason}


def _ssh_keygen(
    *words: str | Path, given: bytes | None = None
) -> subprocess.CompletedProcess[bytes]:
    command = ["ssh-keygen", "-Y", *words]
    try:
        return subprocess.run(command, input=given, capture_output=True, timeout=_DEADLINE_S)
    except FileNotFoundError:
        raise InputError("ssh-keygen was not found: install OpenSSH 8.2 or newer.") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"ssh-keygen gave no answer in {_DEADLINE_S} s.") from None


def _stderr_of(answer: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(answer.stderr.decode(errors="replace").replace("@", "").split()).rstrip(".")
