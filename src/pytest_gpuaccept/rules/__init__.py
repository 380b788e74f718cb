"""Pure judgement: readings and series in, checks out."""
