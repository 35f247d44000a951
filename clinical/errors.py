"""One exception root. Messages name the cause and the remedy, and never a patient."""


class OpticdiscError(Exception):
    """Anything that can be explained to the user without a traceback."""


class PermanentError(OpticdiscError):
    """Trying again cannot help until a person changes something."""


class RetriableError(OpticdiscError):
    """Likely to pass by itself."""


class UnreachableError(RetriableError):
    """No connection came about, so the peer cannot have received anything."""


class UnreadableError(PermanentError):
    """A file, object or message is damaged, past a limit, or not what it claims to be."""
