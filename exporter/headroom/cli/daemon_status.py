"""Asks a running daemon for its status."""

import msgspec

from headroom.core.errors import InputError
from headroom.core.fetch import fetch
from headroom.core.text import url_origin
from headroom.web.status import Status

STATUS_PATH = "/api/v1/status"


def fetch_status(url: str) -> Status:
    url = url if "://" in url else f"http://{url}"
    base = url.rstrip("/").removesuffix(STATUS_PATH).removesuffix("/metrics")
    try:
        return msgspec.json.decode(fetch(base + STATUS_PATH), type=Status)
    except msgspec.DecodeError:
        raise InputError(f"{url_origin(url)} answered, but not as headroom does") from None
