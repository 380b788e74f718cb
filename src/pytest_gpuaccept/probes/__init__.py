"""Reading a machine, live or from a saved capture. Probes never judge."""
