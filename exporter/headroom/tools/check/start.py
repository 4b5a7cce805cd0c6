"""A server that is yet to be started: its command, and the limits of the container that it is to run in."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.units import MIB, parse_size
from headroom.sources.server_files import read_server_file

DEFAULT_SHM_BYTES = 64 * MIB  # Docker's, Podman's and containerd's.
MAX_EXPANDED_CHARACTERS = MIB
PLACEHOLDER = re.compile(r"\0([^\0]*)\0")


def placeholder(name: str) -> str:
    """Stands for a value that will be known only at the start. No real argument holds a NUL."""
    return f"\0{name}\0"


def join_bounded(parts: Sequence[str]) -> str:
    """Join the parts of an expansion. Variables that repeat one another could otherwise fill memory."""
    if sum(map(len, parts)) > MAX_EXPANDED_CHARACTERS:
        raise InputError(f"a command or a variable expands to over {MAX_EXPANDED_CHARACTERS:,} characters")
    return "".join(parts)


def docker_size(text: str | None, setting: str) -> int | None:
    """Docker's `g`, `gb` and `gib` are all 2^30 bytes. It takes 0 for no limit."""
    if text is None or text == "-1" or PLACEHOLDER.search(text):
        return None
    try:
        return parse_size(re.sub(r"(?i)(?<=[kmgtp])b?$", "i", text.strip())) or None
    except ValueError:
        raise InputError(f"{setting} is not a size; write it like 16g or 512m") from None


@dataclass(frozen=True, slots=True)
class ContainerVolume:
    path: str  # In the container.
    source: Path | None = None  # The same folder on this machine.
    size: int | None = None
    in_memory: bool = False  # Its files count against the memory limit.


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """What will be run, and within which limits. A limit that is None is not set."""

    name: str | None = None  # In a manifest.
    image: str | None = None  # None outside a container.
    entrypoint: Sequence[str] | None = None  # None for the image's own.
    args: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # Only what is stated.
    directory: str = "/"
    files: Mapping[str, str] = field(default_factory=dict)  # The text of those that the manifest holds.
    volumes: Sequence[ContainerVolume] = ()

    runs_here: bool = True  # A pod runs on some node, whose use says nothing of this machine's.
    memory_bytes: int | None = None
    shm_bytes: int | None = None
    scratch_bytes: int | None = None  # For all that is written outside its volumes.
    devices: int | None = None  # None for all that the machine has.
    device_ids: str | None = None  # As in CUDA_VISIBLE_DEVICES.
    gpu: str | None = None  # The card that it selects.
    instance: str | None = None

    model: str | None = None  # What the platform fetches for it.
    serves_model: bool = False  # The platform says so, even if the command is not known.
    unresolved: tuple[str, ...] = ()  # What bears on its settings, and cannot be seen from here.
    problem: str | None = None  # Why it cannot be judged.

    def absolute(self, path: str | Path) -> str:
        return posixpath.normpath(posixpath.join(self.directory, path))

    def volume_at(self, path: str | Path) -> ContainerVolume | None:
        holders = [v for v in self.volumes if Path(self.absolute(path)).is_relative_to(v.path)]
        return max(holders, key=lambda volume: len(volume.path), default=None)

    def local_path(self, path: str | Path) -> Path | None:
        """Where a path that the server uses is on this machine."""
        if self.image is None:
            return Path(path)
        volume = self.volume_at(path)
        if volume is None or volume.source is None:
            return None
        return volume.source / Path(self.absolute(path)).relative_to(volume.path)

    def read_file(self, path: str) -> str:
        """A file's text as the server would find it, or nothing."""
        if (text := self.files.get(self.absolute(path))) is not None:
            return text
        with suppress(OSError, ValueError):
            if file := self.local_path(path):
                return read_server_file(file)
        return ""
