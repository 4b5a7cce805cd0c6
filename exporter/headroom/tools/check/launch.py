"""Reads a server's command line with the code that the daemon uses for a running one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from headroom.core.launch import Launch
from headroom.core.units import MIB
from headroom.servers.registry import read_launch, recognise
from headroom.servers.settings import ReadFile, Settings
from headroom.sources import procfs


def read_local_file(path: str) -> str:
    with suppress(OSError):
        if Path(path).is_file():
            return procfs.read_bytes(Path(path), MIB).decode("utf-8-sig", errors="replace")
    return ""


def launch_of(argv: Sequence[str], environment: Mapping[str, str], read_file: ReadFile) -> Launch | None:
    """None if the command starts no server that headroom knows."""
    role = recognise(argv, None)
    return read_launch(role.server, Settings(argv, environment, read_file)) if role else None
