"""Data types for the host's hardware, NVIDIA's driver and the kernel log's events."""

from typing import Literal

from msgspec import Struct

from .containers import DockerStorage
from .network import Adapter
from .reading import NOT_CAPTURED, Absent


class Driver(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The NVIDIA driver's version and number of cards, or the reason that it does not answer."""

    version: str | Absent = NOT_CAPTURED
    cuda: tuple[int, int] | Absent = NOT_CAPTURED  # the newest CUDA that it serves
    card_count: int = 0
    problem: Literal["no-library", "not-loaded", "mismatch", "denied", "unknown"] | None = None
    detail: str = ""


class PciGpu(Struct, frozen=True):
    """An NVIDIA display or 3D controller on the PCI bus."""

    pci: str
    device_id: int
    driver: str = ""  # the kernel driver bound to it: nvidia, vfio-pci, nouveau or none


class InfinibandPort(Struct, frozen=True):
    name: str  # mlx5_0:1
    active: bool
    gbps: float | Absent


class NvmeDrive(Struct, frozen=True):
    name: str  # nvme0
    model: str
    serial: str


class Host(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The host's hardware and system. In a container, RAM and cores are what it may use."""

    name: str | Absent = NOT_CAPTURED
    system: str | Absent = NOT_CAPTURED
    kernel: str | Absent = NOT_CAPTURED
    product: str | Absent = NOT_CAPTURED
    serial: str | Absent = NOT_CAPTURED
    architecture: str | Absent = NOT_CAPTURED
    cpu: str | Absent = NOT_CAPTURED
    cpu_features: tuple[str, ...] | Absent = NOT_CAPTURED  # of avx, avx2, x86-64-v2, -v3, -v4
    sockets: int | Absent = NOT_CAPTURED
    cores: float | Absent = NOT_CAPTURED
    physical_cores: int | Absent = NOT_CAPTURED  # the machine's, whatever a container may use
    ram_gib: float | Absent = NOT_CAPTURED
    disk_gb: float | Absent = NOT_CAPTURED
    shm_gib: float | Absent = NOT_CAPTURED
    on_ssd: bool | Absent = NOT_CAPTURED  # the run's folder
    drives: tuple[NvmeDrive, ...] | Absent = NOT_CAPTURED
    disk_serials: tuple[str, ...] | Absent = NOT_CAPTURED  # of the disks that are not NVMe
    root_free_gb: float | Absent = NOT_CAPTURED
    docker: DockerStorage | Absent = NOT_CAPTURED
    desktop: str | Absent = NOT_CAPTURED  # the package that makes it a desktop edition, if any
    secure_boot: bool | Absent = NOT_CAPTURED
    container: bool = False
    wsl: bool = False
    pci_gpus: tuple[PciGpu, ...] | Absent = NOT_CAPTURED
    infiniband: tuple[InfinibandPort, ...] | Absent = NOT_CAPTURED
    adapters: tuple[Adapter, ...] | Absent = NOT_CAPTURED
    gpudirect: str = ""  # the kernel's way to let an adapter reach a card's memory


class KernelEvent(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One event about a GPU, its bus, its driver or the host, from a log line or from NVML."""

    kind: Literal[
        "xid",
        "sxid",
        "fallen-off",
        "init-failed",  # the driver could not start the card
        "aer",
        "mismatch",  # a library's version is not the kernel module's
        "load-failed",  # the kernel module gave up, having no card
        "host-error",  # a machine check or a memory error
        "host-storm",  # the kernel's own word for a flood of corrected ones
        "reset-required",  # the driver refuses work until a card is reset
        "drive-disabled",
        "adapter-hot",
        "cable-error",
        "link-flaps",
        "recovered",  # the drive or cable is back
        "fabric-failed",  # the fabric manager's service
        "fabric-started",
        "no-nvswitch",  # the fabric manager found nothing to manage
    ]
    pci: str  # with its function: 0000:41:00.0; empty where the line names no device
    part: str = ""  # the drive or network adapter that it is about
    line: str
    code: int | None = None
    says_fatal: bool = False  # the line itself says Fatal (not Nonfatal or Non-fatal)
    uncorrected: bool = False  # of a bus error or a host error
    total: int = 0  # the host's corrected errors so far in this boot
    recovery_action: str = ""  # what an Xid 154 asks for
    of_a_card: bool = False  # a bus error is known to be on a card's link
    link_to: str = ""  # for a port's bus error, the address at the other end of its link
    at_probe: bool = False  # logged while the driver was loading
    before_driver_load: bool = False
    earlier_boot: bool = False
    withdrawn: bool = False  # a later Xid 154 asks for no action, or the part has recovered
    may_be_outdated: bool = False  # its log would not show a recovery

    @property
    def is_current(self) -> bool:
        """Whether the event still applies: no reboot, driver reload or recovery has followed it."""
        return not (self.before_driver_load or self.earlier_boot or self.withdrawn)
