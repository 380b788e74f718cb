"""Data types for RDMA adapters (InfiniBand and RoCE) and their ports."""

from typing import Literal, get_args

from msgspec import Struct

from .reading import UNSUPPORTED, Absent

# What lies between a card and an adapter.
Route = Literal["one switch", "switches", "host bridge", "NUMA node", "other NUMA node"]
NEAREST_FIRST: tuple[Route, ...] = get_args(Route)


class PcieLink(Struct, frozen=True):
    generation: int
    lanes: int

    def __str__(self) -> str:
        return f"Gen {self.generation} x{self.lanes}"


class Port(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One RDMA port's state at one moment. Text fields hold the kernel's words, or are empty."""

    name: str  # mlx5_0:1
    link_layer: str = ""  # InfiniBand or Ethernet
    state: str = ""  # DOWN, INIT, ARMED, ACTIVE
    physical_state: str = ""  # Polling, Disabled, LinkUp
    gbps: float | Absent = UNSUPPORTED  # means nothing without a link
    interface: str = ""  # an Ethernet port's network interface
    has_default_route: bool = False
    lost_link: bool = False  # it has no link, and has had one since the machine started

    @property
    def is_active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def has_link(self) -> bool:
        return self.is_active or self.physical_state == "LinkUp"


class Adapter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One RDMA device. A board with two ports usually appears as two, one for each PCI function."""

    name: str  # mlx5_0
    ports: tuple[Port, ...] = ()
    pci: str = ""
    model: str = ""  # ConnectX-7, or the chip where its name is unknown
    chip: str = ""  # MT4129
    board: str = ""  # the maker's id of the board (PSID), for which firmware is built
    firmware: str = ""
    serial: str = ""  # of the board; only root may read it
    planes_up: int = 0  # of an InfiniBand port that is split into planes, those with a link
    link: PcieLink | None = None
    best_link: PcieLink | None = None  # what the adapter offers
    slot_link: PcieLink | None = None  # what the PCIe port above it offers
    manages_nvswitch: bool = False  # part of an HGX B200 board, with no cable
    routes: dict[str, Route] = {}  # by the card's PCI address
