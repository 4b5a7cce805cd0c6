"""Files that are open for writing. They lead straight to a writer, however deep it is."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from headroom.core.facts.volumes import WritingProcess
from headroom.sources import procfs
from headroom.sources.writes.tree import Tree, join

MAX_DESCRIPTORS = 4096  # Of one process. A server's sockets may be many more.
_DELETED = " (deleted)"


@dataclass(frozen=True, slots=True)
class OpenFile:
    directory: str
    path: str  # Under /proc for a deleted file, which has no other name left.
    # Of the processes that share a file, the newest is found first, and stands for them all.
    holder: WritingProcess | None = field(default=None, compare=False)
    descriptor: str = field(default="", compare=False)  # The holder's link to it, under /proc.

    def is_still_held(self) -> bool:
        try:
            target = os.readlink(self.descriptor)
        except OSError:
            return False
        return self.path == self.descriptor or self.path.endswith(target)


def find_open_files(tree: Tree, proc: Path) -> Iterator[list[OpenFile]]:
    """Those of each process in turn, the newest first."""
    devices = set()
    for root in tree.roots:
        with contextlib.suppress(OSError):
            device = os.stat(root).st_dev
            devices.add(f"{os.major(device)}:{os.minor(device)}".encode())
    for pid in sorted((int(name) for name in os.listdir(proc) if name.isdecimal()), reverse=True):
        try:
            with os.scandir(f"{proc}/{pid}/fd") as entries:
                descriptors = [entry.name for entry in islice(entries, MAX_DESCRIPTORS)]
        except OSError:
            continue  # It has exited, or is another user's.
        found: list[OpenFile] = []
        for number in descriptors:
            with contextlib.suppress(OSError, ValueError):
                found += _inspect(tree, f"{proc}/{pid}", number, devices)
        if found:
            with contextlib.suppress(OSError, ValueError):
                holder = WritingProcess(pid, procfs.stat(proc, pid).name)
                found = [replace(file, holder=holder) for file in found]
        yield found


def _inspect(tree: Tree, process: str, number: str, devices: set[bytes]) -> list[OpenFile]:
    # Neither call follows the link, so a file on a hung mount holds nothing up.
    link = f"{process}/fd/{number}"
    target = os.readlink(link)
    if not target.startswith("/") or not os.lstat(link).st_mode & stat.S_IWUSR:
        return []
    paths = [path for prefix in tree.prefixes if tree.holds(path := join(prefix, target))]
    if not paths or target.startswith("/memfd:"):
        return []
    if target.endswith(_DELETED):
        deleted = OpenFile(os.path.dirname(paths[0]), link, descriptor=link)
        return [deleted] if _device(process, number) in devices else []
    real = (path for path in paths if not tree.has_links(path) and os.path.isfile(path))
    return [OpenFile(os.path.dirname(path), path, descriptor=link) for path in real]


def _device(process: str, number: str) -> bytes | None:
    mount = procfs.counter(procfs.read_bytes(f"{process}/fdinfo/{number}").replace(b"\t", b" "), b"mnt_id:")
    _, found, line = (b"\n" + procfs.read_bytes(f"{process}/mountinfo")).partition(b"\n%d " % mount)
    return line.split(maxsplit=2)[1] if found else None
