"""Where a server serves its own metrics, going by how it was started."""

from collections.abc import Callable

import msgspec

from headroom.servers.settings import Settings

ReadPort = Callable[[Settings], int | None]


class MetricsPage(msgspec.Struct, frozen=True):
    """It is asked for on loopback, and only if one of the server's own processes listens on the port."""

    role: str  # The name of the role whose settings give the port.
    port: ReadPort  # Returns None if the server has no such page.
    path: str = "/metrics"
    how_to_enable: str = ""  # If it is off by default.


def parse_port(text: str | None) -> int | None:
    number = int(text) if text and text.isascii() and text.isdigit() and len(text) <= 5 else 0
    return number if 0 < number < 2**16 else None


def port_setting(*names: str, default: int) -> ReadPort:
    """The port that one of these flags or variables gives."""
    return lambda settings: parse_port(settings.get(*names) or str(default))
