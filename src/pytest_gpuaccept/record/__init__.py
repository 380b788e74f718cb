"""A run's data: readings, checks, the journal and the verdict computed from it."""
