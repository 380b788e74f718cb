"""Checks that NVIDIA's driver is loaded, is new enough, and lists every card."""

import re
from collections.abc import Sequence

from pytest_gpuaccept.limits.cuda_drivers import DRIVER_FOR_CUDA
from pytest_gpuaccept.limits.models import models_with_pci_id
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, Outcome, judge, unmeasured, worst
from pytest_gpuaccept.record.host import Driver, Host, PciGpu
from pytest_gpuaccept.record.reading import Absent, known, known_or

REHEARSAL = (
    "To rehearse without a GPU (in a clone, put ./run first): "
    "gpuaccept simulate -- pytest --gpu-minutes=2"
)

_PROBLEMS = {
    "no-library": (
        "NVIDIA's driver library was not found",
        f"Install NVIDIA's driver; start a container with --gpus all. {REHEARSAL}",
    ),
    "not-loaded": (
        "NVIDIA's kernel module is not loaded",
        f"Load it (modprobe nvidia) or reboot; Secure Boot refuses an unsigned one. {REHEARSAL}",
    ),
    "mismatch": (
        "The driver's library and kernel module are of different versions",
        "Reboot to finish the driver's upgrade.",
    ),
    "denied": (
        "This user may not open the NVIDIA devices",
        "Give the user access to /dev/nvidia*, or the job a GPU.",
    ),
    "unknown": (
        "The driver would not start",
        "A container loses its GPUs when the host's systemd reloads: restart it. Else reboot.",
    ),
}


def loaded(driver: Driver) -> Check:
    """Check that NVIDIA's driver answers. If it does not, say why and what to do."""
    if driver.problem is None:
        return Check(name="driver.loaded", outcome="pass")
    seen, advice = _PROBLEMS[driver.problem]
    if driver.detail:
        seen += f" ({driver.detail})"
    return Check(name="driver.loaded", outcome="fail", seen=seen, advice=advice)


def serves_libraries(driver: Driver, cuda_major: int | None) -> Check:
    """Check that the driver is new enough for the installed CUDA libraries, if any."""
    # A container's cuda-compat lets an older driver serve them too.
    if cuda_major is None or known_or(driver.cuda, (0, 0))[0] >= cuda_major:
        return _at_least(driver, "0", "the CUDA that it serves")
    needed = DRIVER_FOR_CUDA.get(cuda_major, max(DRIVER_FOR_CUDA.values()))
    return _at_least(driver, str(needed), f"the installed CUDA {cuda_major} libraries")


def as_ordered(driver: Driver, version: str | None, cuda: tuple[int, int] | None) -> Check:
    """Check the driver's version, and the CUDA that it serves, against the spec."""
    checks = [unmeasured("driver.version", Absent("unsupported", "No spec orders a version"))]
    if version is not None:
        checks.append(_at_least(driver, version, "the spec"))
    if cuda is not None:
        checks.append(_serves_cuda(driver, cuda))
    return worst(*checks)


def count(cards: Sequence[Card], host: Host, ordered: int | None, *, whole_machine: bool) -> Check:
    """Check the number of cards against the spec and against the cards on the PCI bus.

    The bus is consulted only with `whole_machine`, since a job may be given just some of the cards.
    """
    on_bus = _usable_on_bus(cards, host) if whole_machine else []
    if len(on_bus) > max(len(cards), ordered or 0):
        limit = Limit(at_least=len(on_bus), origin="the PCI bus")
    elif ordered is not None:
        limit = Limit(at_least=ordered, origin="the spec")
    else:
        limit = Limit(at_least=1, origin="a GPU machine has one")
    listed = {known(card.pci) for card in cards}
    unlisted = [gpu.pci for gpu in on_bus if gpu.pci not in listed]
    seen = ""
    if unlisted and len(on_bus) > len(cards):
        seen = f"The driver does not list the card at {', '.join(unlisted)}"
    return judge("gpu.count", len(cards), limit, unit="cards", seen=seen)


def none_visible(present: int, visible_devices: str | None) -> Check:
    """Return the `gpu.count` check for a run that has no card to test.

    `present` is the number of cards that the driver lists. The check fails if that is 0, and is
    not-run if the cards are only hidden from this job.
    """
    if not present:
        return Check(name="gpu.count", outcome="fail", value=0, seen="The driver lists no card")
    restriction = "the job"
    if visible_devices is not None:
        restriction = f"CUDA_VISIBLE_DEVICES={visible_devices!r}"
    return Check(
        name="gpu.count",
        outcome="not-run",  # the job's set-up says nothing against the machine
        value=0,
        seen=f"Of the machine's {present} cards, {restriction} allows none",
        advice="Unset CUDA_VISIBLE_DEVICES, or give the job a card.",
        cause="set-up",
    )


def _usable_on_bus(cards: Sequence[Card], host: Host) -> list[PciGpu]:
    """List the GPUs on the PCI bus that NVIDIA's driver should list.

    Left out are those bound to another driver, such as vfio-pci or nouveau, and unbound ones of an
    unknown model, which may be too old for this driver.
    """
    like = {known(card.pci_device_id) for card in cards}
    return [
        gpu
        for gpu in known_or(host.pci_gpus, ())
        if gpu.driver == "nvidia"
        or (not gpu.driver and (gpu.device_id in like or models_with_pci_id(gpu.device_id)))
    ]


def _at_least(driver: Driver, needed: str, origin: str) -> Check:
    if isinstance(driver.version, Absent):
        return unmeasured("driver.version", Absent("not-run", "The driver gives no version"))
    if _numbers(driver.version) >= _numbers(needed):
        return Check(name="driver.version", outcome="pass", value=driver.version)
    seen = f"Driver {driver.version} is older than {needed}, needed by {origin}"
    return Check(name="driver.version", outcome="fail", value=driver.version, seen=seen)


def _serves_cuda(driver: Driver, needed: tuple[int, int]) -> Check:
    if isinstance(driver.cuda, Absent):
        oldest = DRIVER_FOR_CUDA.get(needed[0], 0)
        if needed[1] == 0 and oldest:
            return _at_least(driver, str(oldest), f"the spec's CUDA {needed[0]}.0")
        return unmeasured("driver.version", Absent("not-run", "The driver names no CUDA version"))
    seen = "The driver serves CUDA {}.{}; the spec asks for {}.{}".format(*driver.cuda, *needed)
    outcome: Outcome = "pass" if driver.cuda >= needed else "fail"
    return Check(name="driver.version", outcome=outcome, value=known(driver.version), seen=seen)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
