"""The node's memory as the kubelet counts it, in which page cache that was used twice is taken."""

from contextlib import suppress
from pathlib import Path

from headroom.core.pools import ALL_PODS, WORKING_SET, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.units import KIB
from headroom.sources.base import Reading, Source
from headroom.sources.procfs import counter, read_bytes

_IN_ROOT_CGROUP = (b"AnonPages:", b"Cached:", b"Buffers:")


class WorkingSetSource(Source):
    """cAdvisor takes the root cgroup's anonymous and file pages, less `inactive_file`. meminfo has the same.

    The kubelet holds the pods' own cgroup to the same threshold, so on a node the tighter of the two counts.
    """

    name = "kubelet:memory"
    period = 2.0

    def __init__(self, proc: Path) -> None:
        self._proc = proc

    def read(self, latest: Snapshot) -> Reading:
        meminfo = read_bytes(f"{self._proc}/meminfo")
        capacity = counter(meminfo, b"MemTotal:") * KIB
        held = sum(counter(meminfo, key, 0) for key in _IN_ROOT_CGROUP)
        used = max(0, held - counter(meminfo, b"Inactive(file):", 0)) * KIB
        available, cache = capacity - used, counter(meminfo, b"Active(file):", 0) * KIB
        with suppress(KeyError):
            pods = latest.pools[ALL_PODS]
            if (left := pods.capacity - pods.used - pods.parts["active_cache"]) < available:
                available, cache = left, pods.parts["active_cache"]
        return Reading(
            pools=[Pool(WORKING_SET, capacity, used, max(0, available), parts={"active_cache": cache})]
        )
