"""Reads a running server's settings, and files of them such as config.properties."""

from contextlib import suppress
from pathlib import Path

from headroom.core.text import decode_text
from headroom.core.units import MIB
from headroom.core.workers import Worker
from headroom.servers.settings import Settings
from headroom.sources import procfs

MAX_SERVER_FILE_BYTES = MIB


def read_server_file(path: Path) -> str:
    """Its text, or nothing if it is not a regular file. Raises OSError if it cannot be read."""
    return decode_text(procfs.read_bytes(path, MAX_SERVER_FILE_BYTES)) if path.is_file() else ""


def settings_of(proc: Path, worker: Worker) -> Settings:
    """What it was started with. Variables and files that are hidden are taken to be empty."""

    def read_file(path: str) -> str:
        with suppress(OSError):
            start = "root" if path.startswith("/") else "cwd"
            return read_server_file(proc / str(worker.pid) / start / path.lstrip("/"))
        return ""

    with suppress(OSError):
        return Settings(worker.argv, procfs.environment(proc, worker.pid), read_file)
    return Settings(worker.argv, {}, read_file)
