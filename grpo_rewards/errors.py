"""The failures that are never turned into a score."""


class UserError(Exception):
    """Something that the user can put right. The command line prints the message without a traceback."""


class OptionError(UserError, ValueError):
    """An option of a reward, a sandbox, the trainer or a command is not valid."""


class TaskError(UserError, ValueError):
    """A row is malformed, or the columns that a reward needs are missing."""


class SandboxError(UserError, RuntimeError):
    """The sandbox could not run a program, so nothing is known about that program."""
