"""Facts that a process reports of its own memory, through the middleware or `report_memory`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from headroom.core.pools import PoolId
from headroom.core.units import MINUTE

PEAK_SECONDS = MINUTE  # How long a recent peak stays, so that a scrape sees it.
RETRY_SECONDS = 5 * MINUTE


class GlibcHeap(msgspec.Struct, frozen=True):
    """What glibc's malloc holds. Python's small objects and other allocators' memory are outside it."""

    used: int
    free: int  # Freed and still held. Pages that `malloc_trim` has given back still count.
    age_seconds: float  # It is read every 5 s at most, and less often as the heap fragments.


class TorchDevice(msgspec.Struct, frozen=True):
    """What PyTorch's caching allocator holds of one CUDA device."""

    index: int  # As the process numbers it.
    pool: PoolId | None  # None if no pool can be told to be this device.
    allocated: int  # In tensors.
    reserved: int  # Taken from the device: tensors, and the cache.
    inactive_split: int  # Cached, but in segments that are partly in use and so cannot be given back.
    recent_peak_allocated: int
    retries: int  # Allocations that failed, emptied the cache and were tried again, in the process's life.
    recent_retries: int
    ooms: int


class EndpointMemory(msgspec.Struct, frozen=True):
    """One endpoint's requests to one process, since the daemon first heard from that process."""

    endpoint: str
    requests: int
    # Growth of anonymous memory while they were served, less what was freed then or straight after. Requests
    # that overlap share each change equally. It includes what an allocator keeps, and may be negative.
    kept: int
    recent_concurrency: int  # The most requests, to any endpoint, in flight as one of these began.
    recent_taken: int  # The highest peak of anonymous memory, above the level at rest, during one of them.


@dataclass(frozen=True, slots=True)
class WorkerMemory:
    """A fact: one process's memory, seen from inside. It is absent once the process falls silent."""

    worker: str  # A worker's name, which its helpers share, or `unseen-N` if `pid` is None.
    pid: int | None  # As the daemon numbers it; None if the daemon cannot see the process.
    process: tuple[int, int, int]  # Its PID namespace, PID there and start time: new after a restart.
    anonymous: int  # Resident, without mapped files and shared memory.
    recent_peak_resident: int
    address_space: int
    peak_resident: int | None = None  # In its life.
    address_space_limit: int | None = None  # RLIMIT_AS.
    threads: int | None = None
    in_flight: int = 0
    heap: GlibcHeap | None = None
    devices: tuple[TorchDevice, ...] = ()
    endpoints: tuple[EndpointMemory, ...] = ()
    # The level with no request in flight, by resource: `anonymous`, `address_space`, `cuda:0`.
    rest: Mapping[str, int] = field(default_factory=dict)
    request_limit: int | None = None  # The middleware's `max_request_bytes`.
    mapped: int = 0  # The rest of what is resident.
