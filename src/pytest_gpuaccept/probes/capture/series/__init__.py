"""Reads telemetry logs: the output of `nvidia-smi --query-gpu` as CSV, and of `nvidia-smi dmon`.

A log may be too long to hold in memory, so it is read twice. The first pass finds its cards, and
separates any other text in the file. The second yields its samples to be judged.
"""
