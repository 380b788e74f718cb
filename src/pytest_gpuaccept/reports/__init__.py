"""Every output, made from the journal alone."""
