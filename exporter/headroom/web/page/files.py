"""The page's files, read once, so that an upgrade in place cannot mix two versions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from headroom.web.server import Response

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}


def page_files() -> dict[str, Callable[[], Response]]:
    """By path: `/`, and `/static/NAME` for what it loads."""
    routes: dict[str, Callable[[], Response]] = {}
    for file in Path(__file__).with_name("static").iterdir():
        if content_type := _TYPES.get(file.suffix):
            routes["/" if file.name == "index.html" else f"/static/{file.name}"] = partial(
                Response, file.read_bytes(), content_type=f"{content_type}; charset=utf-8", headers=_HEADERS
            )
    return routes
