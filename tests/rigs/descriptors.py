"""What a process holds open."""

import contextlib
import os
from pathlib import Path


def open_files(below="", pid="self"):
    names = []
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            names.append(os.readlink(entry))
    return [name for name in names if name.startswith(str(below))]


def inotify_watches(pid="self"):
    count = 0
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            count += path.read_text().count("inotify wd:")
    return count
