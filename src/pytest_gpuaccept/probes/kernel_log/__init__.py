"""What the kernel has logged about GPUs and their bus."""

from .live import KernelLog
from .parse import is_kernel_log, parse_kernel_log

__all__ = ["KernelLog", "is_kernel_log", "parse_kernel_log"]
