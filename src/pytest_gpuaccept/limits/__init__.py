"""What a machine is held to: the spec, the card table and the speed floors. Pure."""
