"""The `pod` section: the limits of the Kubernetes pod that headroom is in."""

import msgspec

from headroom.core.units import Size

MAX_SIZE_LIMITS = 32


class Pod(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = False  # Count the pod's storage and memory, and run the node's pools to eviction.
    ephemeral_storage: Size | None = None  # The sum of its containers' `ephemeral-storage` limits.
    size_limits: dict[str, Size] = {}  # The `sizeLimit` of up to 32 emptyDirs on disk, by volume name.
    memory: Size | None = None  # The pod's own limit, if it is not the sum of its containers'. 0 for none.
    # The node's own headroom. While it answers, it alone alerts on the node's disk and memory.
    daemonset_url: str | None = None

    def __post_init__(self) -> None:
        if len(self.size_limits) > MAX_SIZE_LIMITS:
            raise ValueError(f"size_limits takes at most {MAX_SIZE_LIMITS} entries")
        if not all(self.size_limits.values()):
            raise ValueError("size_limits must be above zero")
