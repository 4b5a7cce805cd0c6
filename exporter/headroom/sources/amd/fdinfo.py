"""A process's memory on AMD GPUs, from its DRM descriptors. The format is Linux's drm-usage-stats.rst."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headroom.core.units import KIB, MIB
from headroom.sources.procfs import read_bytes

MAX_FDINFO_BYTES = 64 * KIB

_RENDER_NODE = re.compile(r"/dev/dri/renderD([0-9]{1,9})")
_LINE = re.compile(r"^(drm-[a-z-]+):[ \t]*(.*)$", re.MULTILINE)
_SIZE = re.compile(r"([0-9]{1,15})(?: (KiB|MiB))?")
_UNITS = {None: 1, "KiB": KIB, "MiB": MIB}


class DrmClient(NamedTuple):
    """One opening of a GPU. Descriptors that were duplicated or inherited show the same one."""

    address: str
    id: str
    resident: Mapping[str, int]  # Bytes by region.


def parse_fdinfo(text: bytes) -> DrmClient | None:
    """None unless it is amdgpu's."""
    fields = dict(_LINE.findall(text.decode("ascii", "replace")))
    if fields.get("drm-driver") != "amdgpu" or not fields.keys() >= {"drm-pdev", "drm-client-id"}:
        return None
    resident = {}
    for region in ("vram", "gtt"):
        stated = fields.get(f"drm-resident-{region}") or fields.get(f"drm-memory-{region}", "")
        if size := _SIZE.fullmatch(stated):
            resident[region] = int(size[1]) * _UNITS[size[2]]
    return DrmClient(fields["drm-pdev"], fields["drm-client-id"], resident)


def clients_of(proc: Path, pid: int) -> Iterator[tuple[int, DrmClient]]:
    """Each with the minor of the render node that was opened."""
    for descriptor in os.listdir(f"{proc}/{pid}/fd"):
        with suppress(FileNotFoundError):  # It was closed meanwhile.
            node = _RENDER_NODE.fullmatch(os.readlink(f"{proc}/{pid}/fd/{descriptor}"))
            if node and (
                client := parse_fdinfo(read_bytes(f"{proc}/{pid}/fdinfo/{descriptor}", MAX_FDINFO_BYTES))
            ):
                yield int(node[1]), client
