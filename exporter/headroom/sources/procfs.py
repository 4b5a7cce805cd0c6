"""Reads /proc: a process's memory through psutil, and directly what psutil does not give.

A process that has gone raises OSError, like any missing file.
"""

import errno
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from headroom.sources.base import SourceError

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
EXITED = (errno.ENOENT, errno.ESRCH, errno.EINVAL)  # What the files of a process that has exited give.
MAX_ARGV_BYTES = 128 * 1024
MAX_ARGUMENTS = 1024  # Each costs 50 bytes besides its text, and xargs passes tens of thousands.
_KERNEL_THREAD_FLAG = 0x00200000
_CHUNK_BYTES = 64 * 1024
_MAX_CACHED_PROCESSES = 1024

T = TypeVar("T")


class KernelFormatError(SourceError, ValueError):
    """A kernel file lacks a field. The message quotes nothing from the file, so it is safe to show."""


@dataclass(frozen=True, slots=True)
class Stat:
    """Part of /proc/PID/stat. psutil has no kernel-thread flag, and its start times follow the wall clock."""

    name: str
    state: str
    parent: int
    start_ticks: int  # With the PID, identifies a process for good.
    kernel_thread: bool
    rss: int = 0


def read_bytes(path: str | Path, limit: int = 64 * 2**20) -> bytes:
    """Read without Python's file objects, whose set-up costs more than these small reads.

    Reading stops once `limit` bytes have come, so a limit of 1 reads a short file in one call.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = bytearray()
        while len(data) < limit and (chunk := os.read(descriptor, _CHUNK_BYTES)):
            data += chunk
        return bytes(data)
    finally:
        os.close(descriptor)


def counter(text: bytes, key: bytes, default: int | None = None) -> int:
    """The number after `key` in lines such as `oom_kill 2` or `MemTotal:  1024 kB`; `key` has any colon."""
    start = (b"\n" + text).find(b"\n" + key + b" ")
    if start >= 0:
        return int(b"".join(text[start + len(key) : start + len(key) + 64].split()[:1]))
    if default is None:
        raise KernelFormatError(f"the kernel does not report {key.decode().rstrip(':')}")
    return default


def parse_pressure(text: bytes) -> tuple[float, float]:
    """Seconds stalled, from `some avg10=0.00 avg60=0.00 avg300=0.00 total=12` and the like `full` line."""
    some, full = (int(line.rpartition(b"total=")[2]) / 1e6 for line in text.splitlines())
    return some, full


def parse_stat(text: bytes) -> Stat:
    # The name may itself hold spaces and brackets.
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    if len(fields) < 20:
        raise KernelFormatError("a process's stat file is cut short")
    return Stat(
        name=os.fsdecode(head.partition(b"(")[2]),
        state=os.fsdecode(fields[0]),
        parent=int(fields[1]),
        start_ticks=int(fields[19]),
        kernel_thread=bool(int(fields[6]) & _KERNEL_THREAD_FLAG),
        rss=int(fields[21]) * PAGE_BYTES if len(fields) > 21 else 0,
    )


def stat(proc: Path, pid: int) -> Stat:
    return parse_stat(read_bytes(f"{proc}/{pid}/stat", 1))


def argv(proc: Path, pid: int) -> tuple[str, ...]:
    """The command line. psutil's has no size limit, and splits a process's title at its spaces."""
    text = read_bytes(f"{proc}/{pid}/cmdline", MAX_ARGV_BYTES).rstrip(b"\0")
    return tuple(os.fsdecode(text).split("\0", MAX_ARGUMENTS)[:MAX_ARGUMENTS]) if text else ()


def environment(proc: Path, pid: int) -> dict[str, str]:
    """The variables that a process started with. They hold secrets: take what is needed and drop the rest.

    psutil stops at the first empty entry, and so loses those left after a process's title has overrun some.
    """
    entries = os.fsdecode(read_bytes(f"{proc}/{pid}/environ")).split("\0")
    return {name: value for name, equals, value in (entry.partition("=") for entry in entries) if equals}


def rss(proc: Path, pid: int) -> int:
    """Resident bytes; zero for a process that has exited and is not yet reaped."""
    return _query(proc, pid, psutil.Process.memory_info).rss


def rss_of_any(proc: Path, pid: int) -> int:
    """Resident bytes, for a look at every process: psutil would first build an object for each."""
    return int(b"".join(read_bytes(f"{proc}/{pid}/statm", 1).split()[1:2])) * PAGE_BYTES


def shared_rss(proc: Path, pid: int) -> int:
    """The resident bytes that are mapped files or shared memory."""
    return _query(proc, pid, psutil.Process.memory_info).shared


def pss(proc: Path, pid: int) -> int:
    """Resident bytes, each shared page divided among its users. The kernel walks every page for this."""
    os.stat(f"{proc}/{pid}/smaps_rollup")  # Without it, psutil reads all of smaps, which can be tens of MiB.
    memory = _query(proc, pid, psutil.Process.memory_full_info)
    if not memory.rss:  # It has exited, and its PSS is unknown rather than zero.
        raise _os_error(errno.ESRCH, proc, pid)
    return memory.pss


def _query(proc: Path, pid: int, method: Callable[[psutil.Process], T]) -> T:
    """Call a method of psutil's, and raise its errors as the OSError that lay behind them."""
    try:
        return method(_process(proc, pid))
    except psutil.AccessDenied:
        raise _os_error(errno.EACCES, proc, pid) from None
    except psutil.ZombieProcess:
        raise _os_error(errno.ESRCH, proc, pid) from None
    except psutil.NoSuchProcess:
        raise _os_error(errno.ENOENT, proc, pid) from None


@functools.lru_cache(maxsize=_MAX_CACHED_PROCESSES)
def _process(proc: Path, pid: int) -> psutil.Process:
    """Cached, since making one costs more than a reading. The readings go by PID, so reuse does no harm."""
    psutil.PROCFS_PATH = str(proc)  # Each Process keeps the path that was set when it was made.
    return psutil.Process(pid)


def _os_error(number: int, proc: Path, pid: int) -> OSError:
    return OSError(number, os.strerror(number), f"{proc}/{pid}")
