"""What a run knows: readings, checks, the journal and the verdict drawn from it."""
