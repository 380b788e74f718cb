"""Builds the simulator's shared state file from a healthy machine and its faults and oddities."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from pytest_gpuaccept.record.errors import InputError

from . import cards
from .conditions import Condition, Placed
from .drivers import branch_of
from .layout import DEFINES, STRUCTS, Part, assign

# What WSL's driver 555 gave as a name began with a byte that UTF-8 never uses.
_JUNK_NAME = b"\xf8\x95\xa0\x81\x8e\xf8\x91\x80\x81\x89"


class Xid(NamedTuple):
    at_s: float
    gpu: int
    code: int
    text: str


class Blueprint(NamedTuple):
    """The description of a simulated machine: its driver, cards, faults and oddities.

    `cards` are all those on the PCI bus, even if the driver lacks some. `conditions` index them.
    """

    driver: Part
    cards: Sequence[Part]
    conditions: Sequence[Placed] = ()

    @property
    def listed(self) -> list[int]:
        """The cards that the driver knows, in NVML's order."""
        unlisted = [
            gpu
            for placed in self.conditions
            if placed.condition.unlisted and not placed.begins_s
            for gpu in placed.gpus
        ]
        return [gpu for gpu in range(len(self.cards)) if gpu not in unlisted]

    @property
    def branch(self) -> int | None:
        """The driver's branch, such as 575, or None if the machine replays a capture."""
        if any(card.is_recording for card in self.cards):
            return None
        return branch_of(self.driver_at(0).version.decode())

    def driver_at(self, moment_s: float) -> Part:
        driver = STRUCTS["driver"].from_buffer_copy(self.driver)
        for placed in self._begun(moment_s):
            assign(driver, placed.condition.driver)
        return driver

    def card_at(self, moment_s: float, gpu: int) -> Part:
        card = STRUCTS["card"].from_buffer_copy(self.cards[gpu])
        for placed in self._begun(moment_s):
            if gpu in placed.gpus:
                _apply(placed.condition, card)
        listed, peer = self.listed, card.nvlink.peer
        card.nvlink.peer = listed.index(peer) if peer in listed else len(listed)
        cards.derive_fields(card, len(listed))
        return card

    def xids(self) -> list[Xid]:
        """List the Xids to be logged, in order of time."""
        return [
            Xid(placed.begins_s, self.listed.index(gpu), *placed.condition.xid)
            for placed in sorted(self.conditions, key=lambda placed: placed.begins_s)
            if placed.condition.xid
            for gpu in placed.gpus
            if gpu in self.listed
        ]

    def fill(self, machine: Part) -> None:
        """Write the first contents of the shared `struct machine`, and start its clock."""
        moments_s = sorted({0, *(placed.begins_s for placed in self.conditions)})
        most = DEFINES["MAX_STAGES"]
        if len(moments_s) > most:
            raise InputError(
                f"faults can begin at no more than {most - 1} different times: "
                "give some of them the same @SECONDS"
            )
        machine.gpu_count, machine.stage_count = len(self.listed), len(moments_s)
        for stage, moment_s in zip(machine.stages, moments_s, strict=False):
            stage.begins_s, stage.driver = moment_s, self.driver_at(moment_s)
            for index, gpu in enumerate(self.listed):
                stage.cards[index] = self.card_at(moment_s, gpu)
        machine.started_s = time.clock_gettime(time.CLOCK_MONOTONIC)

    def _begun(self, moment_s: float) -> list[Placed]:
        """List the faults and oddities that have begun by this time, without duplicates."""
        begun = [placed for placed in self.conditions if placed.begins_s <= moment_s]
        return [placed for at, placed in enumerate(begun) if placed not in begun[:at]]


def _apply(condition: Condition, card: Part) -> None:
    if condition.model:
        cards.name_card(card, condition.model)
    assign(card, condition.card)
    if condition.power_share:
        card.power.limit_mw = round(card.power.default_limit_mw * condition.power_share)
        # A card gives up less speed than power.
        card.power.loaded_sm_mhz = round(card.power.loaded_sm_mhz * condition.power_share**0.5)
    if condition.junk_name:
        card.name = _JUNK_NAME
    if condition.zero_in_uuid:
        text = card.uuid.text.decode()
        cards.set_uuid(card.uuid, f"{text[:-12]}00{text[-10:]}")
