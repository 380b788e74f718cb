"""Saved output of nvidia-smi, and kernel logs, read as if they were the machine."""

from .gather import EXAMPLE, Capture, read_captures

__all__ = ["EXAMPLE", "Capture", "read_captures"]
