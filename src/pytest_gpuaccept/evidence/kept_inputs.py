"""Keeps a run's specs and packing lists with it, so that it can be repeated somewhere else.

They lie in an archive because pytest would collect loose copies of a spec's tests.
"""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.limits.own_tests import python_files
from pytest_gpuaccept.limits.spec_file import BUILT_IN, MAX_SPEC_BYTES, read_settings
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.own_files import claim

KEPT_INPUTS = "logs/inputs.zip"
_MAX_BYTES = 64 << 20


def keep_inputs(run: Path, specs: Sequence[str], packing_lists: Sequence[str]) -> None:
    """Zip the specs and packing lists into the run's folder.

    Built-in specs, and input that came from a pipe, are skipped. Nothing is kept if the files total
    over 64 MiB.
    """
    files: dict[str, bytes] = {}
    for number, spec in enumerate(specs, 1):
        if spec.lower() not in BUILT_IN and Path(spec).is_file():
            files |= {f"spec-{number}/{name}": data for name, data in _spec_files(Path(spec))}
    for number, path in enumerate(map(Path, packing_lists), 1):
        if path.is_file():
            files[f"packing-list-{number}/{_safe(path.name)}"] = path.read_bytes()
    if files and sum(map(len, files.values())) <= _MAX_BYTES:
        claim(run / KEPT_INPUTS)
        with zipfile.ZipFile(run / KEPT_INPUTS, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)


def kept_inputs(run: Path) -> dict[str, bytes]:
    """Return the contents of the specs and packing lists that were archived with a run.

    The keys are spec-N/NAME and packing-list-N/NAME. A spec comes before the test files it names.
    """
    path = run / KEPT_INPUTS
    if path.is_symlink() or not path.is_file():
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [x for x in archive.infolist() if ".." not in x.filename.split("/")]
            if sum(member.file_size for member in members) > _MAX_BYTES:
                raise InputError(f"{path} holds over {_MAX_BYTES >> 20} MiB.")
            return {member.filename: archive.read(member) for member in members}
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged ({error}): copy it again, or remove it.") from None


def _spec_files(spec: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and bytes of a spec and of its tests, with the spec pointing at the copies."""
    tests = next((x for x in read_settings(str(spec)) if x.key == ("tests",)), None)
    if tests is None:
        yield _safe(spec.name), spec.read_bytes()
        return
    import tomlkit  # slow to import, and few specs have tests

    places = {f"tests-{n}/{_safe(entry.name)}": entry for n, entry in enumerate(tests.value, 1)}
    document = tomlkit.parse(read_text(spec, max_bytes=MAX_SPEC_BYTES, what="spec"))
    document[tests.written[0]] = list(places)
    yield _safe(spec.name), tomlkit.dumps(document).encode()
    for place, entry in places.items():
        for file in python_files(entry):
            yield _safe((place / file.relative_to(entry)).as_posix()), file.read_bytes()


def _safe(name: str) -> str:
    return name.encode(errors="replace").decode()
