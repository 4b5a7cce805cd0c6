"""The machine's memory."""

from contextlib import suppress
from pathlib import Path

from headroom.core.facts import Fact
from headroom.core.facts.memory import OomKills, Pressure
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.units import KIB
from headroom.sources.base import Reading, Source
from headroom.sources.nvidia.numa import GpuNodes
from headroom.sources.procfs import counter, parse_pressure, read_bytes

_PARTS = {"anonymous": b"AnonPages:", "shared": b"Shmem:"}


class HostSource(Source):
    """Reads the host's memory, its count of OOM kills and its memory pressure.

    Not through psutil.virtual_memory, which has no AnonPages, and which replaces a MemAvailable of 0 with
    an estimate that shows room on a host that has none.
    """

    name = "host"

    def __init__(self, proc: Path, sys_root: Path = Path("/sys")) -> None:
        self._proc = proc
        self._gpu_nodes = GpuNodes(sys_root)

    def read(self, latest: Snapshot) -> Reading:
        meminfo = read_bytes(f"{self._proc}/meminfo")
        capacity = counter(meminfo, b"MemTotal:") * KIB
        available = min(capacity, counter(meminfo, b"MemAvailable:") * KIB + self._zfs_cache())
        for node in self._gpu_nodes.read_all():  # Each is a pool of its own.
            capacity -= node.total
            available = min(capacity, max(available - node.available, 0))
        parts = {part: counter(meminfo, key) * KIB for part, key in _PARTS.items() if key in meminfo}
        if b"Dirty:" in meminfo:
            parts["dirty"] = (counter(meminfo, b"Dirty:") + counter(meminfo, b"Writeback:", 0)) * KIB
        pool = Pool(HOST_MEMORY, capacity, capacity - available, available, parts=parts)

        # Sandboxes lack the first, and kernels booted without psi=1 the second.
        facts: list[Fact] = []
        with suppress(OSError, ValueError):
            facts.append(OomKills(HOST_MEMORY, counter(read_bytes(f"{self._proc}/vmstat"), b"oom_kill")))
        with suppress(OSError):
            facts.append(Pressure(HOST_MEMORY, *parse_pressure(read_bytes(f"{self._proc}/pressure/memory"))))
        return Reading(pools=[pool], facts=facts)

    def _zfs_cache(self) -> int:
        """ZFS keeps its file cache outside the page cache, so MemAvailable counts it as taken."""
        try:
            lines = read_bytes(f"{self._proc}/spl/kstat/zfs/arcstats").splitlines()
        except FileNotFoundError:
            return 0
        values = {fields[0]: fields[-1] for fields in map(bytes.split, lines) if fields}
        return max(0, int(values[b"size"]) - int(values[b"c_min"]))
