"""Errors in a model's files."""


class MalformedError(Exception):
    """A file is not what its name says. The message gives the cause; the caller adds the name."""


class TruncatedError(MalformedError):
    """A file is shorter than its format requires."""

    def __init__(self, detail: str = "it ends inside its header") -> None:
        super().__init__(f"truncated or still downloading: {detail}")
