"""The error for bad input, which is shown to the user without a traceback."""

USAGE_EXIT_CODE = 4


class InputError(Exception):
    """A wrong option, spec or input file. The message names the cause and the fix."""
