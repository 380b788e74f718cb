"""Restores the nesting of `nvidia-smi -q` text that has lost its indentation.

By default a heading lies directly under its card, and a value under the last heading. The tables
below list the exceptions.
"""

_HEADINGS = {
    **dict.fromkeys(("gpu_link_info", "bridge_chip", "health"), 2),
    "bank_remap_availability_histogram": 2,
    **dict.fromkeys(("gpu_ceiling_power_limit", "gpu_base_power"), 2),
    **dict.fromkeys(("volatile", "aggregate", "aggregate_uncorrectable_sram_sources"), 2),
    **dict.fromkeys(("pcie_generation", "link_width", "single_bit", "double_bit"), 3),
    "process_id": 2,  # a heading with a value
}
_VALUES = {
    **dict.fromkeys(("product_name", "serial_number", "gpu_uuid", "gpu_recovery_action"), 1),
    **dict.fromkeys(("display_active", "gpu_c2c_mode"), 1),
    **dict.fromkeys(("fan_speed", "retired_pages", "remapped_rows", "fabric", "processes"), 1),
    **dict.fromkeys(("replays_since_reset", "channel_repair_pending", "gpu_instance_id"), 2),
}
_MIG_DEVICE = "mig_device"  # its headings repeat the card's, up to the card's accounting mode


class Outline:
    """Works out how deeply each line of `nvidia-smi -q` was indented, from its label."""

    def __init__(self) -> None:
        self._values_at = 1
        self._in_mig_device = False

    def depth(self, tag: str, *, has_value: bool) -> int:
        if tag in (_MIG_DEVICE, "accounting_mode"):
            self._in_mig_device, self._values_at = tag == _MIG_DEVICE, 1
            return 1
        if self._in_mig_device:
            return 2
        if has_value and tag not in _HEADINGS:
            self._values_at = _VALUES.get(tag, self._values_at)
            return self._values_at
        depth = _HEADINGS.get(tag, 1)
        self._values_at = depth + 1
        return depth
