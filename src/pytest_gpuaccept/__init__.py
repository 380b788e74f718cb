"""Says whether an NVIDIA GPU machine is fit for work."""

__version__ = "0.1.0"
