"""Defines the burn: a run of a few minutes that loads only the cards, not the host.

It makes the checks of the gate, standard and soak tiers, except those of training, host memory,
disks and the network. Passing a burn certifies neither a standard run nor a soak.
"""

BURN_S = 300.0  # unless the user gives a time

_TRAINING = ("resnet.", "transformer.", "training.")
_HOST_LOADS = ("host.memory", "host.arithmetic", "disk.", "network.loopback")


def is_in_burn(check: str) -> bool:
    """Say whether a burn, the short run that loads only the cards, includes this built-in check."""
    return not check.startswith(_TRAINING + _HOST_LOADS)
