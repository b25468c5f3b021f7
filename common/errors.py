"""Errors that a person can act on. Each message names the cause and the fix."""


class LoopdError(Exception):
    """A failure that is not caused by the user's input, such as an unreachable database."""

    exit_code = 1


class InputError(LoopdError):
    """Bad usage, config or input. Nothing was started."""

    exit_code = 2


class DatabaseUnavailable(LoopdError):
    """The database cannot be used at the moment. The error may be transient."""


class OwnedError(LoopdError):
    """Another process owns the run."""

    exit_code = 5


class Interrupted(LoopdError):
    """The user stopped a command that has no run to pause."""

    exit_code = 4
