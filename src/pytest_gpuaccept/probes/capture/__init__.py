"""Saved output of nvidia-smi, and kernel logs, read as if they were the machine."""

from .gather import Capture, read_captures

__all__ = ["Capture", "read_captures"]
