"""Reads a machine's state, live or from saved output of tools such as nvidia-smi.

The modules here only report what they read. Whether it is healthy is decided in rules/.
"""
