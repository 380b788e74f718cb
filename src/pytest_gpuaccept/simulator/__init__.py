"""A stand-in for NVIDIA's binary libraries. Only its own command imports it."""
