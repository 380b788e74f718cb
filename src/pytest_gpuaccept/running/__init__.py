"""Supervised workers, the sampler and the soak."""
