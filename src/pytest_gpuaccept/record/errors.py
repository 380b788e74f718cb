"""The error for bad input, which is shown without a traceback, and two exit codes."""

INTERRUPTED_EXIT_CODE = 2
USAGE_EXIT_CODE = 4


class InputError(Exception):
    """A wrong option, spec or input file. The message names the cause and the fix."""
