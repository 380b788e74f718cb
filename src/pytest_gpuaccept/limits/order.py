"""The keys of a spec's [order] and [resnet] tables. docs/spec.md documents each."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple

from . import spec_values as read
from .models import Model


class SpecKey(NamedTuple):
    """Describes one key of a spec: its parser, its check, and its row on the certificate."""

    reader: read.Reader
    check: str = ""  # the check that judges it
    item: str = ""  # its row on the certificate
    form: str = "{}"  # its value in that row


def _key(*parts: Any) -> Any:
    return field(default=None, metadata={"key": SpecKey(*parts)})


_CPU_LEVEL = read.word_among("avx", "avx2", "x86-64-v2", "x86-64-v3", "x86-64-v4")
_GENERATION, _LANES = read.number_among(1, 2, 3, 4, 5, 6), read.number_among(1, 2, 4, 8, 16)


@dataclass(frozen=True, kw_only=True)
class Order:
    """The hardware and software that were ordered. A field that is None is not required."""

    model: Model | None = _key(read.model, "order.model", "Model")  # noqa: RUF009
    exact_name: str | None = _key(read.text, "order.model", "Model")
    count: int | None = _key(read.whole, "gpu.count", "Cards")
    uniform: bool | None = _key(read.flag, "order.uniform", "One model")
    vram_gib: float | None = _key(read.positive, "order.vram", "VRAM", "{} GiB")  # as sold
    min_vram_gib: float | None = _key(read.positive, "order.vram", "VRAM", "at least {} GiB")
    pcie_gen: int | None = _key(_GENERATION, "order.link", "PCIe generation", "Gen {}")
    pcie_lanes: int | None = _key(_LANES, "order.link", "PCIe lanes", "x{}")
    tflops_per_lane: float | None = _key(
        read.positive, "order.link", "PCIe lanes", "one for each {} TFLOPS"
    )
    vbios: str | None = _key(read.text, "order.vbios", "VBIOS")
    nvlinks: int | None = _key(read.whole, "order.nvlinks", "NVLinks", "{} a card")
    driver: str | None = _key(read.driver, "driver.version", "Driver", "{} or newer")
    cuda: tuple[int, int] | None = _key(read.cuda, "driver.version", "Driver's CUDA", "{} or newer")
    arm_cuda: tuple[int, int] | None = _key(read.cuda)  # `cuda` on Arm, which then needs no `cpu`
    ecc: bool | None = _key(read.flag, "ecc.enabled", "ECC")
    ram_gib: float | None = _key(read.positive, "host.ram", "RAM", "{} GiB")
    ram_per_vram: float | None = _key(read.positive, "host.ram", "RAM", "{} of all VRAM")
    ram_cap_gib: float | None = _key(read.positive)  # ram_per_vram asks for no more than this
    cores: float | None = _key(read.positive, "host.cores", "CPU cores")
    cores_per_gpu: float | None = _key(read.positive, "host.cores", "CPU cores", "{} a card")
    physical_cores_per_gpu: float | None = _key(
        read.positive, "host.cores", "Physical CPU cores", "{} a card"
    )
    disk_gb: float | None = _key(read.positive, "host.disk", "Disk", "{} GB")
    disk_gb_per_gpu: float | None = _key(read.positive, "host.disk", "Disk", "{} GB a card")
    ssd: bool | None = _key(read.flag, "order.ssd", "SSD")
    docker_disk_gb: float | None = _key(read.positive, "host.disk", "Docker's own drive", "{} GB")
    docker_ssd: bool | None = _key(read.flag, "order.ssd", "Docker on an SSD")
    root_free_gb: float | None = _key(read.positive, "host.disk", "Free on /", "{} GB")
    containers: bool | None = _key(read.flag, "host.containers")
    nvme_drives: int | None = _key(read.whole, "order.drives", "NVMe drives")
    nvme_model: str | None = _key(read.label, "order.drives", "NVMe model")
    shm_gib: float | None = _key(read.positive, "host.shm", "/dev/shm", "{} GiB")
    cpu: str | None = _key(_CPU_LEVEL, "host.cpu", "CPU instructions")
    cpu_model: str | None = _key(read.label, "order.cpu", "CPU")
    sockets: int | None = _key(read.whole, "order.cpu", "CPU sockets")
    ubuntu: str | None = _key(read.ubuntu, "host.system", "System", "Ubuntu {} or newer")
    ubuntu_server: tuple[str, ...] | None = _key(
        read.ubuntu_releases, "host.system", "System", "Ubuntu Server {}"
    )
    secure_boot_off: bool | None = _key(read.flag, "host.system", "Secure Boot off")
    infiniband_ports: int | None = _key(read.whole, "network.infiniband", "InfiniBand ports")
    infiniband_gbps: float | None = _key(
        read.positive, "network.infiniband", "InfiniBand rate", "{} Gb/s"
    )
    roce_ports: int | None = _key(read.whole, "network.roce", "RoCE ports")
    roce_gbps: float | None = _key(read.positive, "network.roce", "RoCE rate", "{} Gb/s")
    adapters: int | None = _key(read.whole, "order.adapters", "Adapters")
    adapter_model: str | None = _key(read.text, "order.adapters", "Adapter model")
    adapter_firmware: str | None = _key(read.text, "order.adapters", "Adapter firmware")

    def on(self, architecture: object) -> "Order":
        """Return the order as it applies on this CPU architecture.

        On Arm, the oldest acceptable CUDA version is the newer of `cuda` and `arm_cuda`.
        """
        if self.arm_cuda and architecture == "aarch64":
            return replace(self, cuda=max(self.arm_cuda, self.cuda or self.arm_cuda))
        return self


@dataclass(frozen=True, kw_only=True)
class Training:
    """How ResNet-50 is trained. A field that is None leaves that choice to the suite."""

    framework: Literal["tensorflow", "torch"] | None = _key(read.word_among("tensorflow", "torch"))
    precision: Literal["fp16", "fp32"] | None = _key(read.word_among("fp16", "fp32"))
    batch_size: int | None = _key(read.whole)
    learning_rate: float | None = _key(read.positive)
    xla: bool | None = _key(read.flag)


ORDER_KEYS: dict[str, SpecKey] = {each.name: each.metadata["key"] for each in fields(Order)}
SECTION_KEYS: dict[str, dict[str, read.Reader]] = {
    "order": {name: key.reader for name, key in ORDER_KEYS.items()}
    | dict.fromkeys(read.LABELS, read.label),
    "resnet": {each.name: each.metadata["key"].reader for each in fields(Training)},
}
