"""Translates each result of `dcgmi diag` into this suite's check for the same fault."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from pytest_gpuaccept.probes.capture.tools.dcgm import DiagResult
from pytest_gpuaccept.record.check import Check, Outcome

from . import cuda_errors
from .cuda_errors import squeezed

# What each test proves when it passes. Names are in lower case, without spaces or underscores.
_PROVES = {
    **dict.fromkeys(("memory", "gpumemory", "memtest"), "memory.pattern"),
    "diagnostic": "compute.gemm",
    **dict.fromkeys(("smstress", "targetedstress", "smperformance"), "compute.flops"),
    "targetedperformance": "compute.flops",
    "memorybandwidth": "memory.bandwidth",
    "pcie": "pcie.bandwidth",
    "nvbandwidth": "p2p.bandwidth",
}
# Where a test's failure goes if its message does not say more. Any other: compute.kernels.
_CONCERNS = {
    **_PROVES,
    **dict.fromkeys(("targetedpower", "pulsetest"), "throttle.hardware"),
    **dict.fromkeys(("pageretirement", "pageretirement/rowremap"), "memory.remap"),
    "inforom": "gpu.inforom",
    "fabricmanager": "fabric.ready",
    "nccltests": "collective.allreduce",
}
_OF_THE_SOFTWARE = re.compile(
    r"software|denylist|blacklist|.*library|permissions.*|persistencemode|environment.*"
    r"|graphicsprocesses|cpueud"
)
# The words of dcgm_errors.h, without their spaces: the table breaks lines anywhere.
_FAULTS = {
    **cuda_errors.FAULTS,
    r"fallenoffthebus|gpuislost": "gpu.reachable",
    r"xid\d|xid:|containederror|nvswitch.*fatal|fatal.*nvswitch": "kernel.xid",
    r"pcie_?replay": "pcie.replays",
    r"pcilinkwidth": "pcie.width",
    r"pcilinkgeneration": "pcie.generation",
    r"peer-to-peertest": "p2p.integrity",
    r"nvlink.*(?:down|areup)": "nvlink.active",
    r"nvlink.*error|error.*nvlink|(?:effective|symbol)ber": "nvlink.errors",
    r"sramthreshold": "ecc.sram",
    r"remap": "memory.remap",
    r"retiredpage|pageretirement(?!/)": "memory.retired",
    r"double-bit|ecc_?dbe": "ecc.uncorrected",
    r"single-bit|ecc_?sbe": "ecc.corrected",
    r"corruptinforom": "gpu.inforom",
    r"fabric(?:manager|state)|imex": "fabric.ready",
    r"recoveryaction|requiresareset": "gpu.recovery",
    r"temperature\d+ofhbm|temperature\d+of.{0,4}memory": "thermal.memory",
    r"temperature\d+of": "thermal.core",
    r"thermal|toohot": "throttle.thermal",
    r"powerviolation|powerbrake|hw_slowdown": "throttle.hardware",
    r"memorymismatch|miscompare": "memory.pattern",
    r"faultymemoryelements|nan-value": "compute.gemm",
    r"achievedamemorybandwidth": "memory.bandwidth",
    r"desiredstresslevel|gflops": "compute.flops",
}
# DCGM fails a card for any thermal flag. Healthy cards show one for a second or two.
_BRIEF_THROTTLING = re.compile(r"thermalviolationstotaling[0-2]\.\d")
# These tell of how DCGM was run, and say nothing against the card.
_OF_THE_SET_UP = re.compile(
    r"busyorunavailable|outofmemory|(?:couldn.t|cannot)allocate|persistencemode|graphicscontexts"
    r"|environmentvariable|enforcedpowerlimit|cannotopenlibrary|couldnotbeaccessed|permission"
    r"|usersignal|hostengine|skipp|unabletoaddfieldwatches|mcutil|asroot"
    r"|memorycopyutilization|driverversionisinsufficient|nokernelimage|internalerror"
    r"|correspondingcudadevice|nocuda-capabledevice|novalidgpus|unsupportedtoolchain|denylist"
    r"|unsupporteddisplaydriver|forwardcompatibility|migconfiguration|inapendingstate"
    r"|badparameter|errorusingdcgmapi|cannotgetpointer|numberofdevicesnvml|hadtorestore"
    r"|no(?:memory|graphics)clocks|notsupportedbythisapi|canonlyreturnupto"
)
# These name a field, such as one of ECC errors, only because it could not be read.
_NOT_READ = re.compile(
    r"(?:couldnotqueryfield|unabletogenerate/collect|unabletogetfield|cannotreliablyread)"
    r".{0,80}?(?:gpu|fieldid)\d+"
)
# DCGM 4 puts this before a message, which then says for itself which of the two it is about.
_SUBTEST = re.compile(r"^pageretirement/rowremap:(?=.*(?:retire|remap|couldnotquery))")


def judge_result(result: DiagResult, others: Iterable[DiagResult]) -> Iterator[Check]:
    """Yield the checks for one DCGM test's result on one card.

    The caller sets their `gpu`. `others` holds all the results of the same DCGM run.
    """
    if result.status in ("skip", "not run"):
        return
    for message in result.messages:
        yield _of_message(result, message)
    if result.messages:
        return
    if result.status != "pass":
        yield _without_reason(result, others)
    elif _test_name(result) in _PROVES:
        seen = f"dcgmi diag's {result.test} test passed"
        yield Check(name=_PROVES[_test_name(result)], outcome="pass", seen=seen)


def _without_reason(result: DiagResult, others: Iterable[DiagResult]) -> Check:
    """Judge a failure or warning that has no message, by the messages on the other cards.

    When one card's error stops a test, DCGM fails that test on every card.
    """
    check = _of_message(result, "")
    failed = (x for x in others if x.test == result.test and x.status == result.status)
    reasons = [_of_message(x, message) for x in failed for message in x.messages]
    if not reasons or check.outcome == "not-run":
        return check
    if all(x.outcome == "not-run" or x.name == "fabric.ready" for x in reasons):
        return replace(check, outcome="not-run", seen=reasons[0].seen, cause="set-up")
    if result.is_of_all:
        seen = f"{check.seen} on all cards, but gives a reason only for another card"
        return replace(check, outcome="warn", seen=seen)
    return check


def _of_message(result: DiagResult, message: str) -> Check:
    test = _test_name(result)
    words, unread = _NOT_READ.subn("", _SUBTEST.sub("", squeezed(message)))
    outcome: Outcome = "warn"
    seen = f"dcgmi diag's {result.test} test warned"
    if result.status == "fail":
        outcome, seen = "fail", f"dcgmi diag's {result.test} test failed"
    if message:
        seen = f"{seen}: {message}"
    named = next((name for sign, name in _FAULTS.items() if re.search(sign, words)), None)
    name = named or _CONCERNS.get(test, "compute.kernels")
    is_of_software = name == "compute.kernels" and _OF_THE_SOFTWARE.fullmatch(test)
    if not named and (is_of_software or unread or _OF_THE_SET_UP.search(words)):
        return Check(name=name, outcome="not-run", seen=seen, cause="set-up")
    if _BRIEF_THROTTLING.search(words):
        outcome = "warn"
    return Check(name=name, outcome=outcome, seen=seen)


def _test_name(result: DiagResult) -> str:
    return squeezed(result.test).replace("_", "")
