"""The workloads that test the machine, each in a package with its checks and speed floors.

A package's `__init__` holds what its worker and the run exchange, and its `load.py` the subclasses
of `Load`. Neither imports a GPU library: only the modules that a worker runs do.
"""
