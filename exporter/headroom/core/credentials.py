"""Turns a URL's `user:password@` into an HTTP header."""

import base64
from urllib.parse import SplitResult, unquote


def basic_authorization(url: SplitResult) -> str | None:
    """The value of the `Authorization` header for the URL's credentials, or None if it has none."""
    if url.username is None:
        return None
    login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(login).decode()}"
