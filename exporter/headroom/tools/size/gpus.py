"""Names the smallest card that would hold what a GPU was seen to need."""

import msgspec

from headroom.analysis.sizing.advice import PoolSize
from headroom.tools.check.hardware import gpu_sizes

SMALLER_RATIO = 0.9  # Cards nearer in size than this are of one class.


def with_smaller_gpu(size: PoolSize) -> PoolSize:
    """It goes by memory alone."""
    if size.kind != "gpu" or not (size.in_bytes and size.limit_bytes and size.capacity_bytes):
        return size
    least, most = size.limit_bytes, SMALLER_RATIO * size.capacity_bytes
    cards = [(memory, name) for name, memory in gpu_sizes().items() if least <= memory < most]
    return msgspec.structs.replace(size, smaller_gpu=min(cards)[1]) if cards else size
