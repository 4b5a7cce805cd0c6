"""Errors that reach the user as one line."""


class InputError(Exception):
    """Something that the user gave cannot be used. The message names it and the cause; exit status 2."""
