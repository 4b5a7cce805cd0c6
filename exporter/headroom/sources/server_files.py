"""Reads a file of a server's settings, such as config.properties."""

from pathlib import Path

from headroom.core.text import decode_text
from headroom.core.units import MIB
from headroom.sources import procfs

MAX_SERVER_FILE_BYTES = MIB


def read_server_file(path: Path) -> str:
    """Its text, or nothing if it is not a regular file. Raises OSError if it cannot be read."""
    return decode_text(procfs.read_bytes(path, MAX_SERVER_FILE_BYTES)) if path.is_file() else ""
