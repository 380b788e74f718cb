"""The one error that a user is meant to read."""

USAGE_EXIT_CODE = 4


class InputError(Exception):
    """A wrong option, spec or input file. The message names the cause and the fix."""
