"""What the kernel has logged about the GPUs, their bus and the host's own hardware."""

from .forms import COLOUR, is_kernel_log, is_log_line
from .live import KernelLog
from .parse import EventReader, UnreadLines

__all__ = ["COLOUR", "EventReader", "KernelLog", "UnreadLines", "is_kernel_log", "is_log_line"]
