"""A process's resource limits, from /proc/PID/limits. Anyone may read that; prlimit(2) takes privilege."""

from pathlib import Path
from typing import NamedTuple

from headroom.sources.procfs import KernelFormatError, read_bytes

OPEN_FILES, PROCESSES = b"Max open files", b"Max processes"


class Rlimit(NamedTuple):
    soft: int | None  # None: unlimited.
    hard: int | None


def parse_rlimit(text: bytes, name: bytes) -> Rlimit:
    """Read a row such as `Max open files  1024  524288  files`."""
    values = text.partition(b"\n" + name + b" ")[2].split(None, 2)[:2]
    if len(values) < 2 or not all(v == b"unlimited" or (v.isdigit() and len(v) <= 20) for v in values):
        raise KernelFormatError(f"the kernel does not report {name.decode()}")
    return Rlimit(*(None if value == b"unlimited" else int(value) for value in values))


def read_rlimit(proc: Path, pid: int, name: bytes) -> Rlimit:
    if not (text := read_bytes(f"{proc}/{pid}/limits", 1)):
        raise ProcessLookupError  # It is exiting.
    return parse_rlimit(text, name)
