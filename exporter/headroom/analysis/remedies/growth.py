"""What to change for each way in which a worker's memory grows."""

from collections.abc import Iterator

from headroom.analysis.growth.diagnosis import Pattern
from headroom.analysis.remedies.allocator import expandable_segments
from headroom.analysis.remedies.caches import memory_cache_remedy
from headroom.core.text import printable
from headroom.core.units import format_size
from headroom.servers.registry import SERVERS

RECYCLE_ROOM_RATIO = 0.5  # The share of its room that a worker may take before it is replaced.
JITTER_RATIO = 0.1


def growth_remedies(
    pattern: Pattern, endpoint: str | None, server: str | None, on_device: bool
) -> Iterator[str]:
    code = f"the handler of {printable(endpoint)}" if endpoint else "the worker"
    own_cache = None if on_device else memory_cache_remedy(server)
    match pattern:
        case "steady" if on_device:
            yield (
                f"Find the tensors that {code} keeps, with torch.cuda.memory._record_memory_history(). Run "
                "inference under torch.inference_mode(), so that a kept result does not keep its graph."
            )
        case "steady":
            yield f"Find what {code} keeps, with tracemalloc or memray. If it is a cache, bound it."
        case "slowing":
            yield (
                own_cache
                or f"Lower the bound of the cache that {code} fills, such as an lru_cache's maxsize."
            )
        case "unused" if on_device:
            yield expandable_segments("PYTORCH_CUDA_ALLOC_CONF")
        case "unused":
            yield (
                "Call ctypes.CDLL('libc.so.6').malloc_trim(0) in each worker every minute or so, or install "
                "jemalloc and set LD_PRELOAD=libjemalloc.so.2. "
                "If many threads allocate, set MALLOC_ARENA_MAX=2."
            )
        case "reserved":
            yield (
                "PyTorch frees this cache before it fails an allocation. If another process needs the room, "
                "cap it with torch.cuda.set_per_process_memory_fraction()."
            )
        case "concurrency":
            yield "Cap the requests that a worker serves at once, or add replicas. A restart will not help."
        case "peaks":
            yield "Cap the batch size and the longest input. A restart will not help."
        case "first_request":
            yield f"Load what {code} needs at start-up, and count it in the limit."


def recycling_remedy(server: str | None, room: float, bytes_per_request: float) -> str:
    """`room` is what one fresh worker can take before the pool runs out."""
    requests = max(1, int(RECYCLE_ROOM_RATIO * room / bytes_per_request))
    requests -= requests % 10 ** max(0, len(str(requests)) - 2)  # Two figures.
    flags = SERVERS[server].recycling if server and server in SERVERS else None
    how = f": {flags.format(requests=requests, jitter=int(JITTER_RATIO * requests))}" if flags else ""
    return (
        f"Until then, replace each worker after {requests:,} requests, in which it takes half of its room at "
        f"{format_size(bytes_per_request)} each{how}."
    )
