"""A card's rated clocks and power, from the built-in table of models or else from the driver."""

from dataclasses import dataclass

from pytest_gpuaccept.limits.models import is_laptop, model_of
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import NOT_CAPTURED, known

# The driver's maximum clock is up to twice the rated boost: 3,105 MHz on an RTX 4000 SFF Ada.
_LEAST_BOOST_SHARE = 0.5
_SLOW_BOOST_MHZ = 875  # a Tesla K80's. The least in the card table is 1,114 MHz.
_FULL_SHARE_OF_BOOST, _FULL_SHARE_OF_MAXIMUM = 0.95, 0.8
_WITH_HBM2 = ((7, 0), (8, 0))  # the capabilities of the V100 and the A100, and their kin


@dataclass(frozen=True)
class Ratings:
    """A card's rated clocks and power limit, and traits such as its type of memory.

    A figure that is not known is None.
    """

    boost_mhz: float | None  # for a card outside the table, the least that it could be
    full_mhz: float | None  # at this clock, nothing is holding the card back
    max_mhz: int | None
    default_limit_w: float | None
    is_laptop: bool
    is_gb10: bool
    has_gddr6x: bool
    has_hbm2: bool

    @property
    def least_boost_mhz(self) -> float:
        """The rated boost clock, or a low estimate of it for a model that is not known."""
        return self.boost_mhz or _SLOW_BOOST_MHZ

    @classmethod
    def of(cls, card: Card) -> "Ratings":
        model = model_of(card)
        max_mhz, default_limit_w = known(card.max_sm_mhz), known(card.default_power_limit_w)
        boost_mhz: float | None = None
        full_mhz = None
        if model is not None:
            boost_mhz = model.boost_mhz
            full_mhz = _FULL_SHARE_OF_BOOST * model.boost_mhz
            default_limit_w = default_limit_w or model.tdp_w
            if card.max_sm_mhz == NOT_CAPTURED:
                max_mhz = model.boost_mhz
        elif max_mhz is not None:
            boost_mhz = _LEAST_BOOST_SHARE * max_mhz
            full_mhz = _FULL_SHARE_OF_MAXIMUM * max_mhz
        return cls(
            boost_mhz=boost_mhz,
            full_mhz=full_mhz,
            max_mhz=max_mhz,
            default_limit_w=default_limit_w,
            is_laptop=is_laptop(card),
            is_gb10=model is not None and model.name == "GB10",
            has_gddr6x=model is not None and model.gddr6x,
            has_hbm2=model is not None and model.capability in _WITH_HBM2,
        )
