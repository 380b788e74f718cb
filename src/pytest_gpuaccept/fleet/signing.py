"""Signs a fleet's page with all that it rests on, and works its verdict out again to verify it."""

from pathlib import Path

import msgspec

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.reports.signing import Rejected, sign_files, signer_of

from .hosts import some
from .outputs import SURVEY_NAME, survey_folders
from .sources import Sources, bring_in, outside, read_sources, write_sources
from .state import PLAN_NAME
from .survey import FleetSurvey

_OBJECTIONS = {
    "SIMULATED": "a run in it is simulated",
    "CUSTOM": "a run in it is custom, which is no machine acceptance",
    "NETWORK ONLY": "only the network of a node was tested, which is no machine acceptance",
    "SAMPLE": "it is a sample, which says nothing of other cards",
}
_RENEW = "Write the page again with `gpuaccept fleet collect` or `gpuaccept fleet report`."


class _NodeClaim(msgspec.Struct, frozen=True):
    verdict: str
    machine: str = ""
    source: str | None = None
    scope: str | None = None
    started: str = ""
    load_s: float = 0.0
    cards_tested: int = 0
    earlier: tuple[str, ...] = ()


class _Claim(msgspec.Struct, frozen=True):
    """What fleet.json says, without the wording that releases may change."""

    verdict: str
    marks: tuple[str, ...]
    nodes: tuple[_NodeClaim, ...]

    @property
    def substance(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "marks": self.marks,
            "nodes": sorted(map(repr, self.nodes)),
        }


def is_fleet(folder: Path) -> bool:
    """Say whether the folder is a fleet's. One with a journal is a run's, whatever else it has."""
    if (folder / JOURNAL_NAME).exists():
        return False
    return (folder / PLAN_NAME).exists() or (folder / SURVEY_NAME).exists()


def sign_fleet(folder: Path, key: Path) -> FleetSurvey:
    sources = read_sources(folder)
    try:
        survey = _agreed_survey(folder, sources)
        if survey.counts["pending"]:
            raise InputError(f"the jobs of {folder} have not ended: wait, or cancel them.")
        if (whole := bring_in(folder, sources)) != sources:
            write_sources(folder, whole)
            _agreed_survey(folder, whole)
    except Rejected as error:
        raise InputError(f"{error}. {_RENEW}") from None
    sign_files(folder, key)
    return survey


def verify_fleet(folder: Path, signers: Path) -> tuple[str, FleetSurvey]:
    """Check that a whole fleet of real machines is as signed. Return its signer and its survey."""
    signer = signer_of(folder, signers)
    try:
        sources = read_sources(folder)
        if away := outside(folder, (*sources.folders, *sources.packing_lists)):
            raise Rejected(f"its page rests on {away[0]}, which is not signed with it")
        survey = _agreed_survey(folder, sources)
    except InputError as error:
        raise Rejected(f"what was signed is no fleet: {error}") from None
    objections = [_OBJECTIONS[mark] for mark in survey.marks if mark in _OBJECTIONS]
    objections += ["it is incomplete"] * (survey.verdict == "incomplete")
    if bare := [x.name for x in survey.nodes if x.verdict == "pass" and not x.has_journal]:
        objections.append(f"no journal bears out the pass of {some(bare, 5)}")
    if objections:
        raise Rejected(f"{signer} signed this fleet, but {objections[0]}")
    return signer, survey


def _agreed_survey(folder: Path, sources: Sources) -> FleetSurvey:
    try:
        told = msgspec.json.decode((folder / SURVEY_NAME).read_bytes(), type=_Claim).substance
        survey = survey_folders(
            [folder / name for name in sources.folders],
            [folder / name for name in sources.packing_lists],
            sources.nodes,
            sources.terms,
        )
    except (OSError, InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Rejected(f"the page or its runs cannot be read: {str(error).rstrip('.')}") from None
    true = msgspec.convert(survey, _Claim, from_attributes=True).substance
    if differing := [field for field in true if true[field] != told[field]]:
        raise Rejected(f"{SURVEY_NAME} disagrees with the runs about: {', '.join(differing)}")
    return survey
