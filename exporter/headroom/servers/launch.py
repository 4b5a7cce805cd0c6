"""Names that have moved, for the modules that still import them from here."""

from headroom.core.launch import Launch
from headroom.servers.registry import read_launch
from headroom.servers.settings import Settings

__all__ = ["Launch", "Settings", "read_launch"]
