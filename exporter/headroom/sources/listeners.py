"""Finds how to reach a port of given processes over loopback, so that nobody else's is ever asked."""

import ipaddress
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

MAX_DESCRIPTORS = 4096  # Of one process. It binds before it accepts, so its listeners have low numbers.
_LISTEN = "0A"


def loopback_host(proc: Path, pids: Iterable[int], port: int) -> str | None:
    """A loopback address at which one of these processes listens on the port, in headroom's own network."""
    hosts: dict[str, str] = {}
    for table in ("tcp6", "tcp"):
        # The kernel lists listeners first, so a busy server's connections are never read.
        with suppress(FileNotFoundError), (proc / "self/net" / table).open() as lines:
            hosts |= {f"socket:[{inode}]": host for host, inode in parse_listeners(lines, port)}
    links = (link for pid in pids for link in _descriptor_links(proc, pid)) if hosts else ()
    return next((hosts[link] for link in links if link in hosts), None)


def parse_listeners(lines: Iterable[str], port: int) -> Iterator[tuple[str, str]]:
    """The address to connect to, and the inode, of each socket on this port that loopback reaches."""
    rows = (line.split() for line in islice(lines, 1, None))
    for row in takewhile(lambda row: len(row) > 9 and row[3] == _LISTEN, rows):
        text, _, number = row[1].partition(":")
        if int(number, 16) != port:
            continue
        # Each word of the address is in the machine's byte order.
        words = (bytes.fromhex(text[start : start + 8]) for start in range(0, len(text), 8))
        address = ipaddress.ip_address(b"".join(w[::-1] if sys.byteorder == "little" else w for w in words))
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_unspecified:
            yield "127.0.0.1" if address.version == 4 else "::1", row[9]
        elif address.is_loopback:
            yield str(address), row[9]


def _descriptor_links(proc: Path, pid: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(f"{proc}/{pid}/fd") as entries:
        for entry in islice(entries, MAX_DESCRIPTORS):
            with suppress(OSError):
                yield os.readlink(entry.path)
